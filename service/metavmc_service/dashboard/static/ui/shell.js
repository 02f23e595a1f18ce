// What surrounds every page: the navigation, the state of the connection, and the keys.

import { keepToken, mayWrite, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { switchTheme, theme } from "../lib/theme.js";
import { go, outages } from "../lib/visit.js";
import { icon } from "./icons.js";
import { notices } from "./notices.js";
import { badge, button, iconButton } from "./parts.js";

const LOGO = new URL("../logo.svg", import.meta.url);
const SECTIONS = [
  { label: "Jobs", address: "#/", key: "j" },
  { label: "Compare", address: "#/compare", key: "c" },
  { label: "Initializations", address: "#/initializations", key: "i" },
  { label: "Workers", address: "#/workers", key: "w" },
];
const NEW_JOB = { label: "New job", address: "#/new/fine_tune", key: "n" };
const PLACES = [NEW_JOB, ...SECTIONS];

export const logo = () => h("img.logo", { src: LOGO.href, alt: "" });

export function focusPage() {
  scrollTo(0, 0);
  document.querySelector("main")?.focus({ preventScroll: true });
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !session.identity) return;
  if (event.target.closest("input:not([type=checkbox]), textarea, select, dialog[open]")) return;
  const place = PLACES.find(({ key }) => key === event.key);
  if (place) go(place.address);
});

function signOut() {
  keepToken(null);
  location.reload(); // Nothing that the token could read stays in the tab.
}

function topBar() {
  const current = SECTIONS.findLast(({ address }) => (location.hash || "#/").startsWith(address));
  const link = (section) =>
    h("a", { href: section.address, "aria-current": section === current ? "page" : null }, section.label);
  const isDark = theme() === "dark";
  return h(
    "header.top",
    h("a.brand", { href: "#/" }, logo(), "metavmc"),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(link)),
    h(
      ".actions",
      h("span.muted.wide-only", session.identity.name),
      !mayWrite() && badge("queued", "Read-only"),
      session.token && button("Sign out", null, signOut, { class: "quiet" }),
      iconButton(isDark ? "Use light colours" : "Use dark colours", isDark ? "sun" : "moon", switchTheme),
      mayWrite() && h("a.button.primary", { href: NEW_JOB.address }, icon("plus"), NEW_JOB.label),
    ),
  );
}

const footer = () =>
  h(
    "footer.bottom",
    h("a", { href: "docs" }, "API reference"),
    h(
      "span.keys.wide-only",
      PLACES.map(({ key, label }) => h("span", h("kbd", key), label)),
    ),
  );

export function shell(page, key) {
  const [outage] = outages.values();
  return [
    button("Skip to the content", null, focusPage, { class: "skip" }),
    session.identity && h(".bar", topBar()),
    outage && h(".outage", { role: "alert" }, icon("alert"), `${sentence(outage.message)} Trying again…`),
    h("main", { tabindex: -1 }, h(".stack", { key }, page)),
    session.identity && footer(),
    notices(),
  ];
}
