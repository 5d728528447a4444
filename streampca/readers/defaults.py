"""Reading new inputs as the data behind a model, a state or an archive were read."""

from dataclasses import replace
from typing import Protocol

from streampca.dataset.coordinates import Annotations
from streampca.dataset.layout import Layout
from streampca.readers.fill_values import remembered_fill_values
from streampca.readers.options import ReadOptions


class Precedent(Protocol):
    """A model, a state or an archive, which remembers the data that it was made from."""

    @property
    def layout(self) -> Layout: ...

    @property
    def feature_names(self) -> tuple[str, ...] | None: ...

    @property
    def annotations(self) -> Annotations: ...


def with_defaults_from(precedent: Precedent, read_options: ReadOptions) -> ReadOptions:
    """Return `read_options` with the defaults replaced by what `precedent` was made from."""
    layout = precedent.layout
    annotations = precedent.annotations
    return replace(
        read_options,
        usual_axis=layout.sample_axis,
        usual_dimension=layout.dimensions[layout.sample_axis] if layout.dimensions else None,
        usual_var=layout.name,
        usual_columns=precedent.feature_names,
        usual_id=annotations.id_column,
        usual_width=layout.n_features,
        fill_value=read_options.fill_value or remembered_fill_values(annotations.attributes),
    )
