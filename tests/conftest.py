import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full-grid", action="store_true", help="try every loss x penalty case")


@pytest.fixture(scope="session")
def checkout(request):
    return request.config.rootpath
