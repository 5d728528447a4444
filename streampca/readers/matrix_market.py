"""Matrix Market files, gzipped too, and the folder that Cell Ranger writes around one."""

import gzip
import io
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath
from streampca.core.regions import Region
from streampca.core.tiles import Array
from streampca.core.units import MIB
from streampca.dataset.coordinates import TEXT, Coordinate, Queue
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.formats import CELL_RANGER_MATRICES, is_gzip
from streampca.readers.options import ReadOptions
from streampca.readers.storage.sparse import describe_sparse, index_type

RUN_LINES = 2**16
MIRROR_SIGNS = {"general": 0, "symmetric": 1, "skew-symmetric": -1}  # of the entries that are left out


@dataclass(frozen=True)
class MatrixFile:
    """What the file's header says."""

    place: AnyPath
    shape: tuple[int, int]
    n_entries: int
    is_dense: bool  # then it lists only values, column by column
    is_pattern: bool  # then it lists only positions, whose values are 1
    mirror_sign: int

    @classmethod
    def of(cls, place: AnyPath) -> "MatrixFile":
        with _open_text(place) as text:
            banner, sizes = _read_header(text)
        if len(banner) != 5 or banner[:2] != ["%%matrixmarket", "matrix"]:
            raise InputError(f"{place} doesn't start with a line such as %%MatrixMarket matrix coordinate …")
        layout, field, symmetry = banner[2:]
        is_dense = layout == "array"
        if field == "complex" or symmetry not in MIRROR_SIGNS or (is_dense and symmetry != "general"):
            raise InputError(
                f"{place} is a matrix of the kind '{layout} {field} {symmetry}', which streampca can't read. "
                "Save it as 'coordinate real general'."
            )
        n_entries = sizes[0] * sizes[1] if is_dense else sizes[2]
        return cls(
            place, (sizes[0], sizes[1]), n_entries, is_dense, field == "pattern", MIRROR_SIGNS[symmetry]
        )

    def entries(self) -> Generator[dict[str, Array], None, None]:
        """Yield runs of entries, under the names of a COO matrix's arrays."""
        positions = [] if self.is_dense else [("row", "i8"), ("col", "i8")]
        record = np.dtype(positions + ([] if self.is_pattern else [("data", "f8")]))
        count = 0
        with _open_text(self.place) as text:
            _read_header(text)
            while lines := list(islice(text, RUN_LINES)):
                lines = [line for line in lines if not line.isspace() and line[0] != "%"]
                if lines:
                    yield self._complete(np.loadtxt(lines, record, comments=None, ndmin=1), count)
                count += len(lines)
                if count > self.n_entries:
                    break
        if count != self.n_entries:
            amount = "more" if count > self.n_entries else f"only {count}"
            raise InputError(
                f"{self.place} declares {self.n_entries} entries, but has {amount}. Copy or write it again."
            )

    def _complete(self, records: Array, first: int) -> dict[str, Array]:
        values = np.ones(len(records)) if self.is_pattern else records["data"]
        if self.is_dense:
            columns, rows = np.divmod(np.arange(first, first + len(records)), self.shape[0])
        else:
            rows = records["row"] - 1
            columns = records["col"] - 1
        if (
            min(rows.min(), columns.min()) < 0
            or rows.max() >= self.shape[0]
            or columns.max() >= self.shape[1]
        ):
            raise InputError(
                f"{self.place} has entries outside its shape {self.shape}. Positions must count from 1."
            )
        if not self.mirror_sign:
            return {"row": rows, "col": columns, "data": values}
        # The diagonal gets a 0 added, so that the header tells the number of entries.
        mirrored = np.where(rows == columns, 0, self.mirror_sign * values)
        return {
            "row": np.concatenate([rows, columns]),
            "col": np.concatenate([columns, rows]),
            "data": np.concatenate([values, mirrored]),
        }


