// The forms that start jobs.

import { fieldGrid, FormError, requestOf } from "../forms/fields.js";
import { FORMS, PURPOSES } from "../forms/kinds.js";
import { clearFiles, sourcePicker } from "../forms/sources.js";
import { get, mayWrite, path, request } from "../lib/api.js";
import { KINDS, storedStarts } from "../lib/describe.js";
import { h, redraw } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { parseJson, writeJson } from "../lib/json.js";
import { go, watch } from "../lib/visit.js";
import { failure, heading, note, writeButton } from "../ui/parts.js";
import { requestCard } from "../ui/request.js";

const TABS = { ...KINDS, json: "JSON" };
const EXAMPLE = { kind: "fine_tune", problems: [{ ensemble: { type: "sk", n: 100 }, count: 8 }] };

/** What was typed into each form, so that a look at another page loses nothing. */
const drafts = { json: { text: writeJson(EXAMPLE) } };

function shortForm(kind, values) {
  const form = () => FORMS[kind](values, storedStarts());
  const more = (fields) => h("details.more", h("summary", "More settings"), fieldGrid(fields, values));
  return {
    spec() {
      const { fields, advanced, subject } = form();
      return { kind, ...subject(), ...requestOf([...fields, ...advanced], values) };
    },
    view() {
      const { source, fields, advanced } = form();
      const settings = h("fieldset", h("legend", "Settings"), fieldGrid(fields, values), more(advanced));
      return kind === "study"
        ? [settings, source && sourcePicker(values, source)]
        : [sourcePicker(values, source), settings];
    },
  };
}

function jsonForm(values, like) {
  const copy = async () => void (values.text = writeJson((await get(path`v1/jobs/${like}`)).spec));
  const copying = like && watch(copy);
  const editor = { rows: 20, spellcheck: "false", "aria-label": "The request as JSON" };
  return {
    spec() {
      try {
        return parseJson(values.text);
      } catch (error) {
        throw new FormError(`This is not JSON: ${error.message}`);
      }
    },
    view: () =>
      h(
        "fieldset",
        copying?.error && note("warning", null, sentence(copying.error.message)),
        h("textarea", {
          ...editor,
          value: values.text,
          oninput: (event) => (values.text = event.target.value),
        }),
        h("p.muted", "The ", h("a", { href: "docs" }, "API reference"), " describes every field."),
      ),
  };
}

function specOrMistake(form) {
  try {
    return { spec: form.spec() };
  } catch (error) {
    if (error instanceof FormError) return { mistake: error.message };
    throw error;
  }
}

export function newJobPage({ like, initialization }, kind) {
  if (!Object.hasOwn(TABS, kind))
    return () => failure({ status: 404, message: "There is no such kind of job." });
  const values = Object.assign((drafts[kind] ??= {}), initialization && { initialization });
  const form = kind === "json" ? jsonForm(values, like) : shortForm(kind, values);
  // After a lost answer, a second try of the same request gives the same job.
  let [sent, key, refusal, isSending] = [null, null, null, false];

  async function submit(event) {
    event.preventDefault();
    if (isSending) return;
    [refusal, isSending] = [null, true];
    try {
      const body = writeJson(form.spec());
      if (body !== sent) [sent, key] = [body, crypto.getRandomValues(new Uint32Array(4)).join("-")];
      const job = await request("v1/jobs", { method: "POST", body, headers: { "Idempotency-Key": key } });
      clearFiles(body);
      go(path`#/jobs/${job.id}`);
    } catch (error) {
      refusal = error.message;
    }
    isSending = false;
    redraw();
  }

  const tab = ([name, label]) =>
    h("a", { href: `#/new/${name}`, "aria-current": name === kind ? "page" : null }, label);
  return () => {
    const { spec, mistake } = specOrMistake(form);
    const start = writeButton(kind === "json" ? "Start" : KINDS[kind], "play", null, {
      type: "submit",
      class: "primary",
    });
    const readOnly = !mayWrite() && note("plain", null, "Your token is read-only, so it cannot start jobs.");
    return [
      heading("New job"),
      h("nav.tabs", { "aria-label": "Kinds of job" }, Object.entries(TABS).map(tab)),
      h(
        ".columns.uneven",
        h(
          "form.card",
          { onsubmit: submit, oninput: () => (refusal = null), novalidate: true, "aria-busy": isSending },
          h("p.purpose", PURPOSES[kind] ?? "Any request, with every setting that the API has."),
          h("", form.view()),
          h("footer", refusal && note("bad", "The job was not started", h("p", refusal)), readOnly, start),
        ),
        requestCard(spec, mistake ?? "The same job, from a script."),
      ),
    ];
  };
}
