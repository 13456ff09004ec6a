import cvxpy as cp
import numpy as np
import pytest
from cases import CUSTOM, LOSSES, PENALTIES, WHOLE_MODELS, cubic

from kernelopt import KerneloptError, losses, penalties
from kernelopt.testing import check_loss, check_penalty


@pytest.mark.parametrize(
    "loss", [*LOSSES, *WHOLE_MODELS, losses.Hinge() + 2 * losses.Logistic()], ids=str
)
def test_every_built_in_loss_passes(loss):
    report = check_loss(loss, max_examples=25)
    uncalibrated = isinstance(loss, losses.HardMargin | losses.NuHinge)
    assert report.calibrated == (not uncalibrated if loss.task == "classification" else None)
    if loss in LOSSES[:-1]:
        assert report.checked == ("convexity", "Fenchel-Young", "cvxpy form", "fast form")


@pytest.mark.parametrize("penalty", [*PENALTIES, penalties.from_cvxpy(cubic)], ids=str)
def test_every_built_in_penalty_passes(penalty):
    assert "Fenchel-Young" in check_penalty(penalty, max_examples=25)


def test_a_kink_at_zero_is_not_calibrated_and_targets_can_be_chosen():
    two_kinks = losses.from_cvxpy(CUSTOM["two kinks"][0], task="classification")
    assert check_loss(two_kinks, max_examples=10).calibrated is False
    censored = losses.from_cvxpy(CUSTOM["censored"][0])
    assert "cvxpy form" in check_loss(censored, targets=[(0, 1), (-2, 3)], max_examples=10).checked


class Square(losses.Loss):
    def value(self, p, y):
        return (p - y) ** 2


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"conjugate": lambda self, s, y: s * y + s**2 / 2}, r"y = 0.0: the conjugate at \S+ is"),
        ({"conjugate": lambda self, s, y: s * y + s**2 / 8}, r"y = 0.0: .*conjugate"),
        ({"conjugate": lambda self, s, y: -s * y + s**2 / 4}, "conjugate"),
        (
            {
                "conjugate": lambda self, s, y: s * y + s**2 / 4,
                "conjugate_domain": lambda self, y: (-1, 1),
            },
            "domain",
        ),
        ({"expression": lambda self, p, y: cp.square(p - y) / 2}, "`expression` gives"),
        ({"value": lambda self, p, y: np.minimum(np.abs(p - y), 1)}, "not convex"),
    ],
)
def test_a_planted_fault_in_a_loss_is_found(methods, message):
    with pytest.raises(AssertionError, match=message) as caught:
        check_loss(type("Planted", (Square,), methods)())
    assert isinstance(caught.value, KerneloptError)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"value": lambda self, r: r**2, "conjugate": lambda self, z: z**2 / 2}, "conjugate"),
        ({"value": lambda self, r: np.sqrt(r)}, "not convex"),
        ({"value": lambda self, r: (r - 1) ** 2}, "decreasing"),
    ],
)
def test_a_planted_fault_in_a_penalty_is_found(methods, message):
    with pytest.raises(AssertionError, match=message):
        check_penalty(type("Planted", (penalties.RadialPenalty,), methods)())
