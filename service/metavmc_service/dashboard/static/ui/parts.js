// The small pieces from which pages are made.

import { mayWrite, path } from "../lib/api.js";
import { startName } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { ago, moment, sentence } from "../lib/format.js";
import { icon } from "./icons.js";

const NOTE_ICONS = { good: "check", warning: "alert", bad: "alert", plain: "info" };

const isGiven = (value) => value != null && value !== false;

export function heading(title, { above, below, actions } = {}) {
  document.title = `${title} · metavmc`;
  return h(
    "header.heading",
    h(
      "",
      above && h("nav.crumbs", { "aria-label": "Parents" }, above),
      h("h1", title),
      below && h(".below", below),
    ),
    h(".actions", actions),
  );
}

export const card = (title, { about, tools } = {}, ...content) =>
  h(
    "section.card",
    { key: title, "aria-label": title },
    h("header", h("", h("h2", title), about && h("p.muted", about)), tools && h(".actions", tools)),
    content,
  );

export const columns = (...cards) => h(".columns", cards);

/** Large figures: [label, value, remark]. */
export const stats = (...entries) =>
  h(
    "dl.stats",
    entries.map(([label, value, remark]) => h("", h("dt", label), h("dd", value), h("dd.remark", remark))),
  );

export const facts = (entries) =>
  h(
    "dl.facts",
    Object.entries(entries)
      .filter(([, value]) => isGiven(value))
      .map(([label, value]) => h("", h("dt", label), h("dd", value))),
  );

export const startLink = (start) => h("a", { href: path`#/initializations/${start.id}` }, startName(start));

export const time = (when) => when && h("time", { datetime: when, title: moment(when) }, ago(when));

export const badge = (tone, text) => h("span.badge", { class: tone }, text);

export const note = (tone, title, ...content) =>
  h(
    ".note",
    { class: tone, role: tone === "bad" ? "alert" : null },
    icon(NOTE_ICONS[tone]),
    h("", title && h("strong", title), content),
  );

export const bullets = (texts) =>
  h(
    "ul",
    texts.map((text) => h("li", sentence(text))),
  );

export const empty = (name, title, ...content) => h(".empty", icon(name), h("h2", title), content);

export const loading = () => h(".loading", { role: "status", "aria-label": "Loading" });

export function failure(error, back = "#/") {
  document.title = "Not available · metavmc";
  const why = h("p", sentence(error.message));
  if (error.status === 404)
    return empty("search", "Not found", why, h("a.button", { href: back }, "Back to the list"));
  return empty(
    "alert",
    "This page could not be loaded",
    why,
    button("Try again", "repeat", () => location.reload()),
  );
}

export const button = (label, name, onclick, props = {}) =>
  h("button.button", { type: "button", onclick, ...props }, name && icon(name), label);

export const iconButton = (label, name, onclick) =>
  h("button.button.quiet.square", { type: "button", onclick, title: label, "aria-label": label }, icon(name));

/** A button that changes something, which a read-only token may not. */
export const writeButton = (label, name, onclick, props = {}) =>
  button(
    label,
    name,
    onclick,
    mayWrite() ? props : { ...props, disabled: true, title: "Your token is read-only" },
  );

/** One of a few choices. `options` maps each value to its label. */
export const segments = (label, options, chosen, choose) =>
  h(
    ".segments",
    { role: "group", "aria-label": label },
    Object.entries(options).map(([value, text]) =>
      h("button", { type: "button", "aria-pressed": value === chosen, onclick: () => choose(value) }, text),
    ),
  );

export const select = (props, options, chosen, choose) =>
  h(
    "select",
    { ...props, value: chosen, onchange: (event) => choose(event.target.value) },
    Object.entries(options).map(([value, text]) => h("option", { key: value, value }, text)),
  );

/** Shares of a whole as bars: [label, size, text]. */
export function bars(entries) {
  const largest = Math.max(...entries.map(([, size]) => size)) || 1;
  const bar = (size) => h(".track", h(".fill", { style: { width: `${(100 * size) / largest}%` } }));
  return h(
    ".bars",
    entries.map(([label, size, text]) => [h("span", label), bar(size), h("span.number", text)]),
  );
}

export function filePicker(props, take) {
  const onchange = ({ target }) => {
    take([...target.files]);
    target.value = "";
  };
  return h("input.unseen", { ...props, type: "file", disabled: !mayWrite(), onchange });
}
