"""The Cholesky factors behind Newton's steps, by each route."""

import numpy as np
import pytest

from kernelopt.backends.saddle import cholesky_inverse


@pytest.mark.parametrize("size", [20, 500])
@pytest.mark.parametrize("ridge", [1.0, 0.0])
def test_it_solves_definite_and_singular_systems(size, ridge):
    random = np.random.default_rng(0)
    factor = random.normal(size=(size, 10))
    matrix = factor @ factor.T + ridge * np.eye(size)
    right = matrix @ random.normal(size=size)
    np.testing.assert_allclose(matrix @ cholesky_inverse(matrix.copy())(right), right, atol=1e-7)
