"""Opening a store of codes with its model, to decode it."""

from dataclasses import dataclass, replace

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.dataset.coordinates import Annotations, Coordinate
from streampca.dataset.layout import Layout
from streampca.dataset.source import Source
from streampca.models.base import BaseModel
from streampca.models.loading import load
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions
from streampca.stores.codes import read_codes
from streampca.stores.groups import read_group
from streampca.stores.labels import open_labels, read_annotations
from streampca.stores.publishing import Edition

SCORES = ReadOptions("scores")


@dataclass(frozen=True)
class OpenCodes:
    model: BaseModel
    scores: Source
    layout: Layout  # this and the rest are of the data that were encoded
    annotations: Annotations
    coordinates: list[Coordinate]
    edition: Edition


def open_codes(location: Location) -> OpenCodes:
    # An append never touches the codes' copy of their model.
    edition = Edition.of(read_group(location, "codes")[0], "model")
    codes = read_codes(location)
    path, layout = codes.path, codes.layout
    model, source = load(path), open_source(path, SCORES)
    if (model.id, source.layout.n_features) != (codes.model_id, model.n_components):
        raise InputError(f"{path} was changed after it was written. Restore it or encode again.")
    source = source.select([(source.arrays[0], range(codes.n_samples))])  # an append may be under way
    annotations = read_annotations(path, codes.annotations)
    samples = [replace(open_labels(path, entry), shape=(codes.n_samples,)) for entry in codes.labels]
    coordinates = [*samples, *layout.names_index(model.feature_names), *annotations.coordinates]
    return OpenCodes(model, source, layout, annotations, coordinates, edition)
