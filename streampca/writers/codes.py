"""Writing scores as a store of codes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.files import AnyPath
from streampca.dataset.coordinates import Coordinate, labels_as
from streampca.dataset.source import Source
from streampca.dataset.times import is_time
from streampca.models.base import BaseModel
from streampca.passes.passes import Passes
from streampca.stats.digests import Digests
from streampca.stores.arrays import OutputArray
from streampca.stores.codes import Codes
from streampca.stores.labels import linking, list_entries, write_annotations, write_coordinates
from streampca.stores.ledger import Segment
from streampca.stores.models import write_model
from streampca.writers.projected import write_projected
from streampca.writers.rows import Hashers
from streampca.writers.written import Written

MEMBERS = ("scores", "model")  # whose names no label may take


def create_codes(
    passes: Passes,
    store: AnyPath,
    model: BaseModel,
    hashers: Hashers,
    record: Callable[[Digests], tuple[Segment, ...]],
) -> None:
    """Write a new store of codes. `record` makes its ledger from the digests that `hashers` took."""
    source = passes.source
    layout, coordinates = source.layout, list(map(_with_room, source.sample_coordinates))
    entries = list_entries(layout, coordinates, MEMBERS)
    codes = Codes(store, model.id, layout, entries, {}, list_origins(source), None)
    encoder, dimensions = model.encoder(source.dtype, source.is_sparse), (codes.sample_dimension, "component")
    target = OutputArray.of(
        store / "scores", source.n_samples, (model.n_components,), encoder.dtype, dimensions, may_grow=True
    )
    digests = write_projected(passes, "Encoding", model, encoder, target, hashers)
    target.finish(
        model.annotations.describe_derived("Scores", model.keeps_units) | linking(entries, dimensions)
    )
    replace(codes, segments=record(digests)).write_ledger()
    write_coordinates(store, layout, coordinates, MEMBERS, may_grow=True)
    taken = [*MEMBERS, *(entry["array"] for entry in entries)]
    codes = replace(codes, annotations=write_annotations(store, layout, source.annotations, taken))
    write_model(model.to_record(), store / "model")
    codes.write_group()


def _with_room(coordinate: Coordinate) -> Coordinate:
    """In a dtype that holds what an append may bring: larger numbers, or times between whole units."""
    if coordinate.is_text or coordinate.dtype == np.uint64:
        return coordinate
    units = str(coordinate.attributes.get("units"))
    is_float = coordinate.dtype.kind == "f" or (
        is_time(coordinate.attributes) and not units.startswith("nano")
    )
    dtype = np.dtype(np.float64 if is_float else np.int64)
    return replace(coordinate, dtype=dtype, pieces=labels_as(dtype, coordinate))


def list_origins(source: Source) -> list[dict[str, Any]]:
    return [
        {"input": array.label, "rows": len(rows)} | ({"first_row": rows.start} if rows.start else {})
        for array, rows in zip(source.arrays, source.rows, strict=True)
    ]


def describe_scores(
    path: AnyPath, model: BaseModel, total: int, dtype: np.dtype[Any], rows: int, absent: int
) -> Written:
    return Written(path, "scores", (total, model.n_components), dtype.name, model.id, absent, rows)
