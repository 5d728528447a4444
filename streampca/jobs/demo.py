"""The whole job on the handwritten digits that scikit-learn ships."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from streampca.core.errors import writing
from streampca.core.files import AnyPath, Location, locate
from streampca.jobs.decode import decode
from streampca.jobs.encode import encode
from streampca.jobs.fit import fit
from streampca.jobs.report import report
from streampca.passes.graph import Progress
from streampca.stores.arrays import read_array, write_array
from streampca.stores.groups import write_group
from streampca.stores.publishing import publish


@dataclass(frozen=True)
class Demo:
    folder: AnyPath | None
    n_samples: int
    n_features: int
    n_components: int
    explained_variance_ratio: float
    root_mean_squared_error: float  # of the decoded store


def demo(
    output: Location | None = None, *, overwrite: bool = False, progress: Progress | None = None
) -> Demo:
    """Store the digits as Zarr, then fit, encode and decode them. `output` keeps those and a report."""
    from sklearn.datasets import load_digits

    images = (bundle := load_digits()).images.astype(np.float32)
    with ExitStack() as cleanup:
        with writing(tempfile.gettempdir()):
            folder = locate(output or cleanup.enter_context(tempfile.TemporaryDirectory()))
        names = ("digits", "model", "codes", "restored")
        digits, stored, codes, restored = (folder / f"{name}.zarr" for name in names)
        with publish(digits, overwrite) as draft:
            write_array(draft.store / "images", images, ("sample", "y", "x"))
            write_group(draft.store, "example", array="images")
        model = fit(digits, 0.95, stored, overwrite=overwrite, progress=progress)
        encode(stored, digits, codes, overwrite=overwrite, progress=progress)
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
        folder if output else None,
        model.n_samples,
        model.n_features,
        model.n_components,
        float(model.explained_variance_ratio.sum()),
        float(np.sqrt(np.mean(error**2, dtype=np.float64))),
    )
