"""Solving an update's model, and making it comparable with the version before."""

from dataclasses import dataclass, replace
from typing import Any

from streampca.core.errors import CheckError, InputError
from streampca.core.files import Location
from streampca.core.resources import Resources
from streampca.dataset.digits import check_digits
from streampca.dataset.source import Source
from streampca.dataset.stacking import stack
from streampca.dataset.stored_array import StoredArray
from streampca.models.pca import Model
from streampca.models.summary import Summary, check_compatible
from streampca.readers.options import ReadOptions
from streampca.scheduled.drift import Drift, align_with, keep_signs, missed_variance, subspace_angle
from streampca.scheduled.gate import Gate, Limits
from streampca.scheduled.joining import fold
from streampca.scheduled.versions import Settings, Version, describe_settings
from streampca.solvers.options import FitOptions
from streampca.solvers.summarizing import check_width, solve_summary, weigh
from streampca.steps.sample_weights import with_sample_weights


@dataclass(frozen=True)
class Modelling:
    """The options with which one update makes its model."""

    fit_options: FitOptions
    weights: Any  # of the features, as the user gave them
    sample_weights: str | None
    align: bool
    limits: Limits | None
    resources: Resources

    def settings(self, summary: Summary) -> Settings:
        """Return the options as a version of this summary records them."""
        return describe_settings(self._weighed(summary), self.align, self.sample_weights)

    def solve(self, summary: Summary | None) -> Model:
        """Return the model of a summary's rows."""
        if summary is None:
            raise InputError("The inputs have 0 rows to fit on, but a variance needs 2 or more.")
        return solve_summary(summary, self._weighed(summary), self.resources)

    def open_gate(self, last: Version | None, old: Summary | None) -> Gate | None:
        """Return the gate, or None without limits or without a model to judge by."""
        if not (self.limits and last and old):
            return None
        return Gate(self.limits, last.model, old, lambda rows: self.solve(fold(old, rows)))

    def follow(
        self, previous: Model, model: Model, new_rows: Summary | None, is_judged: bool
    ) -> tuple[Model, Drift]:
        """Return `model` in a form that is comparable with the previous one, and how far it has drifted."""
        new_factor = new_rows.factor if new_rows else None
        drift = Drift(subspace_angle(previous, model), missed_variance(previous, new_factor))
        breach = self.limits.angle_breach(drift.angle) if self.limits and is_judged else None
        if breach:
            raise CheckError(
                f"With all changes together {breach}. Nothing was published. "
                "Check the inputs, or raise the limit.",
                drift_angle=drift.angle,
            )

        if self.align:
            return align_with(previous, model), drift
        return keep_signs(previous, model), drift

    def stack(
        self, state: Location, old: Summary | None, read_options: ReadOptions, arrays: list[StoredArray]
    ) -> Source:
        """Stack `arrays`, and check that they go with the rows that the state holds."""
        stacked = stack(arrays, read_options.axis, read_options.usual_columns, may_repeat=True)
        check_digits(stacked)
        source, _ = with_sample_weights(stacked, self.sample_weights)
        check_width(source.layout.n_features, self.resources)
        if old:
            new = replace(old, layout=source.layout, annotations=source.annotations)
            check_compatible(source.label, new, f"the state {state}", old)
        return source

    def _weighed(self, summary: Summary) -> FitOptions:
        """Return the fit's options, with the user's weights matched to the summary's features."""
        return weigh(self.fit_options, self.weights, summary)
