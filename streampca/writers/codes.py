"""Writing scores as a store of codes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.files import AnyPath
from streampca.dataset.coordinates import Annotations, Coordinate, labels_as
from streampca.dataset.layout import Layout
from streampca.dataset.row_filter import RowFilter
from streampca.dataset.times import is_time
from streampca.models.base import BaseModel
from streampca.passes.passes import Passes
from streampca.stats.digests import Digests
from streampca.stores.arrays import OutputArray
from streampca.stores.codes import Codes
from streampca.stores.labels import linking, write_annotations, write_coordinates
from streampca.stores.ledger import Ledger
from streampca.stores.models import write_model
from streampca.stores.pieces import PIECES
from streampca.writers.projected import write_projected
from streampca.writers.rows import Hashers
from streampca.writers.written import Written

MEMBERS = ("scores", "model", PIECES)  # whose names no label may take


@dataclass(frozen=True)
class NewCodes:
    """A store of codes in the making. Its scores are written to `target`, and then it is finished."""

    model: BaseModel
    layout: Layout  # this and the next two are of the data that are encoded
    annotations: Annotations
    labels: list[Coordinate]
    inputs: list[dict[str, Any]]  # as `describe_input` gives them
    store: AnyPath
    dtype: np.dtype[Any]

    @property
    def target(self) -> OutputArray:
        """The array of the scores."""
        n_rows = sum(each["rows"] for each in self.inputs)
        dimensions = (self.layout.dimension_names()[self.layout.sample_axis], "component")
        shape = (self.model.n_components,)
        return OutputArray.of(self.store / "scores", n_rows, shape, self.dtype, dimensions, may_grow=True)

    def finish(self, ledger: Ledger) -> Codes:
        """Write the labels, the model, the ledger and the metadata, once the scores are written."""
        model = self.model
        target = self.target
        labels = list(map(_with_room, self.labels))
        entries = write_coordinates(self.store, self.layout, labels, MEMBERS, may_grow=True)
        attributes = model.annotations.describe_derived("Scores", model.keeps_units)
        target.finish(attributes | linking(entries, target.dimensions))

        taken = [*MEMBERS, *(entry["array"] for entry in entries)]
        annotations = write_annotations(self.store, self.layout, self.annotations, taken)
        write_model(model.to_record(), self.store / "model")

        codes = Codes(
            path=self.store,
            model_id=model.id,
            layout=self.layout,
            labels=entries,
            annotations=annotations,
            inputs=self.inputs,
            ledger=ledger,
        )
        codes.write_ledger()
        codes.write_group()
        return codes


def encode_rows(
    passes: Passes,
    store: AnyPath,
    model: BaseModel,
    inputs: list[dict[str, Any]],
    hashers: Hashers = None,
    kept: RowFilter | None = None,
) -> tuple[NewCodes, Digests]:
    """Write the scores of the source's rows, or of the `kept` ones, and take what `hashers` ask for."""
    source = passes.source
    encoder = model.encoder(source.dtype, source.is_sparse)
    labels = [kept.labels(each) if kept else each for each in source.sample_coordinates]
    codes = NewCodes(
        model=model,
        layout=source.layout,
        annotations=source.annotations,
        labels=labels,
        inputs=inputs,
        store=store,
        dtype=encoder.dtype,
    )
    digests = write_projected(passes, "Encoding", model, encoder, codes.target, hashers=hashers, kept=kept)
    return codes, digests


def describe_input(label: str, first_row: int, rows: int) -> dict[str, Any]:
    """Return what codes record of the input behind some of their rows."""
    description = {"input": label, "rows": rows}
    if first_row:
        description["first_row"] = first_row
    return description


def _with_room(coordinate: Coordinate) -> Coordinate:
    """Return the coordinate in a dtype that holds what an append may bring.

    That may be larger numbers, or times between whole units.
    """
    if coordinate.is_text or coordinate.dtype == np.uint64:
        return coordinate
    units = str(coordinate.attributes.get("units"))
    is_coarse_time = is_time(coordinate.attributes) and not units.startswith("nano")
    is_float = coordinate.dtype.kind == "f" or is_coarse_time
    dtype = np.dtype(np.float64 if is_float else np.int64)
    return replace(coordinate, dtype=dtype, pieces=labels_as(dtype, coordinate))


def describe_scores(
    path: AnyPath, model: BaseModel, total: int, dtype: np.dtype[Any], rows: int, absent: int
) -> Written:
    """Return the result of a run that added `rows` to codes that now have `total` rows."""
    return Written(
        path=path,
        array="scores",
        shape=(total, model.n_components),
        dtype=dtype.name,
        model_id=model.id,
        absent_chunks=absent,
        rows=rows,
    )
