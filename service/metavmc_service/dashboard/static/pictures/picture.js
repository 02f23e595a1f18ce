// A solution or a draw as a picture: on its lattice, on its graph, or sorted by value.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { save } from "../lib/files.js";
import { number } from "../lib/format.js";
import { color, seriesColor, theme } from "../lib/theme.js";
import { loaded, remember } from "../lib/visit.js";
import { card, iconButton, loading, segments } from "../ui/parts.js";
import "./canvas.js";
import { latticeSides } from "./lattice.js";
import { graphLayout, groupLayout, latticeLayout, mosaicLayout } from "./layouts.js";

const MOST_IN_GRAPH = 1000;
const MOST_IN_GROUPS = 5000;
const MOST_IN_MOSAIC = 50_000;
const MOST_IN_LEGEND = 12;
const SPARSE_DEGREE = 12;

// For each type: what its values are called, and which edges stand out.
const SPINS = { title: "Spins", valueName: (value) => (value > 0 ? "Spin up" : "Spin down") };
const TYPES = {
  maxcut: {
    title: "Cut",
    valueName: (value) => `Side ${value}`,
    edge: "Cut edges",
    stands: (a, b) => a !== b,
  },
  ising: { ...SPINS, edge: "Frustrated bonds", stands: (a, b, weight) => a * b * weight > 0, isAlarm: true },
  qubo: {
    title: "Assignment",
    valueName: (value) => `x = ${value}`,
    edge: "Active pairs",
    stands: (a, b) => a && b,
  },
  coloring: {
    title: "Colouring",
    valueName: (value) => `Colour ${value}`,
    edge: "Conflicts",
    stands: (a, b) => a === b,
    isAlarm: true,
  },
  pauli: SPINS,
};
/** On a lattice most edges are as the objective wants them, so the others stand out. */
const LATTICE_CUT = { edge: "Frustrated edges", stands: (a, b, weight) => (a !== b) !== weight > 0 };
const VIEWS = {
  lattice: ["Lattice", "Each cell is a site."],
  graph: ["Graph", "Neighbours lie close together."],
  groups: ["Groups", "Variables with the same value share a disc."],
  mosaic: ["List", "Each cell is a variable, in reading order."],
};

/** The ways to draw the problem, the clearest first. */
function viewsFor(n, pairs, sides) {
  const graph = pairs?.rows.length > 0 && n <= MOST_IN_GRAPH && "graph";
  const groups = pairs && n <= MOST_IN_GROUPS && "groups";
  const isSparse = 2 * pairs?.rows.length <= SPARSE_DEGREE * n;
  return [sides && "lattice", ...(isSparse ? [graph, groups] : [groups, graph]), !sides && "mosaic"].filter(
    Boolean,
  );
}

function sortedEdges(pairs, solution, stands) {
  const [plain, marked] = [[], []];
  pairs.rows.forEach((row, edge) => {
    const col = pairs.cols[edge];
    if (row !== col)
      (stands(solution[row], solution[col], pairs.values[edge]) ? marked : plain).push([row, col]);
  });
  return { plain, marked };
}

const valueColor = (type, value) =>
  type !== "coloring"
    ? color(value > 0 ? "up" : "down")
    : value < 8
      ? seriesColor(value)
      : `hsl(${value * 137.5} 55% 60%)`;

/** Keeps what `make` gave for as long as `key` stays the same. */
function latest(name, key, make) {
  const state = remember(name, {});
  if (state.key !== key) Object.assign(state, { key, value: make() });
  return state.value;
}

/** `value` tells one solution of a problem from another. `controls` go above the picture. */
export function pictureCard(job, problem, { title = TYPES[problem.type].title, controls } = {}) {
  const { index, n, type, solution } = problem;
  const pairs =
    type === "pauli" || job.spec.state
      ? null
      : loaded(`pairs ${index}`, () => get(path`dashboard/jobs/${job.id}/couplings/${index}`));
  if (pairs === undefined) return card(title, {}, loading());
  const labels = problem.labels ?? pairs?.labels;
  const sides = latest("sides", index, () => pairs && latticeSides(n, pairs));
  const views = viewsFor(n, pairs, sides);
  const state = remember("picture", {});
  const view = views.includes(state.view) ? state.view : views[0];
  const style = { ...TYPES[type], ...(view === "lattice" && type === "maxcut" && LATTICE_CUT) };
  const answer = `${index} ${view} ${problem.value} ${job.finished_at}`;
  const layouts = {
    lattice: () => latticeLayout(n, sides),
    graph: () => latest("graph", index, () => graphLayout(n, pairs)),
    groups: () => groupLayout(solution),
    mosaic: () => mosaicLayout(Math.min(n, MOST_IN_MOSAIC)),
  };
  const { layout, edges, counts } = latest("scene", answer, () => ({
    layout: layouts[view](),
    edges: view !== "mosaic" && sortedEdges(pairs, solution, style.stands),
    counts: solution.reduce((found, value) => found.set(value, (found.get(value) ?? 0) + 1), new Map()),
  }));

  const inks = new Map([...counts.keys()].map((value) => [value, valueColor(type, value)]));
  const markedInk = color(layout.isGrid ? "text" : style.isAlarm ? "bad" : "muted");
  const marked = edges && { color: markedInk, pairs: edges.marked, isAlarm: style.isAlarm };
  const plain = edges && !layout.isGrid && { color: color("edge"), pairs: edges.plain };
  const scene = {
    key: `${answer} ${theme()}`,
    layout,
    edges: () => [plain, marked].filter(Boolean),
    colorOf: (variable) => inks.get(solution[variable]),
    nameOf: (variable) => `${labels?.[variable] ?? variable}: ${style.valueName(solution[variable])}`,
  };

  const entry = (shape, ink, name, count) =>
    h("span", h("span.swatch", { class: shape, style: { color: ink } }), name, h("span.muted", count));
  const values = [...counts].sort(([a], [b]) => a - b).slice(0, MOST_IN_LEGEND);
  const legend = [
    values.map(([value, count]) => entry("points", inks.get(value), style.valueName(value), number(count))),
    edges &&
      entry(
        "line",
        markedInk,
        style.edge,
        `${number(edges.marked.length)} of ${number(edges.marked.length + edges.plain.length)}`,
      ),
  ];
  const options = Object.fromEntries(views.map((name) => [name, VIEWS[name][0]]));
  const saveImage = async ({ target }) =>
    save("solution.png", await target.closest(".card").querySelector("spin-canvas").image());
  const tools = [
    views.length > 1 && segments("View", options, view, (name) => (state.view = name)),
    iconButton("Save the picture as PNG", "download", saveImage),
  ];
  const folding =
    layout.lines > 1 ? `, cut into ${layout.lines} strips` : sides?.length > 2 ? ", plane by plane" : "";
  const shape = view === "lattice" && `${sides.toReversed().join(" × ")}${folding}. `;
  const cut = view === "mosaic" && n > MOST_IN_MOSAIC && ` These are the first ${number(MOST_IN_MOSAIC)}.`;
  return card(
    title,
    { about: [shape, VIEWS[view][1], cut], tools },
    controls && h(".actions.body", controls),
    h("spin-canvas", { scene, role: "img", "aria-label": `${title}: ${VIEWS[view][1]}` }),
    h(".legend", legend),
  );
}
