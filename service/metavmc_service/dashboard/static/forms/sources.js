// Where a job's problems come from: the user's files, or a random family.

import { get, path, post } from "../lib/api.js";
import { problemName, readingOf, TYPES } from "../lib/describe.js";
import { h, redraw } from "../lib/dom.js";
import { number, plural, sentence } from "../lib/format.js";
import { go, loaded } from "../lib/visit.js";
import { icon } from "../ui/icons.js";
import { filePicker, iconButton, segments, select } from "../ui/parts.js";
import { ensembleFields, ensembleOf } from "./ensembles.js";
import { choiceField, fieldGrid, FormError, numberField, requestOf, textField } from "./fields.js";

const SOLVE_FORM = "#/new/fine_tune";
const ORIGINS = { files: "Your files", family: "A random family" };
const READING = [
  choiceField("type", "Type", { "": "Automatic", maxcut: "Max-Cut", qubo: "QUBO", ising: "Ising" }),
  choiceField("sense", "Sense of a QUBO", { "": "As the format says", min: "Minimise", max: "Maximise" }),
  numberField("colors", "Colours", { key: "read-colors", hint: "Makes a graph a colouring problem." }),
  numberField("index", "Index", { hint: "In a file of several problems, from 1." }),
  textField("format", "Format", { placeholder: "Told from the content" }),
  textField("encoding", "Encoding", { placeholder: "UTF-8", hint: "Excel's plain CSV is often cp1252." }),
];
/** These formats hold graphs to cut. In the others, Max-Cut is only the default, which the user should see. */
const CUT_FORMATS = ["rudy", "gml", "graphml", "gexf", "pajek", "node-link-json", "snap-edgelist", "json"];
const COUNT = numberField("count", "Problems", { initial: "1", hint: "Several give a mean with its error." });
const NOISE = numberField("sigma", "Noise σ", {
  initial: "0.1",
  hint: "Each coefficient is scaled by 1 + σ × noise.",
});

// All forms share these, so that one upload serves any kind of job. An entry is {file, info, error, isUnclear}.
let reading = {};
let entries = [];
let origin = "family";

/** The files to which the reading options apply. An answer to one file's question must not change the rest. */
function optionTargets() {
  const unclear = entries.filter((entry) => entry.isUnclear);
  return unclear.length ? unclear : entries.filter((entry) => entry.file);
}

const hasOptions = () => Object.values(reading).some(Boolean);

async function upload(entry) {
  const [turn, isPlain] = [Symbol(), !hasOptions() || !optionTargets().includes(entry)];
  Object.assign(entry, { turn, info: null, error: null });
  const outcome = {};
  try {
    const options = isPlain ? {} : requestOf(READING, reading);
    outcome.info = await post("v1/problems", entry.file, { filename: entry.file.name, ...options });
  } catch (error) {
    Object.assign(outcome, { error: error.message }, isPlain && { isUnclear: true });
  }
  if (entry.turn !== turn) return;
  Object.assign(entry, outcome);
  if (outcome.isUnclear && hasOptions()) upload(entry);
  redraw();
}

/** The options go with the last of their files, so that they never pass on to others. */
function keepOnly(isKept) {
  if (!optionTargets().some(isKept)) reading = {};
  entries = entries.filter(isKept);
}

const isAssumed = ({ info }) => info?.type === "maxcut" && !CUT_FORMATS.includes(info.source?.format);

/** A refusal leaves the files in the form, whose own button shows the cause. */
async function solveAtOnce() {
  const body = JSON.stringify({ kind: "fine_tune", problems: storedProblems() });
  const job = await post("v1/jobs", body).catch(() => null);
  if (!job) return;
  clearFiles(body);
  go(path`#/jobs/${job.id}`);
}

/** Files that are dropped outside a form, and that say what they hold, are solved without a click. */
export async function addFiles(files) {
  const added = files.map((file) => ({ file }));
  [entries, origin] = [[...entries, ...added], "files"];
  const isInForm = /^#\/new\/(?!json)/.test(location.hash);
  if (!isInForm) go(SOLVE_FORM);
  const uploads = Promise.all(added.map(upload));
  redraw();
  await uploads;
  const isAlone = entries.length === added.length && added.every((entry) => entries.includes(entry));
  const hasMovedOn = location.hash !== SOLVE_FORM || document.activeElement?.closest("form");
  if (isInForm || !added.length || !isAlone || hasMovedOn) return;
  if (added.every((entry) => entry.info && !isAssumed(entry))) await solveAtOnce();
  else requestAnimationFrame(() => document.querySelector("form [type=submit]")?.focus());
}

