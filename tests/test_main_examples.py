import runpy

import pytest

PUBLISHED = {
    "linear": "objective 0.5886276 .* confusion [[574, 234], [170, 621]]",
    "gaussian": "objective 0.5601549 .* confusion [[584, 184], [160, 671]]",
}


def test_red_wine_reaches_the_published_results_on_every_backend(checkout, capsys):
    runpy.run_path(str(checkout / "examples" / "wine_quality.py"), run_name="__main__")
    lines = [line for line in capsys.readouterr().out.splitlines() if "confusion" in line]
    assert [line.split()[:2] for line in lines] == [
        [b, "optimal"] for b in ("primal", "dual", "smo")
    ] * 2
    for line, expected in zip(
        lines, [each for each in PUBLISHED.values() for _ in range(3)], strict=True
    ):
        assert all(part in line for part in expected.split(" .* "))


def test_the_custom_kernel_example_is_certified(checkout, capsys):
    runpy.run_path(str(checkout / "examples" / "custom_kernel.py"))
    assert "optimal" in capsys.readouterr().out


def test_the_custom_loss_example_is_certified(checkout):
    path = checkout / "examples" / "custom_loss.py"
    certificate = runpy.run_path(str(path))["solution"].certificate
    assert certificate.certified
    assert certificate.dual_objective == pytest.approx(certificate.primal_objective, rel=1e-6)
