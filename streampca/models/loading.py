"""Reading models and summaries back from their stores."""

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath, Location, locate
from streampca.models.autoencoder import Autoencoder
from streampca.models.base import BaseModel
from streampca.models.pca import Model
from streampca.models.summary import Summary
from streampca.stores.models import find_model, read_model
from streampca.stores.summaries import read_summary

ModelLike = BaseModel | Location


def load(path: Location) -> Model | Autoencoder:
    """Read a model from a store.

    Parameters
    ----------
    path : str or path-like
        The path or URL of a model, an autoencoder, a store of codes or a state. Codes give the model that
        encoded them, and a state gives its newest version.

    Returns
    -------
    Model or Autoencoder
        The model, in memory.

    Raises
    ------
    InputError
        If the store holds no model, or was changed after it was written.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> _ = streampca.fit(X, 2, "model.zarr")
    >>> streampca.load("model.zarr").n_components
    2
    """
    group = find_model(path)
    with reading(str(group)):
        record = read_model(group)
        model_class = Model if record.kind == Model.kind else Autoencoder
        model = model_class.from_record(record)
    if model.id != record.id:
        raise InputError(f"{group} was changed after it was written. Restore it or fit again.")
    return model


def open_model(model: ModelLike) -> tuple[BaseModel, list[AnyPath]]:
    """Return the model, and a list that holds the path of its store if it was read from one."""
    if isinstance(model, BaseModel):
        return model, []
    return load(model), [locate(model).absolute()]


def load_summary(location: Location) -> Summary:
    """Read a summary from its store, and check that it is unchanged."""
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
