"""Tokens, users' text, proxies and outages."""

import json
import os
import re
import subprocess
import sys

from playwright.sync_api import expect
from tests.dashboard.browsing import RING, TOKEN, Tab
from tests.harness import Service, free_port

from metavmc_service import admin

MARKUP = "<script>alert(1)</script><a href=x>link</a><b>%{y}&amp;"
FORMULA = "=1+1"
SHELL = 'it\'s "$(echo no)" `echo no` \\\nJSON\n\U0001f9f2'
GRAPHS = {"type": "erdos_renyi", "n": 8}


def sign_in(tab, token):
    tab.field("Token").fill(token)
    tab.page.keyboard.press("Enter")


def test_signing_in_and_out(stranger):
    stranger.open("workers")
    sign_in(stranger, "wrong")
    stranger.sees("does not know this token")
    sign_in(stranger, TOKEN)
    stranger.sees("On a GPU")
    stranger.page.reload()
    stranger.press("Sign out")
    stranger.sees("Sign in to metavmc")
    assert stranger.page.evaluate("localStorage.length + sessionStorage.length") == 0
    assert all("401" in error for error in stranger.errors)


def test_a_read_only_token_sees_all_changes_nothing_and_can_be_revoked(stranger, site):
    id = site.run({"kind": "fine_tune", "problems": [{"ensemble": GRAPHS}]})["job_id"]
    stranger.open(f"jobs/{id}")
    sign_in(stranger, admin.create_token(site.data, "guest", read_only=True))
    expect(stranger.card("Cut")).to_contain_text("Cut edges")
    expect(stranger.page.get_by_role("button", name="Delete")).to_be_disabled()
    expect(stranger.page.get_by_role("link", name="New job")).to_have_count(0)
    admin.revoke_token(site.data, "guest")
    stranger.sees("Your token is no longer accepted")


def assert_text_stays_text(tab):
    tab.sees(MARKUP)
    assert tab.page.locator("#app").locator("script, b, a:text-is('link')").count() == 0


def test_file_names_and_labels_stay_text(tab, site):
    tab.open()
    tab.drop({MARKUP: f"source,target\n<script>,{FORMULA}\n{FORMULA},c\n", FORMULA: RING})
    expect(tab.page.locator(".files .good")).to_have_count(2)
    assert_text_stays_text(tab)
    id = tab.start()
    tab.sees_status("Succeeded")
    assert_text_stays_text(tab)
    assert [row["file"] for row in tab.table("problems.csv")] == [MARKUP, f"'{FORMULA}"]
    assert [row["variable"] for row in tab.table("solutions.csv")][:2] == ["<script>", f"'{FORMULA}"]
    tab.press("Delete")
    expect(tab.page.get_by_role("dialog")).to_contain_text(MARKUP)
    tab.page.keyboard.press("Escape")
    for address, sign in (
        ("", "Outcome"),
        (f"compare?jobs={id}", "Jobs with curves"),
        ("new/match", "Request"),
    ):
        tab.open(address)
        tab.sees(sign)
        if address == "new/match":
            tab.press("Your files")
        assert_text_stays_text(tab)
    assert site.job(id)["status"] == "succeeded"


def test_a_failed_job_says_why_as_text(tab, site):
    tab.open(f"jobs/{site.submit({'kind': 'sample', 'state': {'job_id': MARKUP}})}")
    expect(tab.page.get_by_role("alert")).to_contain_text(MARKUP)
    tab.sees_status("Failed")
    assert_text_stays_text(tab)


def test_labels_stay_text_in_charts_files_and_snippets(tab, site):
    starts = [{"label": label} for label in (MARKUP, FORMULA, SHELL)]
    study = {
        "kind": "study",
        "ensemble": GRAPHS,
        "starts": starts,
        "count": 2,
        "steps": 3,
        "reference": "none",
    }
    id = site.run(study | {"seed": 2**63 - 1})["job_id"]
    tab.open(f"jobs/{id}")
    assert [x for x, _ in tab.curves("Learning curves").values()] == [[0, 1, 2, 3]] * 3
    tab.card("Learning curves").locator("plot-area").hover(position={"x": 120, "y": 100})
    expect(tab.page.locator(".hoverlayer")).to_contain_text(MARKUP)
    assert_text_stays_text(tab)
    assert {row["start"] for row in tab.table("curves.csv")} == {MARKUP, f"'{FORMULA}", SHELL}

    for language, program in (("curl", "sh"), ("Python", sys.executable)):
        code = tab.snippet(language)
        assert TOKEN not in code
        subprocess.run([program, "-c", code], env=os.environ | {"METAVMC_TOKEN": TOKEN}, check=True)
        again = site.get("/v1/jobs", limit=1)["items"][0]
        assert again["id"] != id
        assert again["spec"] == site.job(id)["spec"]
        site.http.delete(f"/v1/jobs/{again['id']}")


def test_a_study_of_samplers_keeps_its_labels_as_text(tab, site):
    samplers = [{"label": label, "method": "local", "draws": 200} for label in (MARKUP, FORMULA)]
    study = {"kind": "study", "ensemble": GRAPHS, "samplers": samplers, "betas": [0.1], "count": 2}
    tab.open(f"jobs/{site.run(study)['job_id']}")
    assert len(tab.curves("Energy")) == 2
    expect(tab.card("Child jobs").locator("tbody tr")).to_have_count(2)
    assert_text_stays_text(tab)
    assert [row["sampler"] for row in tab.table("samplers.csv")] == [MARKUP, f"'{FORMULA}"]


def test_everything_stays_under_a_path_prefix(tab, site):
    tab.url, strays = f"{site.url}/lab/vmc", []

    def proxy(route):
        if not route.request.url.startswith(f"{tab.url}/"):
            strays.append(route.request.url)
        route.continue_(url=route.request.url.replace(tab.url, site.url))

    tab.page.route(re.compile("^http"), proxy)
    tab.open("new/fine_tune")
    id = tab.start()
    assert tab.curves("Learning curve")
    assert json.loads(tab.download("result.json"))["job_id"] == id
    assert f"{tab.url}/v1/jobs" in tab.snippet("curl")
    assert strays == []


def test_the_page_outlasts_a_restart_of_the_service(browser, tmp_path):
    port = free_port()
    with browser.new_page() as page:
        with Service(tmp_path, workers=0, port=port) as service:
            tab = Tab(page, service.url)
            tab.open("workers")
            tab.sees("No worker is running")
            tab.open()
            tab.sees("There are no jobs yet")
        tab.sees("The service does not answer")
        with Service(tmp_path, workers=0, port=port) as service:
            service.submit({"kind": "fine_tune", "problems": [{"ensemble": GRAPHS}]})
            tab.sees("Waiting for a worker")
            expect(tab.page.get_by_role("alert")).to_have_count(0)
            tab.open("jobs/gone")
            tab.sees("Not found")
