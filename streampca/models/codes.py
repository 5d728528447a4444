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
    """A store of codes that is ready to be decoded."""

    model: BaseModel
    scores: Source
    layout: Layout  # this and the rest are of the data that were encoded
    annotations: Annotations
    coordinates: list[Coordinate]
    edition: Edition


def open_codes(location: Location) -> OpenCodes:
    """Open the scores, the model and the labels in a store of codes, and check that they belong together."""
    # An append never touches the codes' copy of their model.
    store, _ = read_group(location, "codes")
    edition = Edition.of(store, "model")

    codes = read_codes(location)
    path = codes.path
    model = load(path)
    scores = open_source(path, SCORES)
    if model.id != codes.model_id or scores.layout.n_features != model.n_components:
        raise InputError(f"{path} was changed after it was written. Restore it or encode again.")
    scores = scores.select([(scores.arrays[0], range(codes.n_samples))])  # an append may be under way

    annotations = read_annotations(path, codes.annotations)
    sample_labels = [replace(open_labels(path, entry), shape=(codes.n_samples,)) for entry in codes.labels]
    coordinates = [*sample_labels, *codes.layout.names_index(model.feature_names), *annotations.coordinates]
    return OpenCodes(model, scores, codes.layout, annotations, coordinates, edition)
