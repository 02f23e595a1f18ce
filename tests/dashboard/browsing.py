"""A browser tab, used as a person would use it."""

import csv
import io
import re
from pathlib import Path

from playwright.sync_api import expect

TOKEN = "a-token-for-the-dashboard-tests"
RING = "5 5\n1 2 1\n2 3 1\n3 4 1\n4 5 1\n5 1 1\n"

_DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


class Tab:
    def __init__(self, page, url):
        self.page, self.url, self.errors = page, url, []
        page.set_default_timeout(60_000)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(error.stack))

    def open(self, address=""):
        self.page.goto(f"{self.url}/#/{address}")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def fill(self, fields):
        for label, text in fields.items():
            if not self.field(label).is_visible():
                self.page.get_by_text("More settings").click()
            self.field(label).fill(text)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def sees(self, text):
        expect(self.page.locator("#app")).to_contain_text(text)

    def drop(self, files):
        self.sees("New job")
        self.page.evaluate(_DROP, files)

    def start(self):
        """Send the form, and give the job's id."""
        self.page.locator("form [type=submit]").click()
        self.page.wait_for_url(re.compile("#/jobs/"))
        return self.page.url.rpartition("/")[2]

    def sees_status(self, status):
        expect(self.page.locator(".heading .badge")).to_have_text(status)

    def curves(self, title):
        """What Plotly has drawn, as {name: (x, y)}."""
        area = self.card(title).locator("plot-area")
        expect(area.locator(".scatterlayer .trace").first).to_be_attached()
        return area.evaluate(
            "area => Object.fromEntries(area.data.filter(t => t.name).map(t => [t.name, [t.x, t.y]]))"
        )

    def download(self, name):
        with self.page.expect_download() as download:
            self.press(name)
        return Path(download.value.path()).read_bytes()

    def table(self, name):
        return list(csv.DictReader(io.StringIO(self.download(name).decode("utf-8-sig"))))

    def snippet(self, language):
        self.press(language)
        expect(self.page.get_by_role("button", name=language, exact=True)).to_have_attribute(
            "aria-pressed", "true"
        )
        return self.card("Request").locator("pre").text_content()
