"""Decoding scores back to data."""

from typing import Unpack

from streampca.errors import InputError
from streampca.files import Location, Place
from streampca.jobs.applying import Written, write_mapped
from streampca.layout import Layout
from streampca.ledger import job_key, stamps_of
from streampca.model import Model
from streampca.passes import Running, open_passes
from streampca.readers import open_source
from streampca.readers.annotated import is_other_matrix
from streampca.stores.arrays import Target
from streampca.stores.codes import Codes, read_codes
from streampca.stores.commit import publish
from streampca.stores.groups import write_group
from streampca.stores.models import load
from streampca.stores.names import feature_dimension, open_names, write_feature_names, write_names


def decode(
    codes: Location,
    output: Location,
    *,
    overwrite: bool = False,
    **running: Unpack[Running],
) -> Written:
    """Store the data that `codes` stand for, in the shape and axis order of what was encoded."""
    stored = read_codes(codes)
    path, layout = stored.path, stored.layout
    model, source = load(path), open_source(path, "scores")
    if (model.id, source.layout.n_features) != (stored.model_id, model.n_components):
        raise InputError(f"{path} was changed after it was written. Restore it or encode again.")
    source = source.select([(source.arrays[0], range(stored.n_samples))])  # an append may be under way
    decoder, name, shape = model.decoder(source.dtype), _array_name(layout), layout.shape(source.n_samples)
    with publish(output, overwrite, source.paths, job_key(source, stamps_of(source), "decode")) as draft:
        if not draft.is_published:
            arrangement = (layout.feature_shape, decoder.dtype, layout.dimension_names(), layout.sample_axis)
            target = Target.of(draft.store / name, source.n_samples, *arrangement)
            with open_passes(source, draft.home, **running) as passes:
                write_mapped(passes, "Decoding", model, decoder, target)
            target.finish()
            contents = {"array": name, "shape": shape, "sample_axis": layout.sample_axis}
            write_group(
                draft.store,
                "decoded",
                False,
                model_id=model.id,
                names=_copy_names(stored, model, draft.store),
                **contents,
            )
    return Written(draft.final, name, shape, decoder.dtype.name, model.id, 0, source.n_samples)


def _copy_names(codes: Codes, model: Model, store: Place) -> dict[str, int]:
    """Gives the length of each dimension that has names."""
    lengths = {}
    if codes.has_sample_names:
        lengths[dimension := codes.sample_dimension] = codes.n_samples
        write_names(store / dimension, codes.n_samples, open_names(codes.path / dimension))
    if model.feature_names and len(codes.layout.feature_shape) == 1:
        lengths[feature_dimension(codes.layout)] = model.n_features
        write_feature_names(store, codes.layout, model.feature_names)
    return lengths


def _array_name(layout: Layout) -> str:
    """The input's name, where Zarr allows it as one node's name and xarray as a variable's."""
    name = (layout.name or "").rpartition("/")[2] if is_other_matrix(layout.name) else layout.name or ""
    is_reserved = name == "zarr.json" or name.startswith("__") or name in layout.dimension_names()
    return "data" if is_reserved or not name.strip(".") or {"/", "\\", "\0"} & set(name) else name
