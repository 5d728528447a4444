"""Decoding scores back to data."""

import os
from typing import Unpack

from streampca.errors import InputError, reading
from streampca.jobs.applying import Written, write_mapped
from streampca.layout import Layout
from streampca.passes import Running, open_passes
from streampca.readers import open_source
from streampca.stores.arrays import Target
from streampca.stores.commit import publish
from streampca.stores.groups import read_group, write_group
from streampca.stores.models import load
from streampca.stores.names import open_names, write_feature_names, write_names


def decode(
    codes: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    **running: Unpack[Running],
) -> Written:
    """Store the data that `codes` stand for, in the shape and axis order of what was encoded."""
    path, attributes = read_group(codes, "codes")
    model, source = load(path), open_source(path, "scores")
    with reading(str(path / "zarr.json")):
        layout = Layout.from_json(attributes["layout"])
        expected = (
            attributes["model_id"],
            sum(origin["rows"] for origin in attributes["inputs"]),
            model.n_components,
        )
    if (model.id, *source.arrays[0].shape) != expected:
        raise InputError(f"{path} was changed after it was written. Restore it or encode again.")
    decoder, name = model.decoder(source.dtype), _array_name(layout)
    with (
        publish(output, overwrite, source.paths) as draft,
        open_passes(source, draft.scratch, **running) as passes,
    ):
        target = Target(
            draft.store / name,
            source.n_samples,
            layout.feature_shape,
            decoder.dtype,
            layout.dimension_names(),
            layout.sample_axis,
        )
        write_mapped(passes, "Decoding", model, decoder, target)
        samples = layout.dimension_names()[layout.sample_axis]
        if attributes.get("sample_names"):
            write_names(draft.store / samples, source.n_samples, open_names(path / samples))
        write_feature_names(draft.store, layout, model.feature_names)
        write_group(draft.store, "decoded", model_id=model.id, array=name)
    return Written(draft.final, name, layout.shape(source.n_samples), decoder.dtype.name, model.id, 0)


def _array_name(layout: Layout) -> str:
    """The input's name, where Zarr allows it as one node's name and xarray as a variable's."""
    name = layout.name or ""
    is_reserved = name == "zarr.json" or name.startswith("__") or name in layout.dimension_names()
    return "data" if is_reserved or not name.strip(".") or {"/", "\\", "\0"} & set(name) else name
