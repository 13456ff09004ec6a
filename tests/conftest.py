import os

import pytest
from hypothesis import HealthCheck, settings

# The tests' matrices are small, and BLAS's idle threads spin on the cores of other test processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full-grid", action="store_true", help="try every case, and more seeds")


@pytest.fixture(scope="session")
def full_grid(request):
    return request.config.getoption("--full-grid")


@pytest.fixture(scope="session")
def checkout(request):
    return request.config.rootpath
