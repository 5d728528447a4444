"""The whole job on the handwritten digits that scikit-learn ships."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from streampca.core.errors import writing
from streampca.core.files import AnyPath, Location, locate
from streampca.jobs.decode import decode
from streampca.jobs.docstrings import PROGRESS, other_parameters
from streampca.jobs.encode import encode
from streampca.jobs.fit import fit
from streampca.jobs.report import report
from streampca.passes.graph import Progress
from streampca.stores.arrays import read_array, write_array
from streampca.stores.groups import write_group
from streampca.stores.publishing import publish


@dataclass(frozen=True)
class Demo:
    """What `demo` found.

    Attributes
    ----------
    folder : path or None
        The folder that holds the stores and the report, or None if they were not kept.
    n_samples : int
        The number of images.
    n_features : int
        The number of pixels in each.
    n_components : int
        The number of components that reach 95% of the variance.
    explained_variance_ratio : float
        The share of the variance that they keep together.
    root_mean_squared_error : float
        The error of the decoded images.
    """

    folder: AnyPath | None
    n_samples: int
    n_features: int
    n_components: int
    explained_variance_ratio: float
    root_mean_squared_error: float


@other_parameters(PROGRESS)
def demo(
    output: Location | None = None, *, overwrite: bool = False, progress: Progress | None = None
) -> Demo:
    """Store scikit-learn's handwritten digits as Zarr, and then fit, encode and decode them.

    Parameters
    ----------
    output : path or URL, optional
        A folder in which to keep the stores and a report. By default nothing is kept.
    overwrite : bool, default False
        Replace the stores and the report of an earlier demo in that folder.

    Returns
    -------
    Demo
        The data's size, `n_components`, `explained_variance_ratio` and `root_mean_squared_error`.

    Examples
    --------
    >>> import streampca
    >>> result = streampca.demo()
    >>> result.n_samples, result.n_features
    (1797, 64)
    """
    from sklearn.datasets import load_digits

    bundle = load_digits()
    images = bundle.images.astype(np.float32)
    with ExitStack() as cleanup:
        with writing(tempfile.gettempdir()):
            folder = locate(output or cleanup.enter_context(tempfile.TemporaryDirectory()))
        digits = folder / "digits.zarr"
        model_path = folder / "model.zarr"
        codes = folder / "codes.zarr"
        restored = folder / "restored.zarr"

        with publish(digits, overwrite) as draft:
            write_array(draft.store / "images", images, ("sample", "y", "x"))
            write_group(draft.store, "example", array="images")

        model = fit(digits, 0.95, model_path, overwrite=overwrite, progress=progress)
        encode(model_path, digits, codes, overwrite=overwrite, progress=progress)
        decode(codes, restored, overwrite=overwrite, progress=progress)
        if output:
            report(
                model,
                digits,
                folder / "report.html",
                labels=bundle.target,
                overwrite=overwrite,
                progress=progress,
            )
        error = read_array(restored, "images") - images

    return Demo(
        folder=folder if output else None,
        n_samples=model.n_samples,
        n_features=model.n_features,
        n_components=model.n_components,
        explained_variance_ratio=float(model.explained_variance_ratio.sum()),
        root_mean_squared_error=float(np.sqrt(np.mean(error**2, dtype=np.float64))),
    )
