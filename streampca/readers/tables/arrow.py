"""Converting Arrow's columns and batches to NumPy arrays.

pyarrow is optional and slow to load, so each function imports it for itself.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.tiles import Array

if TYPE_CHECKING:
    import pyarrow as pa

SPARK_SPARSE = 0  # the `type` of a sparse vector


def as_matrix(batch: "pa.RecordBatch", dtype: np.dtype[Any]) -> Array:
    """Return the batch as a matrix in column-major order, with NaN for null if `dtype` is a float."""
    import pyarrow as pa

    if dtype == np.float16:  # Arrow casts few types to it, and before version 25 gives 0 for its nulls
        return as_matrix(batch, np.dtype(np.float32)).astype(dtype)
    target_type = pa.from_numpy_dtype(dtype)
    if any(column_type != target_type for column_type in batch.schema.types):
        schema = pa.schema([(name, target_type) for name in batch.schema.names])
        batch = batch.cast(schema, safe=False)
    return batch.to_tensor(null_to_nan=dtype.kind == "f", row_major=False).to_numpy()


def as_vector(values: "pa.Array", dtype: np.dtype[Any]) -> Array:
    """Return one column as a vector, with NaN for null if `dtype` is a float."""
    import pyarrow as pa

    if not len(values):
        return np.empty(0, dtype)
    if not values.null_count and values.type == pa.from_numpy_dtype(dtype):
        return np.from_dlpack(values)  # to_numpy would import pandas
    batch = pa.RecordBatch.from_arrays([values], ["values"])
    return as_matrix(batch, dtype)[:, 0]


def row_lengths(column: "pa.Array") -> Array:
    """Return the length of each list or Spark vector, which is 0 for a null."""
    import pyarrow as pa

    column = storage_of(column)
    if not pa.types.is_struct(column.type):
        return list_lengths(column)
    members = struct_members(column)
    vector_types = as_vector(members["type"], np.dtype(np.float64))
    sizes = as_vector(members["size"], np.dtype(np.float64))
    is_sparse = vector_types == SPARK_SPARSE
    return np.where(is_sparse, np.nan_to_num(sizes), list_lengths(members["values"])).astype(np.int64)


def list_lengths(lists: "pa.Array") -> Array:
    """Return the length of each list, which is 0 for a null."""
    import pyarrow as pa

    has_offsets = pa.types.is_list(lists.type) or pa.types.is_large_list(lists.type)
    if has_offsets and not lists.null_count:
        return np.diff(np.from_dlpack(lists.offsets))  # which needs no import of pyarrow.compute
    return np.nan_to_num(as_vector(lists.value_lengths(), np.dtype(np.float64))).astype(np.int64)


def storage_of(column: "pa.Array") -> "pa.Array":
    """Return the plain column behind one of an extension type, and any other column as it is."""
    import pyarrow as pa

    return column.storage if isinstance(column, pa.ExtensionArray) else column


def struct_members(structs: "pa.StructArray") -> dict[str, "pa.Array"]:
    """Return a column for each member of the structs, by name."""
    names = [member.name for member in structs.type]
    return dict(zip(names, structs.flatten(), strict=True))
