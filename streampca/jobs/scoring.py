"""What a new store of codes and an append share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.coder import Coder
from streampca.coordinates import Coordinate, labels_as
from streampca.files import Place
from streampca.jobs.applying import Written, write_mapped
from streampca.ledger import Shard
from streampca.passes.running import Running, open_passes
from streampca.resources import Home
from streampca.source import Source
from streampca.stores.arrays import Target
from streampca.stores.codes import Codes
from streampca.stores.labels import linking, list_entries, write_annotations, write_coordinates
from streampca.stores.models import write_model
from streampca.summaries.digests import Digests, Hasher
from streampca.times import is_time

MEMBERS = ("scores", "model")  # whose names no label may take


def create_codes(
    store: Place,
    model: Coder,
    source: Source,
    hashers: Callable[[], Hasher] | None,
    record: Callable[[Digests], tuple[Shard, ...]],
    home: Home,
    running: Running,
) -> int:
    """Gives the number of absent chunks."""
    layout, coordinates = source.layout, list(map(_with_room, source.sample_coordinates))
    entries = list_entries(layout, coordinates, MEMBERS)
    codes = Codes(store, model.id, layout, entries, {}, list_origins(source), None)
    encoder, dimensions = model.encoder(source.dtype, source.is_sparse), (codes.sample_dimension, "component")
    target = Target.of(
        store / "scores", source.n_samples, (model.n_components,), encoder.dtype, dimensions, may_grow=True
    )
    with open_passes(source, home, running) as passes:
        digests = write_mapped(passes, "Encoding", model, encoder, target, hashers)
    target.finish(model.describe_derived("Scores", model.keeps_units) | linking(entries, dimensions))
    replace(codes, shards=record(digests)).write_ledger()
    write_coordinates(store, layout, coordinates, MEMBERS, may_grow=True)
    taken = [*MEMBERS, *(entry["array"] for entry in entries)]
    codes = replace(codes, annotations=write_annotations(store, layout, source.annotations, taken))
    write_model(model, store / "model")
    codes.write_group()
    return passes.absent_chunks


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
    path: Place, model: Coder, total: int, dtype: np.dtype[Any], rows: int, absent: int
) -> Written:
    return Written(path, "scores", (total, model.n_components), dtype.name, model.id, absent, rows)
