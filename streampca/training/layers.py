"""Training an autoencoder's layers with PyTorch, on batches of normalised rows."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, pairwise
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.errors import AccuracyError, import_extra
from streampca.core.tiles import Array
from streampca.models.projection import Layers

if TYPE_CHECKING:
    from torch import Tensor

BATCH_ROWS = 128
LEARNING_RATE = 4e-3
# The held-out rows are measured after each round: an epoch, within these numbers of batches.
ROUND_BATCHES = (200, 2000)
MOST_ROUNDS = 300
# After PATIENCE rounds that gain less than the share LEAST_GAIN, the rate is multiplied by SLOWING.
PATIENCE = 5
LEAST_GAIN = 2e-3
SLOWING = 0.3
MOST_SLOWINGS = 3  # training ends at the one after these


@dataclass(frozen=True)
class Trained:
    """The layers at some point of training, and how they did there."""

    layers: Layers
    held_out_errors: Array  # the mean squared error of each feature
    epochs: float


def import_torch() -> ModuleType:
    """Return PyTorch, or raise an error that names the extra to install."""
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
    """Train layers of these widths, and return them as they were when they did best on `held_out`.

    `batches` never ends, and an epoch is `n_rows` of its rows. `report` gets the batches done and planned.
    """
    torch = import_torch()
    network = _Network(widths, random)
    plateau = _Plateau()
    epoch_batches = math.ceil(n_rows / BATCH_ROWS)
    round_batches = int(np.clip(epoch_batches, *ROUND_BATCHES))
    total = math.ceil(min(MOST_ROUNDS * round_batches, most_epochs * epoch_batches))

    best: Trained | None = None
    done = 0
    with _torch_threads(threads), torch.enable_grad():
        while done < total and plateau.count <= MOST_SLOWINGS:
            report(done, total)
            n_batches = min(round_batches, total - done)
            for batch in islice(batches, n_batches):
                network.learn(batch)
            done += n_batches

            errors = network.mean_squared_errors(held_out)
            least_error = best.held_out_errors.sum() if best else math.inf
            if errors.sum() < least_error:
                best = Trained(network.to_numpy(), errors, epochs=done / epoch_batches)
            if plateau.is_reached(errors.sum()):
                network.slow_down()
    report(total, total)

    if best is None:
        raise AccuracyError("Training diverged. Remove extreme outliers, or pass --standardize.")
    return best


class _Network:
    """The layers in training and their optimiser. A ReLU follows each layer but the code and the output."""

    def __init__(self, widths: list[int], random: np.random.Generator) -> None:
        self._torch = import_torch()
        self._layers: list[tuple[Tensor, Tensor]] = []
        parameters = []
        for n_inputs, n_outputs in pairwise(widths):
            weights = self._random_parameter((n_inputs, n_outputs), n_inputs, random)
            biases = self._random_parameter((n_outputs,), n_inputs, random)
            self._layers.append((weights, biases))
            parameters += [weights, biases]
        self._optimiser = self._torch.optim.Adam(parameters, LEARNING_RATE, fused=True)

    def learn(self, rows: Array) -> None:
        """Take one step of the optimiser on a batch."""
        batch = self._torch.from_numpy(rows)
        self._optimiser.zero_grad()
        self._torch.nn.functional.mse_loss(self._reconstruct(batch), batch).backward()
        self._optimiser.step()

    def slow_down(self) -> None:
        """Lower the learning rate."""
        self._optimiser.param_groups[0]["lr"] *= SLOWING

    def mean_squared_errors(self, rows: Array) -> Array:
        """Return each feature's mean squared error on `rows`."""
        squares = np.zeros(rows.shape[1])
        with self._torch.no_grad():
            for batch in self._torch.from_numpy(rows).split(BATCH_ROWS):
                squares += (self._reconstruct(batch) - batch).square().sum(0).double().numpy()
        return squares / len(rows)

    def to_numpy(self) -> Layers:
        """Return a copy of the weights and biases in float64."""
        return tuple(
            (weights.detach().double().numpy(), biases.detach().double().numpy())
            for weights, biases in self._layers
        )

    def _reconstruct(self, values: "Tensor") -> "Tensor":
        n_layers = len(self._layers)
        for depth, (weights, biases) in enumerate(self._layers, 1):
            values = self._torch.addmm(biases, values, weights)
            is_code = 2 * depth == n_layers
            if not is_code and depth < n_layers:
                values = values.relu()
        return values

    def _random_parameter(
        self, shape: tuple[int, ...], n_inputs: int, random: np.random.Generator
    ) -> "Tensor":
        values = random.uniform(-1, 1, shape).astype(np.float32) / math.sqrt(n_inputs)
        return self._torch.tensor(values, requires_grad=True)


@dataclass
class _Plateau:
    """A watch on the held-out error, for runs of rounds in which it hardly falls."""

    count: int = 0  # the plateaus so far
    idle_rounds: int = 0
    error_to_beat: float = math.inf

    def is_reached(self, error: float) -> bool:
        """Note a round's error, and tell whether that round completes a plateau."""
        if error < (1 - LEAST_GAIN) * self.error_to_beat:
            self.error_to_beat = error
            self.idle_rounds = 0
        else:
            self.idle_rounds += 1

        if self.idle_rounds < PATIENCE:
            return False
        self.idle_rounds = 0
        self.count += 1
        return True


@contextmanager
def _torch_threads(threads: int) -> Iterator[None]:
    """Let PyTorch use so many threads for a while."""
    torch = import_torch()
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