@dataclass(frozen=True, kw_only=True, eq=False)
class EntryArray(StoredArray):
    """The rows, the columns or the values of all entries. Its reader only moves forward."""

    file: MatrixFile

    is_sequential = True

    def reader_bytes(self, is_staging: bool) -> int:
        return 16 * MIB

    def part_start(self, axis: int, row: int) -> int:
        return 0

    @contextmanager
    def open(self) -> Iterator[Read]:
        position = 0

        def read(region: Region) -> tuple[Array, int]:
            nonlocal position
            assert region[0].start == position
            position = region[0].stop
            with reading(self.label):
                values = queue.take(position - region[0].start)
                if position == self.shape[0] and not queue.is_empty():
                    raise ValueError(f"it has more than the {self.file.n_entries} entries that it declares")
            return values.astype(self.dtype, copy=False), 0

        with closing(self.file.entries()) as runs:
            queue = Queue(run[str(self.name)] for run in runs)
            yield read


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    matrix = path.absolute()
    if path.is_dir():
        matrix = _find(matrix, CELL_RANGER_MATRICES) or matrix
    file = MatrixFile.of(matrix)
    names = None if read_options.format and not path.is_dir() else _find_names(matrix)
    if names is None and path.is_dir():
        raise InputError(
            f"{path} lacks Cell Ranger's barcodes.tsv or features.tsv. "
            f"To read the matrix alone, pass {matrix}."
        )
    size = file.n_entries * (2 if file.mirror_sign else 1)
    # Cell Ranger writes genes × cells.
    sources = {"row": "col", "col": "row"} if names else {}

    def open_member(name: str) -> StoredArray:
        return EntryArray(
            label=str(path),
            name=sources.get(name, name),
            shape=(size,),
            dtype=np.dtype(np.float64) if name == "data" else index_type(max(file.shape)),
            chunks=(max(1, min(size, RUN_LINES)),),
            file=file,
        )

    array = describe_sparse(str(path), "coo", file.shape[::-1] if names else file.shape, open_member)
    if names is None:
        return replace(array, paths=(matrix,))
    coordinates = tuple(_describe_names(place, axis, array.shape[axis]) for axis, place in enumerate(names))
    paths = (path.absolute(),) if path.is_dir() else (matrix, *names)
    return replace(array, coordinates=coordinates, paths=paths)


def _find_names(matrix: AnyPath) -> tuple[AnyPath, AnyPath] | None:
    """Return the lists of cells and of genes beside a matrix. In archives, all three have a prefix."""
    prefix, found, _ = matrix.name.rpartition("matrix.mtx")

    def find(*stems: str) -> AnyPath | None:
        return _find(matrix.parent, [f"{prefix}{stem}.tsv{end}" for stem in stems for end in (".gz", "")])

    cells = find("barcodes") if found else None
    genes = find("features", "genes") if cells else None
    return (cells, genes) if cells and genes else None


def _find(folder: AnyPath, names: Any) -> AnyPath | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _describe_names(place: AnyPath, axis: int, size: int) -> Coordinate:
    with _open_text(place) as text:
        count = sum(not line.isspace() for line in text)
    if count != size:
        raise InputError(
            f"{place} has {count} names, but the matrix beside it has {size} {('columns', 'rows')[axis]}. "
            "To read the matrix as it is and without names, pass its file with --format mtx."
        )
    return Coordinate(None, (axis,), (size,), TEXT, partial(_read_names, place, axis))


def _read_names(place: AnyPath, column: int, start: int, stop: int) -> Iterator[Array]:
    """A barcode is in the first column. A gene's symbol is in the second, if there is one."""
    with reading(str(place)), _open_text(place) as text:
        lines = islice((line for line in text if not line.isspace()), start, stop)
        while run := list(islice(lines, RUN_LINES)):
            yield np.array([line.rstrip("\n").split("\t")[: column + 1][-1] for line in run], TEXT)


def _read_header(text: IO[str]) -> tuple[list[str], list[int]]:
    """Return the words of the first line, and the sizes."""
    lines = (line for line in text if not line.isspace())
    banner = next(lines, "").lower().split()
    if banner[:1] != ["%%matrixmarket"]:
        return banner, []
    sizes = next((line for line in lines if not line.lstrip().startswith("%")), "")
    return banner, list(map(int, sizes.split()))


@contextmanager
def _open_text(place: AnyPath) -> Iterator[IO[str]]:
    with place.open("rb") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if is_gzip(place) else file
        yield io.TextIOWrapper(stream, "utf-8", "replace")
