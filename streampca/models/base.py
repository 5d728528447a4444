"""What a PCA model and an autoencoder share: the data that they take, and applying them in memory."""

import hashlib
import json
import os
from collections.abc import Hashable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.errors import InputError
from streampca.core.resources import machine_limits
from streampca.core.serialization import digest
from streampca.core.tiles import Array, Tile, as_numpy, is_instance, is_sparse
from streampca.dataset.agreement import FeatureDescription
from streampca.dataset.coordinates import Annotations
from streampca.dataset.description import ArrayDescription
from streampca.dataset.layout import Layout, describe_features
from streampca.dataset.stacking import check_numbers, feature_names, find_layout, select_features
from streampca.models.in_memory import default_sample_axis, without_fill_values
from streampca.models.lazy_scores import apply_to_row_blocks, encode_column_blocks
from streampca.models.projection import Decoder, Encoder, apply_in_tiles
from streampca.models.streams import is_stream, transform_stream
from streampca.readers.objects.reader import describe_in_memory
from streampca.readers.options import ReadOptions
from streampca.steps.gaps import Gaps
from streampca.stores.models import ModelRecord, write_model
from streampca.stores.publishing import publish

MOST_KEPT_BYTES = 2**23  # for the weights of an encoder or decoder that is cached
MOST_SINGLE_THREAD_ROWS = 4096

