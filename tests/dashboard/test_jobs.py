"""From a file or a form to a result."""

import io
import json
import re
from typing import get_args

import numpy as np
import pytest
from playwright.sync_api import expect
from sqlalchemy import update
from tests.dashboard.browsing import RING
from tests.harness import wait_until

from metavmc.spec.ensembles import Ensemble
from metavmc_service.dashboard.summaries import FIRST_ROWS
from metavmc_service.db import outputs
from metavmc_service.db.database import Database
from metavmc_service.db.tables import jobs

LATTICE = {"type": "edwards_anderson", "shape": [6, 5], "distribution": "pm1"}


def test_from_an_upload_to_a_live_curve_a_result_and_a_download(tab, site):
    graph = site.http.post(
        "/v1/problems", json={"ensemble": {"type": "erdos_renyi", "n": 60}, "seed": 1}
    ).json()
    edges = site.get(f"/v1/problems/{graph['id']}/content")["edges"]
    text = "source,target\n" + "".join(f"v{i},v{j}\n" for i, j, _ in edges)
    tab.open()
    tab.page.locator("[type=file]").set_input_files(
        {"name": "net.csv", "mimeType": "", "buffer": text.encode()}
    )
    tab.sees(f"Max-Cut · 60 variables · {len(edges)} terms")
    tab.field("Start").select_option("random")
    tab.fill({"Network steps": "10000000"})
    id = tab.start()

    def last_step():
        return tab.curves("Learning curve")["Network's mean"][0][-1]

    seen = last_step()
    wait_until(lambda: last_step() > seen)
    tab.sees("Cut so far")
    tab.press("Cancel")
    tab.sees_status("Cancelled")
    seen = site.steps(id)[-1]
    tab.press("Resume")
    wait_until(lambda: last_step() > seen)
    tab.press("Cancel")
    tab.sees_status("Cancelled")

    value = site.get(f"/v1/jobs/{id}/result")["problems"][0]["value"]
    expect(tab.page.locator(".stats dd").first).to_have_text(f"{value:.0f}")
    expect(tab.card("Cut")).to_contain_text(f"Cut edges{value:.0f} of {len(edges)}")
    side = {row["variable"]: row["value"] for row in tab.table("solutions.csv")}
    assert sum(side[f"v{i}"] != side[f"v{j}"] for i, j, _ in edges) == value
    assert [int(row["step"]) for row in tab.table("metrics.csv")] == site.steps(id)
    assert tab.download("Save the chart as PNG").startswith(b"\x89PNG")

    tab.press("Delete")
    tab.page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    tab.sees("Deleted 1 job")
    assert site.http.get(f"/v1/jobs/{id}").status_code == 404


def test_a_file_that_could_mean_two_things_asks_and_leaves_the_others_alone(stranger, tab, site):
    tab.open()
    tab.drop({"q.csv": "-3,2,0\n2,1,-1\n0,-1,-1\n", "ring": RING})
    expect(tab.page.locator(".files .bad")).to_contain_text("type")
    tab.press("Solve")
    tab.sees("A file could not be read")
    tab.field("Type").select_option("qubo")
    expect(tab.page.locator(".files .good")).to_contain_text(["QUBO · 3 variables", "Max-Cut · 5 variables"])
    tab.start()
    expect(tab.card("Problems")).to_contain_text(re.compile("q.csvQUBO3\u22124.*ringMax-Cut54"))
    assert "422" in stranger.errors.pop()


def test_a_dropped_file_is_solved_at_once_unless_its_type_is_assumed(tab, site):
    tab.open("new/fine_tune")
    tab.sees("Request")
    tab.fill({"Time limit in seconds": "500"})
    tab.page.get_by_role("link", name="Jobs", exact=True).click()
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("Jobs")
    tab.drop({"ring": RING})
    tab.sees_status("Succeeded")
    expect(tab.page.locator(".stats dd").first).to_have_text("4")
    assert site.job(tab.page.url.rpartition("/")[2])["spec"]["time_limit"] is None

    tab.drop({"couplings.csv": "0,3,1,0\n3,0,2,0\n1,2,0,5\n0,0,5,0\n"})
    expect(tab.page.locator("form [type=submit]")).to_be_focused()
    expect(tab.page.locator(".files li")).to_have_count(1)
    tab.field("Type").select_option("ising")
    tab.sees("Ising · 4 variables")


