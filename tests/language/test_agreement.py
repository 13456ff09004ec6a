"""Every backend agrees with hand-written cvxpy on random problems; `comparison` says in what."""

import dataclasses

import numpy as np
import pytest
from language.comparison import BACKENDS, Reference, attempt, faults
from language.problems import Case, GroupedCase

#: Cases of seed 0 among which each of the `FEATURES` occurs.
SAMPLE = [12, 15, 24, 26, 29, 63, 67, 76, 86, 91, 92]
FEATURES = [
    "Gaussian", "Linear", "Polynomial", "Laplace", "Matern", "strings", "Nystroem", "h: ", " no b",
    " norm", "power", "ball", "cvxpy", "numpy", "f-f", "f'", "f''", "shift", "weights", "Z@c",
    "CVaR", ">=", "<=", "==", "pinched", "mean", "infeasible", "unbounded",
]  # fmt: skip


def pytest_generate_tests(metafunc):
    if "number" in metafunc.fixturenames:
        metafunc.parametrize("number", range(150) if metafunc.config.option.full_grid else SAMPLE)


def test_backends_agree_with_cvxpy(number):
    reference = Reference(case := Case(0, number))
    assert reference.status == case.status
    solutions = {name: found for name in BACKENDS if (found := attempt(case, name))}
    assert {"auto", "newton"} <= solutions.keys()
    assert [(n, fault) for n, each in solutions.items() for fault in faults(reference, each)] == []


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_groups_and_bounds_on_risks_agree_with_cvxpy(full_grid):
    """In the first, several balls that hold one function are active at once."""
    for seed, number in [(0, 77), *((1, each) for each in range(100 * full_grid))]:
        reference = Reference(case := GroupedCase(seed, number))
        assert [*faults(reference, attempt(case, "auto"))] == [], (seed, number)


def test_the_sample_has_every_feature():
    described = " ".join(str(Case(0, number)) for number in SAMPLE)
    assert [feature for feature in FEATURES if feature not in described] == []


def test_a_wrong_model_and_wrong_multipliers_are_noticed():
    reference = Reference(case := Case(0, 15))
    assert reference.is_unique
    solution = attempt(case, "auto")
    values = solution._values

    def noticed(**changes):
        wrong = dataclasses.replace(solution, _values=dataclasses.replace(values, **changes))
        return " ".join(faults(reference, wrong))

    doubled = noticed(multipliers={name: 2 * np.array(u) for name, u in values.multipliers.items()})
    assert "bound the optimum" in doubled
    assert "the multipliers are" in doubled
    moved = [
        {"f": dataclasses.replace(solution["f"], intercept=solution["f"].intercept + step)}
        for step in (-1e-4, 1e-4)
    ]
    assert "violated" in noticed(functions=moved[0]) + noticed(functions=moved[1])