# The cache is not on the models themselves, so that no pickle or copy carries it.
_cached_steps: WeakKeyDictionary["BaseModel", dict[Hashable, Encoder | Decoder]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BaseModel:
    """A fitted mapping between samples and scores. Its arrays are read-only."""

    kind: ClassVar[str]  # as its store names it

    mean: Array  # NaN for masked features, and zeros where the data weren't centred
    scale: Array | None  # the features' standard deviations, where they were standardised
    fill: Array | None  # what stands in for NaN, with missing="mean"
    n_samples: int
    layout: Layout
    ddof: int
    missing: str
    absent_chunks: int
    feature_names: tuple[str, ...] | None = None
    annotations: Annotations = field(default_factory=Annotations)

    def __post_init__(self) -> None:
        for array in self.arrays().values():
            array.flags.writeable = False

    @property
    def n_components(self) -> int:
        """The number of scores for each sample."""
        raise NotImplementedError

    @property
    def n_features(self) -> int:
        """The number of features in a sample, including masked ones."""
        return self.layout.n_features

    @property
    def keeps_units(self) -> bool:
        """Whether the scores are in the data's units."""
        return False

    @property
    def coordinates(self) -> dict[str, Array]:
        """The coordinates of the features, such as latitude and longitude, by name."""
        by_name = self.layout.name_all(self.annotations.coordinates)
        return {name: coordinate.read() for name, coordinate in by_name.items()}

    @cached_property
    def id(self) -> str:
        """A digest of everything in the model."""
        result = hashlib.sha256(json.dumps(self.settings(), sort_keys=True).encode())
        for name, array in sorted(self.arrays().items()):
            result.update(name.encode())
            result.update(np.ascontiguousarray(array, "<f8").data)
        if self.feature_names is not None:
            result.update(json.dumps(self.feature_names).encode())
        if contents := self.annotations.contents():
            result.update(digest(contents).encode())
        return result.hexdigest()[:16]

    def arrays(self) -> dict[str, Array]:
        """Return the model's arrays by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def derived_arrays(self) -> dict[str, Array]:
        """Return the arrays that follow from the others, and that a store holds for other programs."""
        return {}

    def settings(self) -> dict[str, Any]:
        """Return all but the model's arrays and labels, as JSON values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        scalars = {name: value for name, value in values.items() if isinstance(value, int | float | str)}
        return {**scalars, "layout": asdict(self.layout)}

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model as a Zarr store, which `streampca.load` reads.

        Parameters
        ----------
        path : str or path-like
            The path or URL of the store.
        overwrite : bool, default False
            Whether to replace a store that streampca wrote there.

        Examples
        --------
        >>> import numpy as np
        >>> import streampca
        >>> model = streampca.fit(np.random.default_rng(0).normal(size=(100, 5)), 2)
        >>> model.save("copy.zarr")
        >>> streampca.load("copy.zarr").id == model.id
        True
        """
        with publish(path, overwrite) as draft:
            write_model(self.to_record(), draft.store)

    def to_record(self) -> ModelRecord:
        """Return what a store holds of the model."""
        return ModelRecord(
            kind=self.kind,
            id=self.id,
            settings=self.settings(),
            layout=self.layout,
            feature_names=self.feature_names,
            annotations=self.annotations,
            arrays=self.arrays(),
            derived_arrays=self.derived_arrays(),
        )

    @classmethod
    def from_record(cls, record: ModelRecord) -> Self:
        """Return the model that `to_record` described."""
        absent: dict[str, Any] = {"scale": None, "fill": None}
        labels: dict[str, Any] = {
            "layout": record.layout,
            "feature_names": record.feature_names,
            "annotations": record.annotations,
        }
        return cls(**absent | cls._fields_from(record.arrays) | record.settings | labels)

    @classmethod
    def _fields_from(cls, arrays: dict[str, Array]) -> dict[str, Any]:
        """Return the fields behind the result of `arrays`."""
        return arrays

    def transform(self, data: Any, sample_axis: int | str | None = None, var: str | None = None) -> Any:
        """Return the scores of data in memory. For files, use `streampca.encode`.

        Parameters
        ----------
        data : array, sparse matrix, Dask array, DataFrame, Arrow table, DataArray, AnnData or iterator
            Samples that are laid out like the training data, or flat rows. They are centred on the
            model's mean.
        sample_axis : int or str, optional
            The axis or dimension of the samples. By default it is that of the training data.
        var : str, optional
            The matrix of an AnnData object.

        Returns
        -------
        array of shape (n_samples, n_components)
            The scores, as a lazy Dask array for a Dask array and as a NumPy array otherwise. They are
            float32 if float32 holds the data's type exactly, and float64 otherwise.

        Examples
        --------
        >>> import numpy as np
        >>> import streampca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> streampca.fit(X, 2).transform(X[:3]).shape
        (3, 2)
        """
        if is_stream(data):
            return transform_stream(self, data, sample_axis, var)

        read_options = ReadOptions(var, usual_var=self.layout.name, usual_columns=self.feature_names)
        described, data = describe_in_memory(data, "The input", read_options)
        if sample_axis is None:
            sample_axis = default_sample_axis(self.layout, described, data.ndim)

        check_numbers("The input", data.dtype)
        if self.feature_names:
            names = feature_names(described, sample_axis)
            if names:
                described = select_features(described, names, self.feature_names, "the model")
        layout = find_layout(described, sample_axis)
        self.check_input(described, layout, var)

        if layout.sample_axis:
            data = data.T.tocsr() if is_sparse(data) else np.moveaxis(data, layout.sample_axis, 0)
        if described.selection is not None:
            data = data[:, described.selection]
        data = without_fill_values(data, self.annotations.attributes)

        sparse = is_sparse(getattr(data, "_meta", data))  # a Dask array's `_meta` has its blocks' type
        return apply_step(self.step("encoder", data.dtype, sparse), data)

    def inverse_transform(self, scores: Any) -> Any:
        """Return the data that some scores stand for.

        Parameters
        ----------
        scores : array or Dask array of shape (n_samples, n_components)
            The scores, as `transform` returns them.

        Returns
        -------
        array
            The data, with the feature shape and the axis order of the training data. A Dask array gives a
            lazy Dask array. Masked features are NaN.

        Examples
        --------
        >>> import numpy as np
        >>> import streampca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> model = streampca.fit(X, 2)
        >>> model.inverse_transform(model.transform(X)).shape
        (100, 5)
        """
        scores = scores if is_instance(scores, "dask.array", "Array") else as_numpy(scores)
        check_numbers("The scores", scores.dtype)
        if scores.shape[1:] != (self.n_components,):
            raise InputError(
                f"The scores have shape {scores.shape}, but must be (samples, {self.n_components})."
            )
        rows = apply_step(self.step("decoder", scores.dtype), scores)
        if len(self.layout.feature_shape) > 1:
            rows = rows.reshape(len(rows), *self.layout.feature_shape)
        return np.moveaxis(rows, 0, self.layout.sample_axis) if self.layout.sample_axis else rows

    def step(self, kind: Literal["encoder", "decoder"], *arguments: Hashable) -> Encoder | Decoder:
        """Return the result of the method `kind`.

        A small one is cached, since making it takes longer than applying it to a small batch.
        """
        cache = _cached_steps.setdefault(self, {})
        key = (kind, *arguments)
        step = cache.get(key) or getattr(self, kind)(*arguments)
        if step.weights.nbytes <= MOST_KEPT_BYTES:
            cache[key] = step
        return step

    def check_input(self, array: ArrayDescription, layout: Layout, var: str | None) -> None:
        """Raise InputError unless the input's features are the model's.

        Their shapes must be equal, unless one is flat. Another variable is accepted only if `var` is given.
        """
        label = array.label
        shape = layout.feature_shape
        own_shape = self.layout.feature_shape
        is_either_flat = len(shape) == 1 or len(own_shape) == 1
        if shape != own_shape and not (is_either_flat and np.prod(shape) == self.n_features):
            raise InputError(
                f"{label} has {describe_features(shape)}, but the model has {describe_features(own_shape)}. "
                "Check the input and --sample-axis."
            )
        if not array.dimensions and not array.attributes:
            return

        coordinates = array.feature_coordinates(layout.sample_axis)
        found = FeatureDescription(label, layout, coordinates, array.attributes)
        own = self.annotations
        expected = FeatureDescription("the model", self.layout, own.coordinates, own.attributes)
        found.check_against(expected)
        if var is None and not found.is_same_variable(expected):
            raise InputError(
                f"{label} holds the variable {layout.name}, but the model was fitted on "
                f"{self.layout.name}. If that is meant, pass --var {layout.name}."
            )

    @cached_property
    def gaps(self) -> Gaps:
        """The model's masked features, and its treatment of missing values."""
        is_masked = np.isnan(self.mean.reshape(-1))
        present = ~is_masked if is_masked.any() else None
        gaps = Gaps(self.missing, present)
        if self.fill is None:
            return gaps
        return replace(gaps, fill=gaps.compact(self.fill.reshape(-1)))

    def encoder(self, dtype: DTypeLike, sparse: bool = False) -> Encoder:
        """Return the encoder for dense or `sparse` data of `dtype`."""
        raise NotImplementedError

    def decoder(self, dtype: DTypeLike) -> Decoder:
        """Return the decoder for scores of `dtype`."""
        raise NotImplementedError


def apply_step(step: Encoder | Decoder, rows: Tile) -> Any:
    """Encode or decode `rows`. A Dask array gives a lazy Dask array, and anything else a NumPy array."""
    if not is_instance(rows, "dask.array", "Array"):
        threads = 1
        if rows.shape[0] > MOST_SINGLE_THREAD_ROWS:
            _, threads = machine_limits()
        return apply_in_tiles(step, rows, threads=threads)

    is_dense = not is_sparse(rows._meta)
    has_split_rows = rows.npartitions > rows.numblocks[0]
    if isinstance(step, Encoder) and is_dense and has_split_rows:
        return encode_column_blocks(step, rows)
    return apply_to_row_blocks(step, rows)
