"""The estimator against scikit-learn's, in memory and within one process."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

from bench.timing import python

FITS = [
    (1000, 50, "f8", 10),
    (1000, 50, "f4", 10),
    (10_000, 100, "f8", 10),
    (100_000, 20, "f8", 5),
    (100_000, 200, "f4", 10),
    (1_000_000, 32, "f4", 10),
    (1_000_000, 128, "f8", 32),
    (60_000, 784, "f4", 50),
    (2000, 1000, "f8", 10),
    (5000, 5000, "f4", 20),
    (300, 20_000, "f8", 10),
    (400, 400, "f8", None),
]
BATCHES = [(100_000, 50, 200), (100_000, 128, 1000), (50_000, 784, 5000)]


def estimator(settings: argparse.Namespace) -> None:
    print(python("-m", "bench.estimator_suites"), end="", flush=True)


def race(title: str, *jobs: Callable[[], Any]) -> None:
    """streampca's, scikit-learn's, and any floor."""
    times: list[list[float]] = [[] for _ in jobs]
    while len(times[0]) < 8 or (len(times[0]) < 1000 and sum(map(sum, times)) < 1):
        for job, own in zip(jobs, times, strict=True):
            if own and own[-1] > 0.01:
                time.sleep(0.15)  # the other's BLAS threads spin for a while
            began = time.perf_counter()
            job()
            own.append(time.perf_counter() - began)
    first, *others = (statistics.median(each[1:]) for each in times)
    ratios = [*(f"{each / first:.2f}×" for each in others), ""][:2]
    print(f"| {title} | {1e3 * first:.3g} | {' | '.join(ratios)} |", flush=True)


def main() -> None:
    import numpy as np
    from sklearn.decomposition import PCA, IncrementalPCA

    import streampca

    def rows(n_samples: int, n_features: int, dtype: str = "f4") -> Any:
        random, rank = np.random.default_rng(0), min(n_samples, n_features, 1000)
        mixing = (
            np.linalg.qr(random.standard_normal((n_features, rank)))[0].T
            / np.sqrt(np.arange(1, rank + 1))[:, None]
        )
        return random.standard_normal((n_samples, rank), dtype) @ mixing.astype(dtype) + np.ones(1, dtype)

    def in_batches(pca: Any, data: Any, size: int) -> Any:
        for start in range(0, len(data), size):
            pca.partial_fit(data[start : start + size])
        return pca.components_

    print("| Case | Milliseconds | scikit-learn | Floor |\n|---|---|---|---|")
    for *shape, dtype, k in FITS:
        data = rows(*shape, dtype)
        race(
            f"fit {shape[0]} × {shape[1]} {dtype}, k = {k}",
            *(lambda kind=kind, k=k, data=data: kind(k).fit(data) for kind in (streampca.PCA, PCA)),
            *[lambda data=data: np.linalg.eigh(data.T @ data)] * (shape[0] > 10 * shape[1]),
            *[lambda data=data: np.linalg.svd(data)] * (k is None),
        )
    for *shape, size in BATCHES:
        data = rows(*shape)
        jobs = (
            lambda kind=kind, data=data, size=size: in_batches(kind(10), data, size)
            for kind in (streampca.PCA, IncrementalPCA)
        )
        race(f"partial_fit {shape[0]} × {shape[1]}, by {size}", *jobs)
    data = rows(100_000, 384)
    fitted = [kind(32).fit(data) for kind in (streampca.PCA, PCA)]
    for count in (1, 1000, len(data)):
        race(
            f"transform {count} × 384",
            *(lambda pca=pca, count=count: pca.transform(data[:count]) for pca in fitted),
            lambda count=count: data[:count] @ fitted[1].components_.T,
        )
        scores = fitted[0].transform(data[:count])
        race(
            f"inverse_transform {count} × 384",
            *(lambda pca=pca, scores=scores: pca.inverse_transform(scores) for pca in fitted),
            lambda scores=scores: scores @ fitted[1].components_,
        )


if __name__ == "__main__":
    main()
