"""Telling which Python objects are Arrow tables, without importing any library."""

from streampca.core.tiles import is_instance

# The module and the name of each class of table that lies in memory. Others may be readable only once.
HELD_TABLES = (("pyarrow", "Table"), ("pyarrow", "RecordBatch"), ("polars", "DataFrame"))
# These offer Arrow's stream interface too, but are a single column or have a reader of their own.
NO_ARROW_TABLES = (("pandas", "DataFrame"), ("xarray", "Dataset"), ("pyarrow", "ChunkedArray"))


def is_arrow_table(item: object) -> bool:
    """Tell whether `item` is a table that is read through Arrow's stream interface."""
    if not hasattr(type(item), "__arrow_c_stream__"):
        return False
    if hasattr(type(item), "dtype"):  # an array or a column, such as a DataArray or a Series
        return False
    return not any(is_instance(item, module, name) for module, name in NO_ARROW_TABLES)


def is_held_table(item: object) -> bool:
    """Tell whether `item` is an Arrow table that lies in memory."""
    return any(is_instance(item, module, name) for module, name in HELD_TABLES)