def test_a_job_keeps_the_name_and_the_encoding_of_its_file(stranger, tab, site):
    text = "source,target\nJosé,Zoë\n"
    tab.open("new/fine_tune")
    tab.press("Your files")
    file = {"name": "mon.csv", "mimeType": "", "buffer": text.encode("cp1252")}
    tab.page.locator("[type=file]").set_input_files(file)
    expect(tab.page.locator(".files .bad")).to_be_visible()
    tab.field("Encoding").fill("cp1252")
    tab.field("Encoding").blur()
    tab.sees("Max-Cut · 2 variables")
    site.http.post("/v1/problems?filename=tue.csv", content=text).raise_for_status()
    id = tab.start()
    assert site.result(id)["problems"][0]["labels"] == ["José", "Zoë"]
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("mon.csv")

    tab.page.get_by_role("link", name="Run again").click()
    expect(tab.field("The request as JSON")).to_have_value(re.compile("mon.csv"))
    assert site.result(tab.start())["problems"][0]["source"]["filename"] == "mon.csv"
    assert all("422" in error for error in stranger.errors)
    stranger.errors.clear()


def test_a_result_says_how_it_ended_and_that_its_problems_are_identical(tab, site):
    problems = [{"ensemble": {"type": "curie_weiss", "n": 4}, "count": 2}]
    request = {"kind": "fine_tune", "problems": problems, "target": -9, "initialization": "builtin"}
    tab.open(f"jobs/{site.run(request)['job_id']}")
    expect(tab.card("Problems")).to_contain_text(re.compile("Stopped byTarget.*ProofMissed"))
    for text in ("Problems 0 to 1 are identical", "Stopped byProof", "The start builtin@1 was not used"):
        tab.sees(text)
    endings = [(row["stopped_by"], row["target_reached"]) for row in tab.table("problems.csv")]
    assert endings == [("proof", "false")] * 2


def test_a_long_table_gets_all_its_rows(tab, site):
    result = site.run({"kind": "fine_tune", "problems": [{"ensemble": {"type": "sk", "n": 4}, "count": 2}]})
    result["problems"] = [problem | {"solution": None} for problem in result["problems"]] * FIRST_ROWS
    with Database(None, site.data).write() as connection:
        outputs.put(connection, result["job_id"], {outputs.RESULT: json.dumps(result).encode()})
    tab.open(f"jobs/{result['job_id']}")
    expect(tab.card("Problems").locator(".pager")).to_contain_text(f"of {2 * FIRST_ROWS:,}")
    tab.press("Problem")
    tab.press("Problem")
    tab.press(last := f"Problem {2 * FIRST_ROWS - 1}")
    expect(tab.page.locator("h2.section")).to_have_text(last)
    assert len(tab.table("problems.csv")) == 2 * FIRST_ROWS


def test_a_table_sorts_by_value_and_a_sampling_job_exports_its_temperatures(tab, site):
    request = {"kind": "sample", "problem": {"ensemble": LATTICE}, "betas": [0.5, 0, 1], "draws": 100}
    rows = (result := site.run(request))["temperatures"]
    tab.open(f"jobs/{result['job_id']}")
    tab.card("Temperatures").get_by_role("button", name="Energy", exact=True).click()
    expect(tab.card("Temperatures").locator("td:first-child")).to_have_text(["1", "0.5", "0"])
    saved = [(float(row["energy"]), float(row["energy_error"])) for row in tab.table("temperatures.csv")]
    assert saved == [(row["energy"]["mean"], row["energy"]["error"]) for row in rows]
    tab.press("T")
    wait_until(lambda: tab.curves("Energy against temperature")["Energy"][0] == [2, 1])
    tab.field("Quantity").select_option("Overlap")
    wait_until(lambda: "Overlap" in tab.curves("Other quantities"))


SMALL_GRAPHS = {"Vertices": "12"}
FORMS = {
    "solve": ("fine_tune", {}, {}, "Learning curve"),
    "colour": ("fine_tune", {"Family": "random_coloring"}, {"Mean degree": "3"}, "Colouring"),
    "quantum": (
        "fine_tune",
        {"Family": "transverse_ising"},
        {"Lattice": "4", "Problems": "2"},
        "Means over runs on one problem",
    ),
    "sample": ("sample", {}, {}, "Time correlation"),
    "train": ("meta_train", {}, SMALL_GRAPHS | {"Outer steps": "2"}, "Training curve"),
    "match": ("match", {}, {}, "Trial"),
    "starts": ("study", {}, {"Vertices": "6", "Test problems": "2", "Steps": "3"}, "Learning curves"),
    "json": ("json", {}, {}, "Each problem"),
}


