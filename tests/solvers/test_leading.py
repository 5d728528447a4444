"""Leading eigenpairs of a matrix in memory, against LAPACK's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca.solvers import leading

SIDE, COUNT = 700, 24
RANKS = np.arange(1.0, SIDE + 1)
SPECTRA = {
    "1/j": 1 / RANKS,
    "steep": 0.6**RANKS,
    "flat": np.linspace(2, 1, SIDE),
    "low rank": (RANKS < 6) / RANKS,
    "more copies than a block holds": np.where(RANKS <= 22, 1, 0.5 / RANKS),
    "tie at the end": np.where(np.abs(RANKS - COUNT) < 3, 1 / COUNT, 1 / RANKS),
    "huge": 1e300 / RANKS,
    "tiny": 1e-290 / RANKS,
}


def with_spectrum(values):
    basis = np.linalg.qr(np.random.default_rng(1).standard_normal((SIDE, SIDE)))[0]
    matrix = (basis * values) @ basis.T
    return (matrix + matrix.T) / 2, basis.T


@pytest.mark.parametrize("name", SPECTRA)
def test_they_are_those_of_the_matrix(name):
    matrix, largest = with_spectrum(SPECTRA[name])[0], SPECTRA[name][0]
    values, vectors = leading.leading_eigenpairs(matrix.copy(), COUNT)
    assert_allclose(values / largest, SPECTRA[name][:COUNT] / largest, rtol=0, atol=1e-14)
    assert_allclose(vectors @ vectors.T, np.eye(COUNT), atol=1e-13)
    assert_allclose(vectors @ matrix / largest, values[:, None] * vectors / largest, rtol=0, atol=1e-13)


def test_a_usual_spectrum_takes_no_full_decomposition(monkeypatch):
    sides, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: sides.append(len(matrix)) or eigh(matrix))
    leading.leading_eigenpairs(with_spectrum(SPECTRA["1/j"])[0], COUNT)
    assert max(sides) < SIDE / 2


def test_a_missed_pair_is_noticed():
    matrix, vectors = with_spectrum(values := SPECTRA["1/j"])
    assert leading._has_no_larger(matrix, values[:COUNT], vectors[:COUNT])
    others = np.delete(np.arange(COUNT + 1), COUNT - 1)
    assert not leading._has_no_larger(matrix, values[others], vectors[others])
