"""An output's error against float64 arithmetic with the reference model: errors KIND FOLDER OUTPUT."""

import sys
from pathlib import Path

import numpy as np
import zarr

ROWS = 2000


def output_error(kind: str, folder: Path, output: Path) -> float:
    """The RMS error of the last rows, relative to their RMS spread."""
    reference = np.load(folder / "reference.npz")
    components, mean = reference["components"], reference["mean"]
    scores = (np.load(folder / "data.npy", mmap_mode="r")[-ROWS:] - mean) @ components.T
    node = zarr.open(output, mode="r")
    if isinstance(node, zarr.Group):
        node = node["scores"] if kind == "encode" else next(node.array_values())
    found = node[-ROWS:]
    if kind == "encode":
        expected = scores * np.sign(np.sum(scores * found, axis=0))
    else:
        expected, found = scores @ components, found - mean
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


if __name__ == "__main__":
    print(output_error(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