@pytest.mark.parametrize(("kind", "choices", "fields", "card"), FORMS.values(), ids=FORMS)
def test_each_form_starts_a_job_that_succeeds(tab, site, kind, choices, fields, card):
    tab.open(f"new/{kind}")
    for label, value in choices.items():
        tab.field(label).select_option(value)
        tab.sees(value)
    tab.sees("Request")
    tab.fill(fields)
    id = tab.start()
    site.result(id)
    expect(tab.card(card)).to_be_visible()
    expect(tab.page.locator("plot-area:not(:has(svg))")).to_have_count(0)
    assert not re.search(r"NaN|undefined|\[object", tab.page.locator("main").inner_text())
    tab.page.set_viewport_size({"width": 360, "height": 700})
    assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    again = site.submit(json.loads(tab.snippet("JSON")))
    assert site.job(again)["spec"] == site.job(id)["spec"]
    site.http.delete(f"/v1/jobs/{again}")


def test_every_choice_of_the_forms_gives_a_request_that_is_admitted(tab, site):
    def submit_each(label):
        choices = tab.field(label).locator("option").evaluate_all("all => all.map(option => option.value)")
        for choice in choices:
            tab.field(label).select_option(choice)
            request = json.loads(tab.snippet("JSON"))
            assert choice in json.dumps(request) or choice == "starts"
            site.http.delete(f"/v1/jobs/{site.submit(request | {'priority': -100})}")
        return set(choices)

    types = {kind.model_fields["type"].default for kind in get_args(get_args(Ensemble)[0])}
    tab.open("new/fine_tune")
    tab.sees("Family")
    assert types - submit_each("Family") == {"problems", "perturbed_weights"}  # These are made of files.
    tab.open("new/study")
    tab.sees("Test problems")
    assert "samplers" in submit_each("Compare")


def test_a_number_that_could_be_misread_is_refused(tab):
    tab.open("new/sample")
    tab.sees("Request")
    for fields, cause in (
        ({"Draws of each chain": "1,000"}, "Draws of each chain: “1,000” is not a number"),
        ({"Inverse temperatures β": "0,5 1,5"}, "could be a list or a decimal"),
    ):
        tab.fill(fields)
        tab.page.locator("form [type=submit]").click()
        expect(tab.page.get_by_role("alert")).to_contain_text(cause)


def test_the_picture_is_of_the_problem_that_the_job_drew(tab, site):
    result = site.run({"kind": "fine_tune", "problems": [{"ensemble": LATTICE, "count": 3}]})
    tab.open(f"jobs/{result['job_id']}")
    for index, problem in enumerate(result["problems"]):
        tab.press(f"Problem {index}")
        frustrated = (problem["value"] + 60) / 2
        expect(tab.card("Spins")).to_contain_text(
            re.compile(f"6 . 5.*Frustrated bonds{frustrated:.0f} of 60")
        )


def test_the_picture_of_a_draw_is_of_the_chosen_problem_temperature_and_chain(tab, site):
    problems = [{"ensemble": LATTICE, "count": 2}]
    id = site.run({"kind": "sample", "problems": problems, "betas": [2, 0.1], "draws": 50})["job_id"]
    energies = np.load(io.BytesIO(site.http.get(f"/v1/jobs/{id}/artifacts/samples.npz").content))["energies"]
    tab.open(f"jobs/{id}")
    for problem, (beta, place), chain in ((0, ("2", 0), 0), (1, ("0.1", 1), 3), (1, ("2", 0), 1)):
        for label, choice in {"Problem": problem, "Temperature": beta, "Chain": chain}.items():
            name = f"β = {choice}" if label == "Temperature" else f"{label} {choice}"
            tab.card("Last draw").get_by_label(label, exact=True).select_option(label=name)
        frustrated = (energies[problem, place, chain, -1] + 60) / 2
        expect(tab.card("Last draw")).to_contain_text(f"Frustrated bonds{frustrated:.0f} of 60")


def test_a_sampled_file_says_how_it_was_read(tab, site):
    ring = {"id": site.http.post("/v1/problems?filename=ring", content=RING).json()["id"]}
    result = site.run({"kind": "sample", "problem": ring, "betas": [1], "keep": "energies"})
    tab.open(f"jobs/{result['job_id']}")
    tab.sees("The energy is minus the cut")
    tab.sees("was read as rudy")
    expect(tab.card("Last draw")).to_have_count(0)


