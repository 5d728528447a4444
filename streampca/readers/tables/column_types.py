"""What the Arrow type of a column means: numbers, lists of numbers or neither, and in which dtype."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import import_extra
from streampca.readers.tables.columns import SPARK_MEMBERS, Kind

if TYPE_CHECKING:
    import pyarrow as pa
else:
    pa = import_extra("pyarrow", "parquet", "Parquet and Arrow tables")

# Arrow names its integer types as NumPy does, but not these.
FLOAT_DTYPES = {"halffloat": "f2", "float": "f4", "double": "f8"}


def kind_of(arrow_type: "pa.DataType", is_index: bool) -> Kind:
    """Return what a column holds. `is_index` says that pandas wrote it for a data frame's index."""
    element_type = element_type_of(arrow_type)
    if element_type is not None and _is_number(element_type):
        return "list"
    if is_index:
        return "index"
    return "number" if _is_number(arrow_type) else "other"


def storage_type_of(arrow_type: "pa.DataType") -> "pa.DataType":
    """Return the plain type behind an extension type. A tensor, for one, is stored as a list."""
    return arrow_type.storage_type if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


def element_type_of(arrow_type: "pa.DataType") -> "pa.DataType | None":
    """Return the type of the values in a list or in a Spark vector, and None for anything else."""
    arrow_type = storage_type_of(arrow_type)
    if pa.types.is_struct(arrow_type) and {member.name for member in arrow_type} == SPARK_MEMBERS:
        arrow_type = arrow_type.field("values").type
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return arrow_type.value_type if isinstance(arrow_type, lists) else None


def dtype_of(arrow_type: "pa.DataType") -> np.dtype[Any]:
    """Return the dtype in which numbers of this type are read."""
    if pa.types.is_decimal(arrow_type):
        return np.dtype(np.float64)
    if pa.types.is_boolean(arrow_type):
        return np.dtype(np.uint8)
    name = str(arrow_type)
    return np.dtype(FLOAT_DTYPES.get(name, name))


def _is_number(arrow_type: "pa.DataType") -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(arrow_type) for test in tests)
