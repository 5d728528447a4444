"""What a job tells of the array that it wrote."""

from dataclasses import dataclass

from streampca.core.files import AnyPath


@dataclass(frozen=True)
class Written:
    """The array that `encode`, `decode` or `decompress` wrote."""

    path: AnyPath  # of the store
    array: str
    shape: tuple[int, ...]
    dtype: str
    model_id: str | None
    absent_chunks: int
    rows: int  # that this run added
