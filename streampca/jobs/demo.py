"""The whole job on the handwritten digits that scikit-learn ships."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streampca.errors import writing
from streampca.jobs.decode import decode
from streampca.jobs.encode import encode
from streampca.jobs.fit import fit
from streampca.passes.graph import Progress
from streampca.readers import local_path
from streampca.stores.arrays import write_array
from streampca.stores.commit import publish
from streampca.stores.groups import write_group


@dataclass(frozen=True)
class Demo:
    folder: Path | None
    n_samples: int
    n_features: int
    n_components: int
    explained_variance_ratio: float
    root_mean_squared_error: float  # of the decoded store, as zarr reads it


def demo(
    output: str | os.PathLike[str] | None = None, *, overwrite: bool = False, progress: Progress | None = None
) -> Demo:
    """Store the digits as Zarr, then fit, encode and decode them. The stores are kept only in `output`."""
    import zarr
    from sklearn.datasets import load_digits

    images = load_digits().images.astype(np.float32)
    with ExitStack() as cleanup:
        with writing(tempfile.gettempdir()):
            folder = local_path(output or cleanup.enter_context(tempfile.TemporaryDirectory()))
        digits, codes, restored = (folder / f"{name}.zarr" for name in ("digits", "codes", "restored"))
        with publish(digits, overwrite) as draft:
            write_array(draft.store / "images", images, ("sample", "y", "x"))
            write_group(draft.store, "example", array="images")
        model = fit(digits, 0.95, folder / "model.zarr", overwrite=overwrite, progress=progress)
        encode(folder / "model.zarr", digits, codes, overwrite=overwrite, progress=progress)
        decode(codes, restored, overwrite=overwrite, progress=progress)
        error = np.asarray(zarr.open_array(restored / "images", mode="r")) - images
    return Demo(
        folder if output else None,
        model.n_samples,
        model.n_features,
        model.n_components,
        float(model.explained_variance_ratio.sum()),
        float(np.sqrt(np.mean(error**2, dtype=np.float64))),
    )