/** Forgets the files that a request has used. */
export function clearFiles(request) {
  keepOnly(({ info }) => !request.includes(info?.id));
  if (!entries.length) origin = "family";
}

function storedProblems() {
  if (!entries.length) throw new FormError("Add a file, or choose a random family.");
  if (entries.some(({ error }) => error))
    throw new FormError("A file could not be read. Remove it, or say how to read it.");
  if (entries.some(({ info }) => !info)) throw new FormError("The files are still being read.");
  return entries.map(({ info }) => ({ id: info.id, source: info.source }));
}

export function problemsOf(values, source) {
  if (origin === "files") return storedProblems();
  const { count = 1 } = source.many ? requestOf([COUNT], values) : {};
  return [{ ensemble: ensembleOf(values, source), ...(count !== 1 && { count }) }];
}

export function familyOf(values, source) {
  if (origin === "family") return ensembleOf(values, source);
  const problems = storedProblems();
  if (problems.length > 1) return { type: "problems", problems };
  return { type: "perturbed_weights", base: problems[0], ...requestOf([NOISE], values) };
}

export const dropZone = (isLarge) =>
  h(
    "label.drop",
    { class: isLarge && "large" },
    icon("upload"),
    h(
      "span",
      h("strong", "Drop problem files here, or ", h("span.link", "choose them")),
      h("small", "Edge lists, Gset, DIMACS, GraphML, matrices, QUBO and Ising files"),
    ),
    filePicker({ multiple: true }, addFiles),
  );

function fileRow(entry) {
  const { file, info, error } = entry;
  const name = file?.name ?? problemName(info);
  const about = info && `${TYPES[info.type]} · ${plural(info.n, "variable")} · ${plural(info.terms, "term")}`;
  const how = info?.source && `Read as ${readingOf(info.source)}`;
  return h(
    "li",
    { class: error ? "bad" : info && "good" },
    icon(error ? "alert" : info ? "check" : "upload"),
    h(
      ".named",
      h("strong", name),
      h("span", { role: "status" }, sentence(error) ?? about ?? "Reading…"),
      h("small", how),
    ),
    iconButton(`Remove ${name}`, "close", () => keepOnly((other) => other !== entry)),
  );
}

function earlierFiles() {
  const stored = loaded("stored problems", () => get("v1/problems"))?.items ?? [];
  const label = (info) =>
    info.source ? `${problemName(info)} (${TYPES[info.type]}, n = ${number(info.n)})` : problemName(info);
  const options = {
    "": "Or add a stored problem…",
    ...Object.fromEntries(stored.map((info) => [info.id, label(info)])),
  };
  const add = (id) => id && entries.push({ info: stored.find((info) => info.id === id) });
  return stored.length > 0 && select({ "aria-label": "Add a stored problem" }, options, "", add);
}

function files(values, source) {
  const targets = optionTargets();
  const isUnclear = targets.some((entry) => entry.isUnclear);
  const which =
    targets.length === 1
      ? targets[0].file.name
      : isUnclear
        ? `the ${targets.length} unclear files`
        : "the files";
  const options = fieldGrid(READING, reading, () => targets.forEach(upload));
  const isOpen = isUnclear || hasOptions() || targets.some(isAssumed);
  return [
    entries.length > 0 && h("ul.files", entries.map(fileRow)),
    targets.length > 0 &&
      h("details.more", { open: isOpen }, h("summary", `How to read ${which}`), options),
    dropZone(false),
    earlierFiles(),
    source.isFamily && h("p.muted", "Several files are the family. One file is varied by noise."),
    source.isFamily && entries.length === 1 && fieldGrid([NOISE], values),
  ];
}

/** A source is {family, without, many, isFamily}: `many` offers a count, and `isFamily` wants an ensemble. */
export const sourcePicker = (values, source) =>
  h(
    "fieldset",
    h("legend", "Problems"),
    segments("Source of the problems", ORIGINS, origin, (chosen) => (origin = chosen)),
    origin === "files"
      ? files(values, source)
      : fieldGrid([...ensembleFields(values, source), source.many && COUNT], values),
  );
