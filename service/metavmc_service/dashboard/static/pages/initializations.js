// The stored starts, by name.

import { everyItem, mayWrite, path, post } from "../lib/api.js";
import { ALGORITHMS, ensembleName, startName } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { number, plural } from "../lib/format.js";
import { go, watch } from "../lib/visit.js";
import { show } from "../results/values.js";
import { icon } from "../ui/icons.js";
import { attempt, tell } from "../ui/notices.js";
import { failure, filePicker, heading, loading, startLink, time } from "../ui/parts.js";
import { numeric, table } from "../ui/table.js";

const REFRESH_MS = 5000;

export function followStarts() {
  const state = { starts: null };
  state.watcher = watch(async () => {
    state.starts = await everyItem("dashboard/initializations");
    return REFRESH_MS;
  });
  return state;
}

export function serves(start) {
  const size = start.conditioned ? "any size" : `n = ${number(start.n)}`;
  if (start.sampler) return `${start.sampler.network} sampler, ${size}`;
  return `${start.quantum ? "Quantum" : "Classical"}, ${size}`;
}

const origin = (start) =>
  h(".named", h("span", ensembleName(start.ensemble)), h("small", ALGORITHMS[start.algorithm]));

export const START_COLUMNS = [
  { title: "Serves", cell: serves, class: "wide-only" },
  { title: "Trained on", cell: origin, class: "wide-only" },
  numeric(
    "Gain",
    (start) => start.facts[0]?.value,
    show,
    "The search's speedup. Where none was trained, the network's gain in the problems' own units.",
  ),
  { title: "Verdict", cell: (start) => show(start.facts[0]?.remark), class: "wide-only" },
  { title: "Created", cell: (start) => time(start.created_at), class: "muted wide-only", numeric: true },
];

async function importFiles(files) {
  for (const file of files) {
    const start = await post("v1/initializations/import", file);
    tell(`Imported ${startName(start)}.`);
    go(path`#/initializations/${start.id}`);
  }
}

export function initializationsPage() {
  const state = followStarts();
  const name = (start) => h(".named", startLink(start), h("small", plural(start.versions, "version")));
  const columns = [{ title: "Newest version", cell: name, order: (start) => start.name }, ...START_COLUMNS];

  return () => {
    if (state.watcher.error) return failure(state.watcher.error);
    const families = Map.groupBy(state.starts ?? [], (start) => start.name).values();
    const newest = [...families].map((versions) => ({ ...versions[0], versions: versions.length }));
    const picker = filePicker({ accept: ".safetensors" }, (files) => attempt(() => importFiles(files)));
    const actions = mayWrite() && [
      h("label.button", icon("upload"), "Import", picker),
      h("a.button", { href: "#/new/meta_train" }, icon("plus"), "Train one"),
    ];
    return [
      heading("Initializations", {
        below: "Learned starts, from which a family's problems adapt in a few steps.",
        actions,
      }),
      state.starts ? h(".card", table("initializations", columns, newest, { pageRows: 25 })) : loading(),
    ];
  };
}
