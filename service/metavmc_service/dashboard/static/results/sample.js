// A sampling job: the verdict, then how the chains forgot their past, then the physics.

import { readingOf, TYPES } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { save, writeCsv } from "../lib/files.js";
import { fixed, number, percent, plural, short, words } from "../lib/format.js";
import { seriesColor, temperatureColor } from "../lib/theme.js";
import { remember } from "../lib/visit.js";
import { chart, seriesOf } from "../ui/chart.js";
import { button, card, columns, estimate, notes, segments, select, stats } from "../ui/parts.js";
import { numeric, table } from "../ui/table.js";
import { curveChart } from "./curves.js";
import { betaName, drawCard } from "./draws.js";
import { startLink } from "./meta-train.js";
import { convergence, verdict } from "./verdict.js";

const QUANTITIES = {
  energy: "Energy",
  specific_heat: "Specific heat per spin",
  entropy: "Entropy",
  free_energy: "Free energy",
  abs_magnetization: "|Magnetisation|",
  overlap: "Overlap",
  binder: "Binder ratio",
  overlap_binder: "Overlap's Binder ratio",
};
const TABLED = ["energy", "specific_heat", "entropy", "abs_magnetization", "overlap"];
const ENERGIES = {
  maxcut: "The energy is minus the cut.",
  ising: "The energy is ΣJss + Σhs.",
  qubo: "The energy is the objective, negated if that is maximised.",
  coloring: "The energy counts the conflicts.",
};
const MOST_CURVES = 8;
export const HOLLOW = "A hollow mark did not converge.";

const byBeta = (rows) => rows.toSorted((a, b) => a.beta - b.beta);

export function headline({ converged, temperatures }) {
  const failed = temperatures.filter((row) => !row.converged).length;
  const where =
    temperatures.length > 1 &&
    h(
      "span.muted",
      converged ? " at each temperature" : ` at ${failed} of ${temperatures.length} temperatures`,
    );
  return temperatures.length ? [convergence(converged), where] : null;
}

function judgement({ converged, temperatures }) {
  if (converged) return verdict(true, "Converged", "Every check passed, and each had the power to fail.");
  const failed = temperatures.filter((row) => !row.converged);
  const where = temperatures.length > 1 ? ` at ${failed.length} of ${temperatures.length} temperatures` : "";
  const ranked = failed.flatMap((row) =>
    row.reasons.map((reason, rank) => [rank, `At ${betaName(row)}: ${reason}`]),
  );
  const reasons = ranked.sort(([a], [b]) => a - b).map(([, reason]) => reason); // Each temperature's first one first.
  return verdict(
    false,
    `Not converged${where}`,
    "Do not rely on those samples, nor on their error bars.",
    reasons,
  );
}

function summary({ problems, groups, temperatures, initialization }) {
  const [{ plan }] = problems;
  const identical = groups.some((group) => group.identical && group.count === problems.length);
  const averaged = plural(problems.length, identical ? "identical problem" : "problem");
  const types = [...new Set(problems.map((problem) => problem.type))];
  const known = (name) => temperatures.map((row) => row[name]).filter((value) => value != null);
  const worst = (name, pick) => (known(name).length === temperatures.length ? pick(...known(name)) : null);
  const methods = new Set(problems.map((problem) => words(problem.plan.method)));
  const schedule = `Burn-in ${number(plan.burn_in)}, then a draw every ${plan.thin > 1 ? plural(plan.thin, "sweep") : "sweep"}.`;
  return stats(
    ["Model", types.map((type) => TYPES[type]).join(", "), types.map((type) => ENERGIES[type]).join(" ")],
    [
      "Method",
      [...methods].join(", "),
      problems.length > 1 ? `Averaged over ${averaged}.` : schedule,
    ],
    ["Effective samples", fixed(worst("ess", Math.min), 0), "At the worst temperature."],
    ["R-hat", fixed(worst("r_hat", Math.max), 3), "The worst. At 1 the chains agree."],
    initialization && ["Networks stored as", startLink(initialization)],
  );
}

