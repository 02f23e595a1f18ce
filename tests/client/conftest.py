import pytest
from tests.harness import Service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """An embedded service with one worker and no token."""
    with Service(tmp_path_factory.mktemp("service")) as running:
        yield running
