// One version of a start: its gain, its lineage and its sibling versions.

import { fetchBlob, mayWrite, path, remove, withQuery } from "../lib/api.js";
import { ALGORITHMS, ensembleName, shortId, startName } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { save } from "../lib/files.js";
import { moment, number, plural } from "../lib/format.js";
import { color, seriesColor } from "../lib/theme.js";
import { go } from "../lib/visit.js";
import { factsView } from "../results/blocks.js";
import { show } from "../results/values.js";
import { chart } from "../ui/chart.js";
import { icon } from "../ui/icons.js";
import { attempt, confirmDeletion, tell } from "../ui/notices.js";
import {
  button,
  card,
  columns,
  facts,
  failure,
  heading,
  loading,
  startLink,
  time,
  writeButton,
} from "../ui/parts.js";
import { table } from "../ui/table.js";
import { followStarts, serves, START_COLUMNS } from "./initializations.js";

const LIST = "#/initializations";

/** From the first ancestor down to the start, and then all that grew from it. */
function lineage(start, starts) {
  const byId = new Map(starts.map((each) => [each.id, each]));
  const offspring = Map.groupBy(starts.toReversed(), (each) => each.parent);
  function branch(node, below = (offspring.get(node.id) ?? []).map((child) => branch(child))) {
    const name = node === start ? h("strong", startName(node)) : startLink(node);
    const gain = node.scores && [" · gain ", show(node.facts[0].value)];
    const about = h("small", ensembleName(node.ensemble), gain);
    return h(
      "li",
      h(".named", { "aria-current": node === start }, name, about),
      below.length > 0 && h("ul", below),
    );
  }
  let [node, tree] = [start, branch(start)];
  while (byId.has(node.parent)) {
    node = byId.get(node.parent);
    tree = branch(node, [tree]);
  }
  const root = h(".named.muted", node.parent ? "A start that is not stored here" : "Untrained weights");
  return card(
    "Lineage",
    { about: "Each start began its training from the one above it." },
    h("ul.tree", h("li", root, h("ul", tree))),
  );
}

const details = (start) =>
  card(
    "Details",
    {},
    facts({
      Id: h("code", start.id),
      Serves: serves(start),
      "Trained on": ensembleName(start.ensemble),
      Algorithm: ALGORITHMS[start.algorithm],
      "Adapts in": `${plural(start.inner_steps, "step")} of ${start.optimizer.type.toUpperCase()}`,
      "Hidden units": !start.sampler && number(start.hidden),
      "Trained at β": start.sampler?.betas.join(", "),
      "Made by":
        start.job_id && h("a", { href: path`#/jobs/${start.job_id}` }, `Job ${shortId(start.job_id)}`),
      Created: moment(start.created_at),
    }),
  );

function gains(versions) {
  const scored = versions.filter((each) => each.scores).reverse();
  const look = { name: "Gain", color: seriesColor(0), style: "points" };
  const [y, error] = ["mean", "error"].map((part) => scored.map((each) => each.scores.gain[part]));
  const figure = {
    x: { title: "Version", names: scored.map((each) => String(each.version)) },
    y: { title: "Gain" },
    series: [
      { ...look, x: [...scored.keys()], y, error },
      { name: "No gain", level: 0, color: color("faint") },
    ],
  };
  const about = "Each version on its own test problems, with one standard error.";
  return scored.length > 1 && chart("Gain by version", figure, { about });
}

function actions(start) {
  const address = path`v1/initializations/${start.id}`;
  const download = (part, ending) => () =>
    attempt(async () =>
      save(`${start.name}-${start.version}${ending}`, await fetchBlob(`${address}/${part}`)),
    );
  const form = (kind, name, label) =>
    h("a.button", { href: withQuery(`#/new/${kind}`, { initialization: start.id }) }, icon(name), label);
  async function erase() {
    if (
      !(await confirmDeletion(`Delete ${startName(start)}?`, "Its weights go for good. Other versions stay."))
    )
      return;
    await remove(address);
    tell(`Deleted ${startName(start)}.`);
    go(LIST);
  }
  return [
    mayWrite() &&
      !start.sampler && [
        form("fine_tune", "play", "Solve with it"),
        form("meta_train", "repeat", "Train further"),
      ],
    button("Weights", "download", download("weights", ".safetensors")),
    button("Export", "download", download("export", "-export.safetensors"), {
      title: "For an import elsewhere",
    }),
    start.name !== "builtin" && writeButton("Delete", "trash", () => attempt(erase)),
  ];
}

export function initializationPage(_, id) {
  const state = followStarts();
  return () => {
    const { starts, watcher } = state;
    if (watcher.error) return failure(watcher.error, LIST);
    if (!starts) return loading();
    const start = starts.find((each) => each.id === id);
    if (!start) return failure({ status: 404, message: "No initialization has this id." }, LIST);
    const versions = starts.filter((each) => each.name === start.name);
    const rowProps = (each) => ({ class: each === start && "chosen" });
    const rows = table("versions", [{ title: "Version", cell: startLink }, ...START_COLUMNS], versions, {
      rowProps,
    });
    return [
      heading(startName(start), {
        above: [h("a", { href: LIST }, "Initializations"), h("span", shortId(id))],
        below: [h("span", serves(start)), time(start.created_at)],
        actions: actions(start),
      }),
      start.scores && factsView({ facts: start.facts }),
      columns(lineage(start, starts), details(start)),
      gains(versions),
      versions.length > 1 && card("Versions", {}, rows),
    ];
  };
}