/** At most eight temperatures, evenly chosen, from hot to cold. */
function someTemperatures(rows) {
  const count = Math.min(rows.length, MOST_CURVES);
  const shares = Array.from({ length: count }, (_, place) => (count > 1 ? place / (count - 1) : 1));
  const ordered = byBeta(rows);
  return shares.map((share) => [ordered[Math.round(share * (rows.length - 1))], temperatureColor(share)]);
}

/** After no sweeps at all, a chain's overlap with itself is 1. */
export const correlationSeries = ({ sweeps, overlaps }, look) => ({
  ...look,
  x: [0, ...sweeps],
  y: [1, ...overlaps],
});

export const CORRELATION_AXES = {
  x: { title: "Sweeps", log: true, whole: true },
  y: { title: "Overlap with the past", range: [-0.03, 1.04] },
};

function timeCorrelation(rows) {
  const series = someTemperatures(rows.filter((row) => row.time_correlation)).flatMap(([row, color]) => [
    correlationSeries(row.time_correlation, { name: betaName(row), color }),
    row.overlap && { group: betaName(row), unlisted: true, level: row.overlap.mean, color },
  ]);
  const about = "A chain that mixes falls to the dashed overlap of independent chains.";
  return series.length > 0 && chart("Time correlation", { ...CORRELATION_AXES, series }, { about });
}

/** As a density: the first bin of a modulus is narrower than the rest, and would look like a dip at 0. */
function overlaps({ temperatures, problems }) {
  const rows = temperatures.filter((row) => row.overlap_distribution);
  const isModulus = problems[0].type !== "coloring" && rows[0]?.overlap_distribution.edges[0] > -1;
  const series = someTemperatures(rows).map(([row, color]) => {
    const { probabilities, errors } = row.overlap_distribution;
    const edges = row.overlap_distribution.edges.map((edge) => (isModulus ? Math.max(edge, 0) : edge));
    const density = (shares) => shares.map((share, bin) => share / (edges[bin + 1] - edges[bin]));
    const x = probabilities.map((_, bin) => (edges[bin] + edges[bin + 1]) / 2);
    return { name: betaName(row), color, x, y: density(probabilities), error: density(errors) };
  });
  const title = isModulus ? "Overlap |q|" : "Overlap q";
  const figure = { x: { title }, y: { title: "Probability density" }, series };
  return series.length > 0 && chart("Overlap distribution", figure, { about: "Between independent chains." });
}

function against(title, name, families, picker) {
  const state = remember("temperature axis", {
    axis: families[0].temperatures.some(({ beta }) => !beta) ? "β" : "T",
  });
  const isInverse = state.axis === "β";
  const place = ({ beta }) => (isInverse ? beta : beta ? 1 / beta : null);
  const series = families.map(({ label, temperatures }, index) => {
    const look = { name: label ?? QUANTITIES[name], color: seriesColor(index), style: "joined" };
    return seriesOf(byBeta(temperatures), place, (row) => row[name], look);
  });
  const figure = {
    x: { title: isInverse ? "Inverse temperature β" : "Temperature T = 1 / β" },
    y: { title: QUANTITIES[name] },
    series,
  };
  const tools =
    picker ?? segments("Temperature axis", { T: "T", β: "β" }, state.axis, (axis) => (state.axis = axis));
  return chart(title, figure, {
    about: `With one standard error. ${series.some((one) => one.hollow) ? HOLLOW : ""}`,
    tools,
  });
}

function thermodynamics({ temperatures, groups }) {
  if (temperatures.length < 2) return [];
  const labelled = groups.map((group) => ({
    ...group,
    label: `Problems ${group.first} to ${group.first + group.count - 1}`,
  }));
  const families = groups.length > 1 ? labelled : [{ temperatures }];
  const others = Object.entries(QUANTITIES).filter(
    ([name]) => name !== "energy" && temperatures.some((row) => row[name]),
  );
  const state = remember("quantity", { name: others[0]?.[0] });
  const picker = select(
    { "aria-label": "Quantity" },
    Object.fromEntries(others),
    state.name,
    (name) => (state.name = name),
  );
  return [
    against("Energy against temperature", "energy", families),
    state.name && against("Other quantities", state.name, families, picker),
  ];
}

const BETA_COLUMN = numeric("β", (row) => row.beta);

