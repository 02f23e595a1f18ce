"""Jobs that share one worker."""

import re

import pytest
from tests.fixtures import DEPLOYMENTS, empty_deployment
from tests.harness import SCRIPTED_ENGINE, Service, script, wait_until

from metavmc_worker import turns

ENDLESS = 1_000_000


@pytest.fixture(scope="module", params=DEPLOYMENTS)
def running(request, tmp_path_factory):
    with empty_deployment(request) as env:
        env |= SCRIPTED_ENGINE | {"METAVMC_TURN_SECONDS": "0.1"}
        with Service(tmp_path_factory.mktemp("turns"), env) as service:
            yield service


@pytest.fixture
def service(running):
    yield running
    for job in running.get("/v1/jobs", limit=1000)["items"]:
        running.http.delete(f"/v1/jobs/{job['id']}")


def test_a_short_job_passes_long_ones_which_lose_nothing(service):
    long = [service.submit(script(steps=ENDLESS)) for _ in range(2)]
    for id in long:
        service.reach_step(id, 1)
    assert service.run(script(steps=20))["stop_reason"] == "completed"
    for id in long:
        steps = service.steps(id)
        assert steps == list(range(len(steps)))
        assert service.job(id)["attempts"] == 1


def test_a_short_job_passes_hundreds_of_children(service):
    parent = service.submit(script("parent of count", steps=ENDLESS, tasks=300))
    wait_until(lambda: service.get("/v1/jobs", parent=parent, status="running")["items"])
    service.run(script())
    children = service.get("/v1/jobs", parent=parent, limit=1000)["items"]
    assert len(children) == 300
    assert sum(child["started_at"] is not None for child in children) < 10


def test_a_stream_of_short_jobs_starves_no_long_one(service):
    long = service.submit(script(steps=60))
    service.reach_step(long, 1)
    short = []
    while service.job(long)["status"] != "succeeded":
        assert len(short) < 1000
        if len(service.get("/v1/jobs", status="queued")["items"]) < 10:
            short += [service.submit(script(steps=5)) for _ in range(5)]
    assert len(re.findall(f"{long}: running", service.log)) < 10


def test_a_stage_without_checkpoints_ends_under_a_stream_of_urgent_jobs(service):
    long = service.submit(script("unbroken", steps=70))
    for _ in range(40):
        service.reach_step(long, 0)
        service.run(script(priority=1))
        if service.job(long)["status"] == "succeeded":
            break
    else:
        pytest.fail("it began anew after every urgent job")
    assert 1 < len(re.findall(f"{long}: running", service.log)) < 8


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now


def simulate(monkeypatch, arrivals):
    """Run (arrival, length) jobs by the worker's rules in ticks of 0.1 s. Give their ends and the yields."""
    monkeypatch.setattr(turns, "time", clock := Clock())
    policy, served, ends, yields = turns.Turns(3), [0.0] * len(arrivals), {}, 0

    def queued(but=None):
        return [
            job for job, (at, _) in enumerate(arrivals) if at <= clock.now and job not in ends and job != but
        ]

    while len(ends) < len(arrivals):
        if not (line := queued()):
            clock.now += 0.1
            continue
        job = line[0] if policy.favour_oldest else min(line, key=served.__getitem__)
        turn = policy.begin(0)
        while served[job] + turn.seconds < arrivals[job][1]:
            clock.now += 0.1
            turn.note_progress()
            if turn.is_over and any(
                turn.gives_way_to(served[other], more_urgent=False) for other in queued(job)
            ):
                yields += 1
                break
        else:
            ends[job] = clock.now
        served[job] += turn.seconds
        policy.end(turn.seconds, passed_older=job != line[0])
    return [ends[job] for job in range(len(arrivals))], yields


def test_long_jobs_change_places_rarely(monkeypatch):
    _, yields = simulate(monkeypatch, [(0, 3600)] * 3)
    assert yields < 60


@pytest.mark.parametrize("length", [1, 60])
def test_a_job_among_long_ones_ends_in_a_few_times_its_length(monkeypatch, length):
    ends, _ = simulate(monkeypatch, [(0, 3600), (0, 3600), (1000, length)])
    assert ends[2] - 1000 < 13 + 3 * length


def test_the_oldest_job_gets_about_half_of_an_overloaded_worker(monkeypatch):
    ends, _ = simulate(monkeypatch, [(0, 100)] + [(second, 2) for second in range(400)])
    assert 150 < ends[0] < 250


def test_a_job_that_is_slow_to_get_going_keeps_the_worker_longer(monkeypatch):
    monkeypatch.setattr(turns, "time", clock := Clock())
    turn = turns.Turns(3).begin(0)
    clock.now = 10
    assert not turn.is_over
    turn.note_progress()
    clock.now = 49
    assert not turn.is_over
    clock.now = 50
    assert turn.gives_way_to(0, more_urgent=False)


@pytest.mark.parametrize("more_urgent", [False, True])
@pytest.mark.parametrize(("loading", "stage", "stages"), [(0, 500, 1), (0, 20, 25), (10, 0.1, 5000)])
def test_a_job_that_always_has_a_rival_wastes_a_bounded_share(
    monkeypatch, more_urgent, loading, stage, stages
):
    """Each turn begins by loading, and a stage that is cut short is lost."""
    monkeypatch.setattr(turns, "time", clock := Clock())
    lost = 0
    while stages:
        turn, due = turns.Turns(3).begin(lost), clock.now + loading + stage
        while stages and not (turn.seconds > 0.1 and turn.gives_way_to(0, more_urgent=more_urgent)):
            clock.now += 0.1
            if clock.now >= due:
                stages, due = stages - 1, due + stage
                turn.note_progress()
        lost = turn.lost_seconds
        assert clock.now < 3 * 500
