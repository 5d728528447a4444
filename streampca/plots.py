"""The report's figures, as functions that give a matplotlib Figure."""

from streampca.reporting.figures import components, components_for, scores, spectrum
from streampca.reporting.reconstructions import reconstructions

__all__ = ["components", "components_for", "reconstructions", "scores", "spectrum"]
