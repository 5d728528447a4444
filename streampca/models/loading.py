"""Reading models and summaries back from their stores."""

from typing import Any

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath, Location, locate
from streampca.models.autoencoder import Autoencoder
from streampca.models.base import BaseModel
from streampca.models.pca import Model
from streampca.models.summary import Summary
from streampca.stores.models import find_model, read_model
from streampca.stores.summaries import read_summary

ModelLike = BaseModel | Location


def load(path: Location) -> Any:
    """Read the Model or Autoencoder in a store of its own or of codes, or the newest in a state."""
    group = find_model(path)
    with reading(str(group)):
        record = read_model(group)
        model = (Model if record.kind == Model.kind else Autoencoder).from_record(record)
    if model.id != record.id:
        raise InputError(f"{group} was changed after it was written. Restore it or fit again.")
    return model


def open_model(model: ModelLike) -> tuple[BaseModel, list[AnyPath]]:
    """Return the model, and the path that it comes from, if any."""
    if isinstance(model, BaseModel):
        return model, []
    return load(model), [locate(model).absolute()]


def load_summary(location: Location) -> Summary:
    record = read_summary(location)
    with reading(str(locate(location))):
        summary = Summary.from_record(record)
    if summary.id != record.id:
        raise InputError(
            f"{locate(location)} was changed after it was written. Restore it or summarize again."
        )
    return summary


def load_outline(location: Location) -> Summary:
    """Read all of a summary but its factor, which is the bulk."""
    record = read_summary(location, with_factor=False)
    with reading(str(locate(location))):
        return Summary.from_record(record)
