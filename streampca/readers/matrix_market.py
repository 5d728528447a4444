"""Reading Matrix Market files, gzipped too, and the folder that Cell Ranger writes around one."""

import gzip
import io
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import IO, cast

import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath
from streampca.core.regions import Region
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.core.units import MIB
from streampca.dataset.coordinates import TEXT, Coordinate, Queue
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.formats import CELL_RANGER_MATRICES, is_gzip
from streampca.readers.options import ReadOptions
from streampca.readers.storage.sparse import describe_sparse, index_type

# A symmetric file lists one triangle. Its entries are mirrored with this sign, or not at all where it is 0.
MIRROR_SIGNS = {"general": 0, "symmetric": 1, "skew-symmetric": -1}
TRANSPOSED_MEMBERS = {"row": "col", "col": "row"}


@dataclass(frozen=True)
class MatrixFile:
    """A Matrix Market file, and what its header says."""

    place: AnyPath
    shape: tuple[int, int]
    n_entries: int
    is_dense: bool  # whether it lists only values, column by column
    is_pattern: bool  # whether it lists only positions, whose values are 1
    mirror_sign: int

    @classmethod
    def of(cls, place: AnyPath) -> "MatrixFile":
        """Read the header. Raise InputError for a kind of matrix that can't be read."""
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

        return cls(
            place=place,
            shape=(sizes[0], sizes[1]),
            n_entries=sizes[0] * sizes[1] if is_dense else sizes[2],
            is_dense=is_dense,
            is_pattern=field == "pattern",
            mirror_sign=MIRROR_SIGNS[symmetry],
        )

    def entries(self) -> Generator[dict[str, Array], None, None]:
        """Yield runs of entries, under the names of a COO matrix's arrays."""
        fields: list[tuple[str, str]] = []
        if not self.is_dense:
            fields += [("row", "i8"), ("col", "i8")]
        if not self.is_pattern:
            fields += [("data", "f8")]
        record = np.dtype(fields)

        count = 0
        with _open_text(self.place) as text:
            _read_header(text)
            while lines := list(islice(text, tuning().matrix_market_lines)):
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
        """Return a run's rows, columns and values, with whatever the file leaves out filled in.

        `first` is the number of entries before this run.
        """
        values = np.ones(len(records)) if self.is_pattern else records["data"]
        if self.is_dense:
            columns, rows = np.divmod(np.arange(first, first + len(records)), self.shape[0])
        else:
            rows = records["row"] - 1
            columns = records["col"] - 1

        n_rows, n_columns = self.shape
        if min(rows.min(), columns.min()) < 0 or rows.max() >= n_rows or columns.max() >= n_columns:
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
        """Return 0, since an entry can be found only by parsing all those before it."""
        return 0

    @contextmanager
    def open(self) -> Iterator[Read]:
        position = 0

        def read(region: Region) -> tuple[Array, int]:
            nonlocal position
            span = region[0]
            assert span.start == position
            position = span.stop
            with reading(self.label):
                values = queue.take(span.stop - span.start)
                if position == self.shape[0] and not queue.is_empty():
                    raise ValueError(f"it has more than the {self.file.n_entries} entries that it declares")
            return values.astype(self.dtype, copy=False), 0

        with closing(self.file.entries()) as runs:
            queue = Queue(run[str(self.name)] for run in runs)
            yield read


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    """Describe a Matrix Market file, or the one in a folder, as a sparse array.

    With Cell Ranger's lists of names beside it, the matrix is transposed, so that the cells are its rows.
    """
    is_folder = path.is_dir()
    matrix = path.absolute()
    if is_folder:
        matrix = _find(matrix, CELL_RANGER_MATRICES) or matrix
    file = MatrixFile.of(matrix)

    # With --format, a file is read as it is.
    name_files = _find_names(matrix) if is_folder or not read_options.format else None
    if name_files is None:
        if is_folder:
            raise InputError(
                f"{path} lacks Cell Ranger's barcodes.tsv or features.tsv. "
                f"To read the matrix alone, pass {matrix}."
            )
        return replace(_describe_matrix(str(path), file, is_transposed=False), paths=(matrix,))

    array = _describe_matrix(str(path), file, is_transposed=True)
    coordinates = tuple(
        _describe_names(name_file, axis, array.shape[axis]) for axis, name_file in enumerate(name_files)
    )
    paths = (path.absolute(),) if is_folder else (matrix, *name_files)
    return replace(array, coordinates=coordinates, paths=paths)