function temperatureTable(rows) {
  const columns = [
    BETA_COLUMN,
    { title: "Verdict", cell: (row) => convergence(row.converged) },
    ...TABLED.map((name) => numeric(QUANTITIES[name], (row) => row[name], estimate)),
    numeric(
      "ESS",
      (row) => row.ess,
      (ess) => fixed(ess, 0),
      "Effective samples over all chains",
    ),
    numeric(
      "R-hat",
      (row) => row.r_hat,
      (rHat) => fixed(rHat, 3),
    ),
    numeric("τ", (row) => row.tau, short, "The autocorrelation time, in draws"),
  ];
  const means = (row) =>
    Object.keys(QUANTITIES).flatMap((name) => [
      [name, row[name]?.mean],
      [`${name}_error`, row[name]?.error],
    ]);
  const record = (row) => {
    const { beta, converged, ess, r_hat, tau } = row;
    return { beta, converged, ...Object.fromEntries(means(row)), ess, r_hat, tau };
  };
  const about = "The energy and the entropy are of the whole system.";
  const tools = button("temperatures.csv", "download", () =>
    save("temperatures.csv", writeCsv(rows.map(record))),
  );
  return card("Temperatures", { about, tools }, table("temperatures", columns, rows));
}

function networkTable(rows) {
  const columns = [
    BETA_COLUMN,
    { title: "Network", cell: (row) => row.network.network },
    numeric("Steps", (row) => row.network.steps),
    numeric("Accepted", (row) => row.acceptance.global ?? row.acceptance.block, percent, "Of its moves"),
    numeric("Its energy", (row) => row.network.energy, estimate),
    numeric("Its free energy", (row) => row.network.free_energy, estimate, "An upper bound on the true one"),
    {
      title: "Faults",
      cell: (row) =>
        h(
          "span",
          { title: row.network.reasons.join("\n") },
          row.network.faults.map(words).join(", ") || "None",
        ),
    },
  ];
  return (
    rows.length > 0 &&
    card("Networks", { about: "One was trained for each temperature." }, table("networks", columns, rows))
  );
}

/** How the first file was read, since that sets the sign and the scale of the energy. */
function reading({ spec }) {
  const { source } = spec.problem ?? spec.problems?.[0] ?? {};
  return source ? [`The file ${source.filename ?? "of the problem"} was read as ${readingOf(source)}`] : [];
}

function problemTable(problems) {
  const fileOf = (problem) => problem.source?.filename;
  const failures = (problem) => problem.temperatures.filter((row) => !row.converged);
  const columns = [
    numeric("Problem", (problem) => problem.index),
    ...(problems.some(fileOf) ? [{ title: "File", cell: fileOf }] : []),
    numeric("Variables", (problem) => problem.n),
    { title: "Method", cell: (problem) => words(problem.plan.method) },
    numeric("Burn-in", (problem) => problem.plan.burn_in),
    numeric("Sweeps a draw", (problem) => problem.plan.thin),
    numeric("Coldest energy", (problem) => byBeta(problem.temperatures).at(-1).energy, estimate),
    {
      title: "Verdict",
      cell: (problem) => convergence(!failures(problem).length),
      order: (problem) => failures(problem).length,
    },
  ];
  return problems.length > 1 && card("Problems", {}, table("problems", columns, problems, { pageRows: 10 }));
}

export function view(state) {
  const { job, result } = state;
  const whose = job.spec.problems ? " It follows one problem at a time." : "";
  const about = `The chains' mean energy at the lowest temperature, with one standard error.${whose}`;
  const trace = curveChart("Course of the run", state, {
    x: "Round",
    y: "Energy",
    names: { mean: "Mean energy" },
    shaded: "sample",
    about,
  });
  if (!result?.temperatures.length) return trace;
  const { temperatures, problems } = result;
  const first = job.spec.part?.first ?? 0;
  return [
    judgement(result),
    summary(result),
    columns(
      timeCorrelation(temperatures),
      drawCard(job, result),
      thermodynamics(result),
      overlaps(result),
    ),
    temperatureTable(temperatures),
    networkTable(temperatures.filter((row) => row.network)),
    problemTable(problems.map((problem, place) => ({ ...problem, index: first + place }))),
    notes([...result.notes, ...reading(job)]),
    trace,
  ];
}
