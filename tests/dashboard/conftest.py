import pytest
from playwright.sync_api import expect, sync_playwright
from tests import harness
from tests.dashboard.browsing import TOKEN, Tab

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A service of its own, since the forms store starts that `auto` would offer to other tests."""
    with harness.Service(tmp_path_factory.mktemp("dashboard"), {"METAVMC_TOKEN": TOKEN}) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright lives, its event loop owns this thread."""
    chromium = harness._program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_context()


@pytest.fixture
def stranger(browser, site):
    """A tab without a token."""
    with browser.new_page() as page:
        yield Tab(page, site.url)


@pytest.fixture
def tab(stranger):
    """A tab that is signed in, and must end with a clean console."""
    stranger.page.add_init_script(
        f"sessionStorage.setItem(`metavmc-token ${{location.pathname}}`, '{TOKEN}')"
    )
    yield stranger
    assert stranger.errors == []
