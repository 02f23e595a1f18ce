"""Services and servers that tests share. tests/conftest.py loads them."""

from contextlib import contextmanager

import pytest
from tests import harness

DEPLOYMENTS = ["embedded", "postgres"]


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """The embedded default, with one worker and no token."""
    with harness.Service(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    with harness.Postgres() as server:
        yield server


@contextmanager
def empty_deployment(request):
    """The settings of an empty database and broker, of the kind that the fixture's parameter names."""
    if request.param == "embedded":
        yield {}
        return
    with harness.Redis() as broker:
        database_url = request.getfixturevalue("postgres").new_database()
        yield {"METAVMC_DATABASE_URL": database_url, "METAVMC_BROKER_URL": broker.url}


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture
def redis_url():
    with harness.Redis() as broker:
        yield broker.url


@pytest.fixture(params=DEPLOYMENTS)
def deployment(request):
    with empty_deployment(request) as env:
        yield env


@pytest.fixture(scope="session", params=DEPLOYMENTS)
def scripted(request, tmp_path_factory):
    """A service on each deployment, whose one worker runs the scripted engine."""
    settings = {
        "METAVMC_CHECKPOINT_SECONDS": "0.1",
        "METAVMC_GRACE_SECONDS": "1.5",
        "METAVMC_MAX_BODY_MB": "1",
    }
    with (
        empty_deployment(request) as env,
        harness.Service(
            tmp_path_factory.mktemp("scripted"), env | settings | harness.SCRIPTED_ENGINE
        ) as running,
    ):
        yield running
