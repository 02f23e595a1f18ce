"""A Redis that speaks TLS, with a certificate that no public CA has signed."""

from contextlib import closing

import pytest
import redis
from tests.harness import SCRIPTED_ENGINE, Redis, Service, script, self_signed

from metavmc.errors import MetaVMCError
from metavmc_service.backend import open_backend
from metavmc_service.broker import Broker
from metavmc_service.settings import load_settings


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    certificate, key = self_signed(tmp_path_factory.mktemp("tls"), "localhost")
    with Redis(tls=(certificate, key)) as server:
        server.certificate = certificate
        yield server


@pytest.fixture
def settings_for(server, monkeypatch):
    def settings_for(url):
        monkeypatch.setenv("METAVMC_BROKER_URL", url.format(port=server.tls_port, ca=server.certificate))
        return load_settings()

    return settings_for


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("rediss://default:hush@localhost:{port}/0", "self.signed"),
        ("rediss://default:hush@localhost:{port}/0?ssl_cert_reqs=REQUIRED", "self.signed"),
        ("redis://default:hush@localhost:{port}/0?ssl_check_hostname=true", "self.signed"),
        ("rediss://default:hush@127.0.0.1:{port}/0?ssl_ca_certs={ca}", "mismatch"),
        ("rediss://default:hush@localhost:{port}/0?ssl_ca_certs={ca}.gone", "missing"),
    ],
)
def test_a_broker_that_cannot_be_verified_gets_no_password(server, settings_for, tmp_path, url, cause):
    with closing(redis.Redis.from_url(server.url)) as plain:
        plain.config_resetstat()
        assert not Broker(settings_for(url), tmp_path).reachable()
        with pytest.raises(MetaVMCError, match=cause):
            open_backend(settings_for(url), tmp_path)
        assert not {"cmdstat_auth", "cmdstat_hello"} & set(plain.info("commandstats"))


@pytest.mark.parametrize("ending", ["?ssl_cert_reqs=requierd", "?ssl=1", "#", ";rediss://localhost:{port}/1"])
def test_a_url_that_would_turn_the_checks_off_unasked_is_refused(settings_for, tmp_path, ending):
    with pytest.raises(MetaVMCError, match="METAVMC_BROKER_URL"):
        Broker(settings_for("rediss://localhost:{port}/0" + ending), tmp_path)


def test_the_checks_can_be_turned_off(settings_for, tmp_path):
    assert Broker(settings_for("rediss://localhost:{port}/0?ssl_cert_reqs=none"), tmp_path).reachable()


def test_jobs_run_through_a_broker_with_a_private_ca(server, tmp_path):
    url = f"rediss://localhost:{server.tls_port}/0?ssl_ca_certs={server.certificate}"
    with Service(tmp_path, SCRIPTED_ENGINE | {"METAVMC_BROKER_URL": url}) as service:
        service.run(script())
        assert service.http.get("/readyz").status_code == 200
    assert '"task_id": "' in service.log
    assert '"warning"' not in service.log
