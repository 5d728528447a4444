"""What a new store of codes and an append share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.files import Place
from streampca.jobs.applying import Written, write_mapped
from streampca.ledger import Shard
from streampca.model import Model
from streampca.passes import Running, open_passes
from streampca.resources import Home
from streampca.source import Source
from streampca.stores.arrays import Target
from streampca.stores.codes import Codes
from streampca.stores.models import write_model
from streampca.stores.names import write_names
from streampca.summaries.digests import Digests, Hasher


def create_codes(
    store: Place,
    model: Model,
    source: Source,
    hashers: Callable[[], Hasher] | None,
    record: Callable[[Digests], tuple[Shard, ...]],
    home: Home,
    running: Running,
) -> int:
    """Gives the number of absent chunks."""
    codes = Codes(store, model.id, source.layout, source.has_sample_names, list_origins(source), None)
    encoder, dimensions = model.encoder(source.dtype, source.is_sparse), (codes.sample_dimension, "component")
    target = Target.of(
        store / "scores", source.n_samples, (model.n_components,), encoder.dtype, dimensions, may_grow=True
    )
    with open_passes(source, home, **running) as passes:
        digests = write_mapped(passes, "Encoding", model, encoder, target, hashers)
    target.finish()
    replace(codes, shards=record(digests)).write_ledger()
    if source.has_sample_names:
        write_names(store / codes.sample_dimension, source.n_samples, source.sample_names, may_grow=True)
    write_model(model, store / "model")
    codes.write_group()
    return passes.absent_chunks


def list_origins(source: Source) -> list[dict[str, Any]]:
    return [
        {"input": array.label, "rows": len(rows)} | ({"first_row": rows.start} if rows.start else {})
        for array, rows in zip(source.arrays, source.rows, strict=True)
    ]


def describe_scores(
    path: Place, model: Model, total: int, dtype: np.dtype[Any], rows: int, absent: int
) -> Written:
    return Written(path, "scores", (total, model.n_components), dtype.name, model.id, absent, rows)
