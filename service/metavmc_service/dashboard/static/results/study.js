// A study: the learning curves of starts, or samplers side by side.

import { fetchBlob, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { readCsv } from "../lib/files.js";
import { duration, fixed, number, percent, plural, short, words } from "../lib/format.js";
import { seriesColor } from "../lib/theme.js";
import { loaded, remember } from "../lib/visit.js";
import { chart, seriesOf } from "../ui/chart.js";
import { card, columns, estimate, loading, notes, segments } from "../ui/parts.js";
import { numeric, table } from "../ui/table.js";
import { STEP_AXIS } from "./curves.js";
import { startLink } from "./meta-train.js";
import { CORRELATION_AXES, correlationSeries, HOLLOW } from "./sample.js";
import { convergence } from "./verdict.js";

const SCORES = { best: "Mean value / best value found", sdp: "Mean value / SDP bound", none: "Mean value" };
const DIRECTIONS = { max: "Higher is better.", min: "Lower is better." };

const labelOf = (row) => row.sampler ?? row.start;

export const headline = ({ table: rows }) =>
  rows.length
    ? `${plural(new Set(rows.map(labelOf)).size, rows[0].sampler ? "sampler" : "start")} compared`
    : null;

/** A curve for each row of the table: the file lists them in its order, each from step 0. */
async function loadCurves(job) {
  const curves = [];
  for (const { step, mean, error } of readCsv(
    await (await fetchBlob(path`v1/jobs/${job.id}/artifacts/curves.csv`)).text(),
  )) {
    if (step === "0") curves.push([]);
    curves.at(-1).push({ step: Number(step), mean: Number(mean), error: Number(error) });
  }
  return curves;
}

function starts(job, result, rows) {
  const curves = loaded("curves", () => loadCurves(job));
  const series = rows.map((row, index) => {
    const points = curves?.[result.table.indexOf(row)] ?? [];
    return seriesOf(
      points,
      (point) => point.step,
      (point) => point,
      { name: row.start, color: seriesColor(index) },
    );
  });
  const over = `Averaged over ${plural(job.spec.count, "problem")}, with one standard error.`;
  const about = `${over} ${DIRECTIONS[rows[0].sense] ?? ""}`;
  const scores = [
    { title: "Start", cell: (row) => h("strong", row.start) },
    { title: "Stored as", cell: (row) => row.initialization && startLink(row.initialization) },
    ...Object.keys(rows[0].scores).map((step) =>
      numeric(`Step ${step}`, (row) => row.scores[step], estimate),
    ),
  ];
  const figure = { x: STEP_AXIS, y: { title: SCORES[result.reference] }, series };
  return [
    curves === undefined
      ? loading()
      : curves && chart("Learning curves", figure, { about, scale: job.spec.steps > 100 ? "log" : "linear" }),
    card("Scores", { about: SCORES[result.reference] }, table("scores", scores, rows)),
  ];
}

const SAMPLER_COLUMNS = [
  { title: "Sampler", cell: (row) => h("strong", row.sampler), order: (row) => row.sampler },
  numeric("β", (row) => row.beta),
  {
    title: "Verdict",
    cell: (row) => h("span", { title: row.reasons.join("\n") }, convergence(row.converged)),
  },
  numeric("Energy / n", (row) => row.energy, estimate),
  numeric("Accepted", (row) => row.acceptance, percent, "Of neural moves"),
  numeric("τ", (row) => row.tau, short, "The autocorrelation time, in sweeps"),
  numeric(
    "ESS / s",
    (row) => row.ess_per_second,
    (rate) => fixed(rate, 0),
    "Effective samples a second, with training",
  ),
  numeric("Time", (row) => row.seconds, duration, "For one problem"),
  { title: "Faults", cell: (row) => row.faults.map(words).join(", ") || null },
];

function samplers(rows) {
  const groups = [
    ...Map.groupBy(
      rows.toSorted((a, b) => a.beta - b.beta),
      labelOf,
    ),
  ];
  const looks = groups.map(([name, own], index) => [own, { name, color: seriesColor(index) }]);
  function against(title, field, y, about) {
    const series = looks.map(([own, look]) =>
      seriesOf(
        own,
        (row) => row.beta,
        (row) => row[field],
        { ...look, style: "joined" },
      ),
    );
    const footer = series.some((one) => one.hollow) && HOLLOW;
    return (
      series.some(Boolean) &&
      chart(title, { x: { title: "Inverse temperature β" }, y, series }, { about, footer })
    );
  }
  const decays = looks.map(
    ([own, look]) => own.at(-1).time_correlation && correlationSeries(own.at(-1).time_correlation, look),
  );
  const coldest = `At β = ${number(Math.max(...rows.map((row) => row.beta)))}. A faster fall is faster mixing.`;
  return [
    card("Samplers", {}, table("samplers", SAMPLER_COLUMNS, rows, { pageRows: 24 })),
    columns(
      decays.some(Boolean) &&
        chart("Time correlation", { ...CORRELATION_AXES, series: decays }, { about: coldest }),
      against("Energy", "energy", { title: "Energy per variable" }, "Samplers that converge must agree."),
      against(
        "Speed",
        "ess_per_second",
        { title: "Effective samples a second", log: true },
        "With training and burn-in. Higher is better.",
      ),
      against(
        "Autocorrelation time",
        "tau",
        { title: "Sweeps", log: true },
        "Of the slowest observable. Lower is better.",
      ),
      against("Acceptance", "acceptance", { title: "Share accepted" }, "Of the network's moves."),
    ),
  ];
}

export function view({ job, result }) {
  if (!result?.table.length) return null;
  const panels = Map.groupBy(result.table, (row) => row.ensemble);
  const state = remember("panel", { title: result.table[0].ensemble });
  const rows = panels.get(state.title);
  const titles = Object.fromEntries([...panels.keys()].map((title) => [title, title]));
  return [
    panels.size > 1 && segments("Ensemble", titles, state.title, (title) => (state.title = title)),
    rows[0].sampler ? samplers(rows) : starts(job, result, rows),
    notes(result.notes),
  ];
}
