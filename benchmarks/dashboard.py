"""How soon a job with 100,000 metric points shows in Chromium: `python -m benchmarks.dashboard`."""

import shutil
import statistics
import tempfile

from playwright.sync_api import sync_playwright
from tests.harness import Service

POINTS, REPEATS = 100_000, 5
JOB = {
    "kind": "fine_tune",
    "problems": [{"ensemble": {"type": "random_regular", "n": 30}}],
    "initialization": "random",
    "steps": POINTS,
    "samples": 8,
    "seed": 0,
}
# Notes when the figures and the curve are on the screen, from the page load or the latest change of address.
STOPWATCH = """
    let began = 0;
    const painted = (selector) => new Promise((resolve) => {
        const look = () => document.querySelector(selector)
            ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - began)))
            : requestAnimationFrame(look);
        look();
    });
    const watch = () => window.times = Promise.all([".stats", "plot-area .js-line"].map(painted));
    window.follow = (address) => ((began = performance.now()), (location.hash = address), watch());
    watch();
"""


def visit(browser, url, address):
    """Milliseconds until the result and until the curve, for three ways to open the job."""
    with browser.new_context() as context:
        context.add_init_script(STOPWATCH)
        page = context.new_page()
        page.goto(f"{url}/{address}")
        first = page.evaluate("times")
        page.reload()
        again = page.evaluate("times")
        page.goto(f"{url}/#/")
        page.wait_for_selector("tbody tr")
        return first, again, page.evaluate("address => follow(address)", address)


def main():
    with tempfile.TemporaryDirectory() as data, Service(data) as service, sync_playwright() as playwright:
        id = service.run(JOB)["job_id"]
        print(f"{service.get(f'/dashboard/jobs/{id}/curve')['count']:,} points; medians of {REPEATS}")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        visits = [visit(browser, service.url, f"#/jobs/{id}") for _ in range(REPEATS)]
    ways = ("First visit, empty cache", "Reload", "From the list of jobs")
    for way, times in zip(ways, zip(*visits, strict=True), strict=True):
        result, curve = map(statistics.median, zip(*times, strict=True))
        print(f"{way:26} result {result:5.0f} ms, curve {curve:5.0f} ms")


if __name__ == "__main__":
    main()
