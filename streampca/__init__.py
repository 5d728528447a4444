"""PCA on data larger than memory.

The functions stream Zarr, NetCDF, HDF5, Parquet, CSV, NumPy and AnnData files, or arrays in Python, within a
bound on memory. Start with `fit`:

>>> import numpy as np
>>> import streampca
>>> np.save("data.npy", np.random.default_rng(0).normal(size=(100, 5)))
>>> model = streampca.fit("data.npy", 2, "model.zarr")
>>> streampca.encode(model, "data.npy", "codes.zarr").shape
(100, 2)
>>> streampca.decode("codes.zarr", "restored.zarr").shape
(100, 5)

Fit a model
    fit             Find the principal components, as a `Model`.
    plan            Tell how a fit would run, and what it would need.
    load            Read a stored model.
    PCA             Do the same through a scikit-learn estimator.
    autoencoder     Train a nonlinear `Autoencoder`, to compare with.

Apply it
    encode          Store the scores of some data. For an array in memory, use `Model.transform`.
    decode          Store the data that scores stand for.
    evaluate        Measure the reconstruction error.
    report          Write an HTML page of figures. The module `plots` draws them one by one.

Split a fit over tasks, or keep it up to date
    summarize       Reduce some rows to a small `Summary`.
    merge           Fit a model on summaries.
    update          Take unseen rows into a state, as a new version of its model.
    rollback        Go back to an earlier version.
    prune           Remove old versions.

Compress within a bound on the error
    compress        Write an archive.
    decompress      Restore it as a plain array.
    open            Read an archive or codes as a Dask array.

Inspect a store
    info            Return its facts.
    verify          Check that it is whole.

`demo` runs a whole job on handwritten digits. Every expected error is a `StreamPCAError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streampca.core.version import __version__ as __version__

if TYPE_CHECKING:
    from streampca import plots as plots
    from streampca.core.errors import AccuracyError as AccuracyError
    from streampca.core.errors import BudgetError as BudgetError
    from streampca.core.errors import BusyError as BusyError
    from streampca.core.errors import CheckError as CheckError
    from streampca.core.errors import InputError as InputError
    from streampca.core.errors import StreamPCAError as StreamPCAError
    from streampca.core.errors import WriteError as WriteError
    from streampca.estimator import PCA as PCA
    from streampca.estimator import IncrementalPCA as IncrementalPCA
    from streampca.jobs.autoencoder import autoencoder as autoencoder
    from streampca.jobs.compress import compress as compress
    from streampca.jobs.decode import decode as decode
    from streampca.jobs.decompress import decompress as decompress
    from streampca.jobs.demo import demo as demo
    from streampca.jobs.encode import encode as encode
    from streampca.jobs.evaluate import evaluate as evaluate
    from streampca.jobs.fit import fit as fit
    from streampca.jobs.info import info as info
    from streampca.jobs.merge import merge as merge
    from streampca.jobs.open import open as open
    from streampca.jobs.plan import plan as plan
    from streampca.jobs.prune import prune as prune
    from streampca.jobs.report import report as report
    from streampca.jobs.rollback import rollback as rollback
    from streampca.jobs.summarize import summarize as summarize
    from streampca.jobs.update import update as update
    from streampca.jobs.verify import verify as verify
    from streampca.models.autoencoder import Autoencoder as Autoencoder
    from streampca.models.loading import load as load
    from streampca.models.pca import Model as Model
    from streampca.models.summary import Summary as Summary

# Names load on first use, so that `streampca --help` imports no numerical library.
_MODULES = {
    "AccuracyError": "core.errors",
    "Autoencoder": "models.autoencoder",
    "BudgetError": "core.errors",
    "BusyError": "core.errors",
    "CheckError": "core.errors",
    "IncrementalPCA": "estimator",
    "InputError": "core.errors",
    "Model": "models.pca",
    "PCA": "estimator",
    "StreamPCAError": "core.errors",
    "Summary": "models.summary",
    "WriteError": "core.errors",
    "autoencoder": "jobs.autoencoder",
    "compress": "jobs.compress",
    "decompress": "jobs.decompress",
    "decode": "jobs.decode",
    "demo": "jobs.demo",
    "encode": "jobs.encode",
    "evaluate": "jobs.evaluate",
    "fit": "jobs.fit",
    "info": "jobs.info",
    "load": "models.loading",
    "merge": "jobs.merge",
    "open": "jobs.open",
    "plan": "jobs.plan",
    "prune": "jobs.prune",
    "rollback": "jobs.rollback",
    "report": "jobs.report",
    "summarize": "jobs.summarize",
    "update": "jobs.update",
    "verify": "jobs.verify",
}
__all__ = [name for name in _MODULES if name != "open"]  # `import *` must not replace the built-in


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("streampca.plots")
    if name not in _MODULES:
        raise AttributeError(f"module 'streampca' has no attribute {name!r}")
    return getattr(import_module(f"streampca.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULES)
