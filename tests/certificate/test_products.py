"""Products that follow from earlier ones, against the plain matrix."""

import numpy as np
import pytest

from kernelopt.certificate.products import Product
from kernelopt.gram.blocks import StoredGram
from kernelopt.resources import Resources


@pytest.mark.parametrize("leeway", [0.0, 1e-12, 1e-8])
def test_a_path_of_products_stays_within_its_stated_error(leeway):
    random = np.random.default_rng(0)
    factor = random.normal(size=(300, 5))
    K, columns = factor @ factor.T, []
    gram = StoredGram(K, Resources())
    times, gram.times = gram.times, lambda a: columns.append(np.count_nonzero(a)) or times(a)
    product, signs = Product.zero(300), random.choice([-1.0, 1.0], 300)
    for C in np.logspace(-2, 2, 9):
        coef = C * signs * np.r_[random.random(20), np.ones(280)]
        product = product.at(coef, gram, leeway)
        exact = K.astype(np.longdouble) @ coef
        assert (np.abs(product.fitted - exact) <= product.error + 10 * gram.rounding(coef)).all()
        assert product.error <= leeway
    assert (sum(columns) < 3 * 300) == (leeway == 1e-8)
