"""The manual's recipe for prediction intervals."""

import numpy as np
from test_docs import ROOT, run_page


def test_the_intervals_cover_their_share_and_follow_the_noise():
    page = run_page(ROOT / "docs" / "uncertainty.md")
    x, y = page["inputs"][page["test"], 0], page["targets"][page["test"]]
    low, high = page["low"], page["high"]
    assert 0.87 < np.mean((low <= y) & (y <= high)) < 0.94
    assert np.mean((high - low)[x > 3]) > 2 * np.mean((high - low)[x < 1])
