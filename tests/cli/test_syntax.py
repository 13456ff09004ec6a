import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelopt import KerneloptError, kernels, losses, penalties
from kernelopt.cli.syntax import catalogue, parse_part, usage

POSITIVE = st.floats(1e-30, 1e30)


@pytest.mark.parametrize(
    ("family", "text", "part"),
    [
        ("kernel", "Gaussian: Sigma = 2", kernels.Gaussian(0.125)),
        ("kernel", "laplace:gamma=1e+2,metric=l1", kernels.Laplace(100, metric="l1")),
        ("kernel", "words:case-sensitive=true", kernels.Words(case_sensitive=True)),
        ("kernel", "normalized:kernel=(spectrum:k=3)", kernels.Normalized(kernels.Spectrum(3))),
        (
            "kernel",
            "columns:kernel=linear,columns=(0,2)",
            kernels.Columns(kernels.Linear(), [0, 2]),
        ),
        ("loss", "epsilon_insensitive", losses.EpsilonInsensitive()),
        ("loss", "SquaredHinge", losses.SquaredHinge()),
        ("penalty", "norm + 0.5*power:p=3", penalties.Norm() + 0.5 * penalties.Power(3)),
    ],
)
def test_examples(family, text, part):
    assert parse_part(family, text) == part


@given(st.integers(0, 9), POSITIVE, st.floats(-1e30, 1e30), POSITIVE, st.sampled_from(["", " "]))
def test_numbers_arrive_exactly(degree, gamma, coef0, weight, space):
    text = f"{weight}*polynomial:coef0={coef0:+},{space}degree={degree},gamma={gamma}{space}+linear"
    expected = weight * kernels.Polynomial(degree, gamma, coef0) + kernels.Linear()
    assert parse_part("kernel", text) == expected


@settings(max_examples=500)
@given(
    st.sampled_from(["kernel", "loss", "penalty"]),
    st.lists(
        st.sampled_from(
            [*":=,+*()- ", "gaussian:", "gamma=", "linear", "exp:kernel=", "hinge", "l1", "norm",
             "2", "nan", "none", "1e999", "9" * 400, "columns:kernel=linear,columns=",
             "huber:delta="]
        ),
        max_size=7,
    ),
)  # fmt: skip
def test_any_text_gives_a_part_or_our_own_error(family, pieces):
    kind = {"kernel": kernels.Kernel, "loss": losses.Loss, "penalty": penalties.Penalty}[family]
    with contextlib.suppress(KerneloptError):
        assert isinstance(parse_part(family, "".join(pieces)), kind)


@pytest.mark.parametrize("family", ["kernel", "loss", "penalty"])
def test_what_the_help_lists_can_be_typed(family):
    complete = [kind for kind in catalogue(family).values() if usage(kind).islower()]
    assert len(complete) >= 4
    for kind in complete:
        assert parse_part(family, usage(kind)) == kind()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gausian", "Is it gaussian"),
        ("gaussian:0.1", "not key=value"),
        ("gaussian:gamma=0,1", "decimal points"),
        ("gaussian:gamma=1,gamma=2", "twice"),
        ("gaussian:width=1", "no parameter 'width'"),
        ("gaussian:gamma=-1", "above 0"),
        ("polynomial", "needs degree"),
        ("-1*linear", "above 0"),
    ],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(KerneloptError, match=message):
        parse_part("kernel", text)


@pytest.mark.parametrize("name", ["hints", "profile:shape=exp,pairing=dot", "learned:p=2"])
def test_what_a_command_cannot_fit_is_not_offered(name):
    with pytest.raises(KerneloptError, match="there is no kernel"):
        parse_part("kernel", name)