def _describe_matrix(label: str, file: MatrixFile, is_transposed: bool) -> StoredArray:
    """Describe the file's entries as a COO array."""
    n_stored = 2 * file.n_entries if file.mirror_sign else file.n_entries

    def open_member(name: str) -> StoredArray:
        return EntryArray(
            label=label,
            name=TRANSPOSED_MEMBERS.get(name, name) if is_transposed else name,
            shape=(n_stored,),
            dtype=np.dtype(np.float64) if name == "data" else index_type(max(file.shape)),
            chunks=(max(1, min(n_stored, tuning().matrix_market_lines)),),
            file=file,
        )

    shape = file.shape[::-1] if is_transposed else file.shape
    return describe_sparse(label, "coo", shape, open_member)


def _find_names(matrix: AnyPath) -> tuple[AnyPath, AnyPath] | None:
    """Return the lists of cells and of genes beside a matrix. In archives, all three have a prefix."""
    if "matrix.mtx" not in matrix.name:
        return None
    prefix, _, _ = matrix.name.rpartition("matrix.mtx")

    def find(stem: str) -> AnyPath | None:
        return _find(matrix.parent, [f"{prefix}{stem}.tsv.gz", f"{prefix}{stem}.tsv"])

    cells = find("barcodes")
    if not cells:
        return None
    genes = find("features") or find("genes")
    return (cells, genes) if genes else None


def _find(folder: AnyPath, names: Iterable[str]) -> AnyPath | None:
    """Return the first file in `folder` that has one of `names`."""
    paths = (folder / name for name in names)
    return next((path for path in paths if path.is_file()), None)


def _describe_names(path: AnyPath, axis: int, size: int) -> Coordinate:
    """Describe the names of the cells (axis 0) or of the genes (axis 1), which must number `size`."""
    with _open_text(path) as text:
        n_names = sum(1 for _ in _filled_lines(text))
    if n_names != size:
        stored_axis = "rows" if axis else "columns"  # the file holds genes × cells
        raise InputError(
            f"{path} has {n_names} names, but the matrix beside it has {size} {stored_axis}. "
            "To read the matrix as it is and without names, pass its file with --format mtx."
        )
    return Coordinate(None, (axis,), (size,), TEXT, partial(_read_names, path, axis))


def _read_names(path: AnyPath, column: int, start: int, stop: int) -> Iterator[Array]:
    """Yield names `start` to `stop` from `column`, or from the last column if there are fewer.

    A barcode is in the first column. A gene's symbol is in the second, if there is one.
    """

    def name_in(line: str) -> str:
        cells = line.rstrip("\n").split("\t")
        return cells[column] if column < len(cells) else cells[-1]

    with reading(str(path)), _open_text(path) as text:
        lines = islice(_filled_lines(text), start, stop)
        while run := list(islice(lines, tuning().matrix_market_lines)):
            yield np.array([name_in(line) for line in run], TEXT)


def _filled_lines(text: IO[str]) -> Iterator[str]:
    return (line for line in text if not line.isspace())


def _read_header(text: IO[str]) -> tuple[list[str], list[int]]:
    """Read up to the first entry. Return the words of the first line in lower case, and the sizes."""
    lines = _filled_lines(text)
    banner = next(lines, "").lower().split()
    if banner[:1] != ["%%matrixmarket"]:
        return banner, []
    sizes = next((line for line in lines if not line.lstrip().startswith("%")), "")
    return banner, list(map(int, sizes.split()))


@contextmanager
def _open_text(path: AnyPath) -> Iterator[IO[str]]:
    """Open a file as text, decompressed if it is gzipped."""
    with path.open("rb") as file:
        stream = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzip(path) else file
        yield io.TextIOWrapper(stream, "utf-8", "replace")
