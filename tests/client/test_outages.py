"""One client, through real outages of the API and of the database."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from tests import harness
from tests.harness import SCRIPTED_ENGINE, Service, Worker, script, wait_until

import metavmc
from metavmc.spec.records import Metric

STEPS = 150


class Watched(httpx.HTTPTransport):
    """Counts the submissions that failed. `after_accepting` runs in place of the next 202 reply."""

    refused, after_accepting = 0, None

    def handle_request(self, request):
        response = None
        try:
            response = super().handle_request(request)
        finally:
            self.refused += request.method == "POST" and (response is None or response.status_code == 503)
        if response.status_code == 202 and (fault := self.after_accepting):
            self.after_accepting = None
            response.close()
            fault()
            raise httpx.ReadError("the reply was lost")
        return response


@pytest.mark.parametrize("part", ["api", "database"])
def test_calls_outlast_an_outage_and_do_nothing_twice(tmp_path, part):
    with ExitStack() as stack:
        env, port, wire = dict(SCRIPTED_ENGINE), harness.free_port(), Watched()

        def start_api():
            return stack.enter_context(Service(tmp_path, env, workers=0, port=port))

        if part == "database":
            postgres = stack.enter_context(harness.Postgres())
            env["METAVMC_DATABASE_URL"] = postgres.new_database()
        stack.enter_context(Worker(tmp_path, env))
        api = start_api()
        stop, start = (api.kill, start_api) if part == "api" else (postgres.crash, postgres.start)
        client = stack.enter_context(metavmc.Client(api.url, token="", transport=wire))
        threads = stack.enter_context(ThreadPoolExecutor())

        followed = client.submit(script(steps=STEPS))
        events = client.events(followed)
        first = next(event for event in events if isinstance(event, Metric))
        rest, waited = threads.submit(list, events), threads.submit(client.wait, followed)
        wire.after_accepting = stop
        submitted = threads.submit(client.submit, script("accepted as the outage began"))
        wait_until(lambda: wire.refused)
        start()

        assert waited.result().outer_steps == STEPS
        *later, last = rest.result()
        assert last.status == "succeeded"
        assert [event.step for event in (first, *later) if isinstance(event, Metric)] == list(range(STEPS))
        assert client.wait(submitted.result()).initialization.version == 1
        assert {job.id for job in client.jobs()} == {followed.id, submitted.result().id}