def test_a_failed_verdict_comes_first(tab, site):
    frozen = {"betas": [0.2, 20], "method": "local", "burn_in": 10, "thin": 1, "draws": 500, "seed": 1}
    result = site.run(
        {"kind": "sample", "problem": {"ensemble": LATTICE | {"distribution": "gaussian"}}} | frozen
    )
    tab.open(f"jobs/{result['job_id']}")
    verdict = tab.page.locator(".heading + .stack > :first-child")
    expect(verdict).to_contain_text("Not converged")
    expect(verdict).to_contain_text(result["temperatures"][1]["reasons"][0])
    cold, hot = (row["energy"]["mean"] for row in reversed(result["temperatures"]))
    assert tab.curves("Energy against temperature") == {"Energy": [[5, 0.05], [hot, cold]]}
    first, second, *_ = tab.curves("Overlap distribution")["β = 0.2"][1]
    shares = result["temperatures"][0]["overlap_distribution"]["probabilities"]
    assert first / second == pytest.approx(2 * shares[0] / shares[1])  # |q| = 0 has half a bin.


def test_jobs_are_filtered_paged_cancelled_and_compared(tab, site):
    ring = {"id": site.http.post("/v1/problems?filename=ring", content=RING).json()["id"]}
    tuning = {"kind": "fine_tune", "problems": [{"ensemble": LATTICE}], "steps": 20}
    solved = [site.run(tuning | {"initialization": start})["job_id"] for start in ("random", "builtin")]
    waiting = [site.submit({"kind": "match", "problem": ring, "device": "cuda"}) for _ in range(26)]
    rows = tab.page.locator("tbody tr")
    tab.open()
    tab.press("Queued")
    tab.press("Next")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text(re.compile(f"ring.*{waiting[0][:8]}.*CUDA"))
    tab.field("Select all").check()
    tab.press("Cancel")
    expect(rows).to_have_count(25)
    assert site.job(waiting[0])["status"] == "cancelled"
    for id in waiting:
        site.http.delete(f"/v1/jobs/{id}")
    tab.sees("No job matches")

    tab.press("Succeeded")
    for id in solved:
        rows.filter(has_text=id[:8]).get_by_role("checkbox").check()
    tab.page.locator(".toolbar").get_by_role("link", name="Compare").click()
    wait_until(lambda: len(tab.curves("Curves")) == 2)
    points = site.get(f"/v1/jobs/{solved[0]}/metrics")["items"]
    _, drawn = tab.curves("Curves")[f"from a random start · {solved[0][:8]}"]
    assert drawn == [point["mean"] for point in points if "mean" in point]


def test_a_start_shows_its_versions_lineage_and_gain(tab, site):
    training = {
        "kind": "meta_train",
        "name": "line",
        "ensemble": LATTICE,
        "outer_steps": 1,
        "validation_tasks": 2,
    }
    gains = [
        site.run(training | {"initialization": start})["scores"]["gain"]["mean"] for start in ("auto", "line")
    ]
    tab.open("initializations")
    tab.page.get_by_role("link", name="line@2").click()
    expect(tab.card("Lineage")).to_contain_text(re.compile("builtin@1.*line@1.*line@2"))
    assert tab.curves("Gain by version")["Gain"][1] == gains
    export = {"name": "line.safetensors", "mimeType": "", "buffer": tab.download("Export")}
    tab.page.keyboard.press("i")
    tab.page.locator("[type=file]").set_input_files(export)
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("line@3")
    tab.page.keyboard.press("w")
    tab.sees(site.workers()[0]["device_name"])


def test_a_shared_jobs_curve_is_not_set_against_the_bound_of_all_problems(tab, site):
    problems = [{"ensemble": LATTICE, "count": 2}]
    id = site.run({"kind": "fine_tune", "problems": problems, "steps": 2})["job_id"]
    tab.open(f"jobs/{id}")
    expect(tab.card("Learning curve")).to_contain_text("Mean bound")
    child = site.run({"kind": "fine_tune", "problems": problems, "part": {"first": 1, "end": 2}})["job_id"]
    with Database(None, site.data).write() as connection:
        connection.execute(update(jobs).where(jobs.c.id == child).values(parent_id=id))
    tab.page.reload()
    tab.sees("draws only its first part")
    expect(tab.card("Child jobs")).to_contain_text("Problem 1 of")
    expect(tab.card("Learning curve")).to_contain_text("Best so far")
    expect(tab.card("Learning curve")).not_to_contain_text("Mean bound")
