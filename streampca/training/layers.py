"""Training an autoencoder's layers with PyTorch, on batches of normalised rows."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np

from streampca.core.errors import AccuracyError, import_extra
from streampca.core.tiles import Array
from streampca.models.projection import Layers

BATCH_ROWS = 128
LEARNING_RATE = 4e-3
# The held-out rows are measured after each round: an epoch, within these numbers of batches.
ROUND_BATCHES = (200, 2000)
MOST_ROUNDS = 300
# After so many rounds that gain less than this share, the rate falls. Training ends after some falls.
PATIENCE, LEAST_GAIN, SLOWING, MOST_SLOWINGS = 5, 2e-3, 0.3, 3


@dataclass(frozen=True)
class Trained:
    layers: Layers
    held_out_errors: Array  # for each feature, the mean square
    epochs: float


def import_torch() -> Any:
    return import_extra("torch", "autoencoder", "Autoencoders")


def train(
    widths: list[int],
    batches: Iterator[Array],
    held_out: Array,
    n_rows: int,
    most_epochs: float,
    random: np.random.Generator,
    threads: int,
    report: Callable[[int, int], None],
) -> Trained:
    """It keeps the layers that did best on `held_out`. `batches` never ends."""
    torch, epoch = import_torch(), math.ceil(n_rows / BATCH_ROWS)
    layers = [
        [
            torch.tensor(
                random.uniform(-1, 1, shape).astype(np.float32) / math.sqrt(inputs), requires_grad=True
            )
            for shape in ((inputs, outputs), outputs)
        ]
        for inputs, outputs in pairwise(widths)
    ]
    optimiser = torch.optim.Adam([each for layer in layers for each in layer], LEARNING_RATE, fused=True)

    def restore(values: Any) -> Any:
        for at, (weights, biases) in enumerate(layers, 1):
            values = torch.addmm(biases, values, weights)
            values = values if 2 * at in (len(layers), 2 * len(layers)) else values.relu()
        return values

    def measure() -> Any:
        with torch.no_grad():
            pieces = torch.from_numpy(held_out).split(BATCH_ROWS)
            return sum((restore(each) - each).square().sum(0).double().numpy() for each in pieces) / len(
                held_out
            )

    step = int(np.clip(epoch, *ROUND_BATCHES))
    total = math.ceil(min(MOST_ROUNDS * step, most_epochs * epoch))
    best, mark, idle, slowings, done = None, math.inf, 0, 0, 0
    with _torch_threads(torch, threads), torch.enable_grad():
        while done < total and slowings <= MOST_SLOWINGS:
            report(done, total)
            for batch in map(torch.from_numpy, islice(batches, min(step, total - done))):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(restore(batch), batch).backward()
                optimiser.step()
            done, errors = min(total, done + step), measure()
            if errors.sum() < (best.held_out_errors.sum() if best else math.inf):
                found = tuple(
                    (weights.detach().double().numpy(), biases.detach().double().numpy())
                    for weights, biases in layers
                )
                best = Trained(found, errors, done / epoch)
            idle, mark = (0, errors.sum()) if errors.sum() < (1 - LEAST_GAIN) * mark else (idle + 1, mark)
            if idle == PATIENCE:
                idle, slowings = 0, slowings + 1
                optimiser.param_groups[0]["lr"] *= SLOWING
    report(total, total)
    if best is None:
        raise AccuracyError("Training diverged. Remove extreme outliers, or pass --standardize.")
    return best


@contextmanager
def _torch_threads(torch: Any, threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
