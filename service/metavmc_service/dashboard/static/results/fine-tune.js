// A solving job: its value and bound, its curves, and a picture of the answer.

import { isLive, readingOf, startName, TYPES } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { save, writeCsv } from "../lib/files.js";
import { aligned, number, percent, plural, sentence, words } from "../lib/format.js";
import { color, seriesColor } from "../lib/theme.js";
import { remember } from "../lib/visit.js";
import { pictureCard } from "../pictures/picture.js";
import { chart, seriesOf } from "../ui/chart.js";
import { badge, button, card, columns, estimate, facts, note, notes, stats } from "../ui/parts.js";
import { numeric, table } from "../ui/table.js";
import { curveChart, FIRST_PART } from "./curves.js";
import { startLink } from "./meta-train.js";
import { groundState, meansCard, QUANTUM_COLUMNS, quantumStats, quantumVerdict } from "./quantum.js";
import { convergence } from "./verdict.js";

const OBJECTIVES = {
  maxcut: "Cut",
  qubo: "Objective",
  ising: "Energy",
  coloring: "Conflicts",
  pauli: "Energy",
};
const FINDERS = {
  initial: "your own solution",
  exact: "exact search",
  variational: "the network",
  refine: "local search",
};
const ENDINGS = {
  proof: ["Proof", "No solution is better."],
  target: ["Target", "A longer search may find better."],
  agreement: ["Agreement", "Independent runs kept finding one value. That is no proof."],
  effort: ["Spent effort", "The runs had not agreed yet. A time limit searches longer."],
  rounding: ["Rounding", "Nothing was left to search, but rounding rules out a proof."],
  tuning: ["End of tuning", "The network was all that ran."],
  time_limit: ["Time limit", "More time may find better."],
  cancelled: ["Cancel", "Resume goes on from here."],
};
const MOST_PLOTTED = 2000;

const average = (values) =>
  values.includes(null) ? null : values.reduce((a, b) => a + b, 0) / values.length;
const valueOf = (problem, show = number) =>
  problem.quantum ? estimate(problem.variational) : show(problem.value);
const gapOf = (problem) => (problem.optimal ? badge("succeeded", "Optimal") : percent(problem.gap));
const endingOf = (problem) => ENDINGS[problem.stopped_by]?.[0];
const targetOf = ({ target_reached }) =>
  target_reached == null ? null : target_reached ? "Reached" : "Missed";
/** A problem that the job has not begun has no size yet, and its `error` only says so. */
const isBegun = (problem) => problem.n > 0;

function objectiveOf(problems) {
  const types = new Set(problems.filter(isBegun).map(({ type }) => type));
  return types.size === 1 ? OBJECTIVES[[...types][0]] : "Value";
}

const soleGroup = ({ groups, problems }) => groups.find((group) => group.count === problems.length);

export function headline(result) {
  const { problems } = result;
  const answered = problems.filter((problem) => problem.value != null);
  const doubt = answered.some(({ quantum }) => quantum?.converged === false) && [" ", convergence(false)];
  const missed = result.target_reached === false && h("span.muted", " · target missed");
  if (problems.length === 1) {
    const [{ optimal, gap }] = problems;
    const proof = optimal ? " · optimal" : gap != null && ` · gap ${percent(gap)}`;
    const value = h("strong", valueOf(problems[0]));
    return answered.length
      ? [`${objectiveOf(problems)} `, value, h("span.muted", proof), missed, doubt]
      : null;
  }
  const { value: mean, identical } = soleGroup(result) ?? {};
  const share = `${number(answered.length)} of ${number(problems.length)} answered`;
  if (!mean) return [share, missed, doubt];
  return [
    "Mean ",
    h("strong", estimate(mean)),
    answered.length < problems.length && h("span.muted", ` · ${share}`),
    identical && h("span.muted", " · identical problems"),
    missed,
    doubt,
  ];
}

function answerStats(job, problem, latest = []) {
  if (problem.quantum) return quantumStats(problem);
  const { type, sense, value, bound, gap, optimal, found_by, variational } = problem;
  const [goal, side] = sense === "max" ? ["Higher", "Upper"] : ["Lower", "Lower"];
  return stats(
    [
      OBJECTIVES[type] + (isLive(job) ? " so far" : ""),
      number(value),
      [`${goal} is better.`, found_by && ` Found by ${FINDERS[found_by]}.`],
    ],
    [`${side} bound`, number(bound), "No solution can pass it."],
    optimal
      ? ["Gap", h("span.good", "Optimal"), "Proven: no solution is better."]
      : ["Gap", percent(gap), "The most by which it can miss the optimum."],
    endingOf(problem) && ["Stopped by", ...ENDINGS[problem.stopped_by]],
    variational && [
      "The network alone",
      estimate(variational),
      `Its mean; its best is ${number(variational.best)}.`,
    ],
    ...(variational ? [] : latest),
  );
}

/** What a running job's curve says, until its result does. */
function latestStats({ job, curve }) {
  const point = isLive(job) && curve.points.findLast((each) => each.mean != null && each.error != null);
  return point
    ? [
        ["The network's mean", estimate(point), "At its latest step."],
        ["Steps", number(curve.points.at(-1).step), "So far."],
      ]
    : [];
}

function overview(result) {
  const { problems } = result;
  const count = (suits) => problems.filter(suits).length;
  const answered = count((problem) => problem.value != null);
  const gaps = problems.map((problem) => (problem.optimal ? 0 : problem.gap)).filter((gap) => gap != null);
  const group = soleGroup(result);
  return stats(
    [
      `Mean ${objectiveOf(problems).toLowerCase()}`,
      estimate(group?.value),
      group?.identical
        ? "The problems are identical, so the error is over runs on one problem."
        : "With its standard error over the problems.",
    ],
    ["Answered", number(answered), `of ${plural(problems.length, "problem")}`],
    gaps.length > 0 && [
      "Proven optimal",
      number(count((problem) => problem.optimal)),
      `of ${plural(problems.length, "problem")}`,
    ],
    gaps.length > 0 && [
      "Mean gap",
      percent(average(gaps)),
      `The largest is ${percent(gaps.reduce((a, b) => Math.max(a, b)))}.`,
    ],
    group?.quantum && ["Mean exact energy", estimate(group.quantum.exact), "By diagonalisation."],
  );
}

function curves(state, problems) {
  const level = (name, values) => {
    const mean = values.length ? average(values) : null;
    return (
      mean != null && {
        name: problems.length > 1 ? `Mean ${name.toLowerCase()}` : name,
        level: mean,
        color: color("muted"),
      }
    );
  };
  const levels = [
    level(
      "Bound",
      problems.map((problem) => problem.bound),
    ),
    level(
      "Exact energy",
      problems.map((problem) => problem.quantum?.exact ?? null),
    ),
  ];
  const hasMean = state.curve.points.some((point) => "mean" in point);
  const band = hasMean ? "The band is one standard error." : "The best value as the search goes on.";
  const means = "Each point is a mean over the problems that were being solved at that step.";
  const footer = state.isSplit ? `${means} ${FIRST_PART}` : problems.length > 1 && means;
  const names = { mean: "Network's mean", best: "Best so far" };
  return curveChart("Learning curve", state, {
    y: objectiveOf(problems),
    names,
    levels: state.isSplit ? [] : levels,
    shaded: "refine",
    about: band,
    footer,
  });
}

function spread(rows) {
  const shown = rows.slice(0, MOST_PLOTTED);
  const points = (name, read, ink) =>
    seriesOf(shown, (row) => row.index, read, { name, color: ink, style: "points" });
  const series = [
    points("Bound", (row) => row.bound, color("faint")),
    points("Exact energy", (row) => row.quantum?.exact, color("faint")),
    points(objectiveOf(rows), (row) => (row.quantum ? row.variational : row.value), seriesColor(0)),
  ];
  const footer = rows.length > MOST_PLOTTED && `The first ${number(MOST_PLOTTED)} problems.`;
  const figure = { x: { title: "Problem", whole: true }, y: { title: objectiveOf(rows) }, series };
  return (
    series.some(Boolean) &&
    chart("Each problem", figure, { about: "Its answer, and how good one could be.", footer })
  );
}

function problemTable(rows, chosen, choose) {
  const isQuantum = rows.some((row) => row.quantum);
  const show = aligned(rows.flatMap((row) => [row.value, row.bound]));
  const name = (row) => h("button.link", { type: "button", "aria-pressed": row === chosen }, row.name);
  const remark = (row) =>
    row.error && h(isBegun(row) ? ".clamped" : "span.muted", { title: row.error }, sentence(row.error));
  const columns = [
    { title: "Problem", cell: name, order: (row) => row.index },
    { title: "Type", cell: (row) => TYPES[row.type] },
    numeric("Variables", (row) => row.n || null),
    { title: objectiveOf(rows), cell: (row) => valueOf(row, show), order: (row) => row.value, numeric: true },
    numeric("Bound", (row) => row.bound, show),
    { title: "Gap", cell: gapOf, order: (row) => (row.optimal ? 0 : row.gap), numeric: true },
    ...(isQuantum ? QUANTUM_COLUMNS : [{ title: "Found by", cell: (row) => words(FINDERS[row.found_by]) }]),
    { title: "Stopped by", cell: endingOf, order: (row) => endingOf(row) ?? "" },
    ...(rows.some(targetOf) ? [{ title: "Target", cell: targetOf }] : []),
    { title: "Remark", cell: remark },
  ];
  const record = ({
    index,
    source,
    type,
    n,
    sense,
    value,
    bound,
    gap,
    optimal,
    found_by,
    stopped_by,
    target_reached,
    error,
    quantum,
  }) => ({
    problem: index,
    file: source?.filename,
    type,
    n,
    sense,
    value,
    bound,
    gap,
    optimal,
    found_by,
    ...(isQuantum && { converged: quantum?.converged }),
    error,
    stopped_by,
    target_reached,
  });
  const tools = button("problems.csv", "download", () => save("problems.csv", writeCsv(rows.map(record))));
  const rowProps = (row) => ({
    class: row === chosen ? "clickable chosen" : "clickable",
    onclick: () => choose(row),
  });
  return card(
    "Problems",
    { about: "Choose one to see it below.", tools },
    table("problems", columns, rows, { rowProps, pageRows: 10 }),
  );
}

function groupTable({ groups, problems }) {
  const span = ({ first, count, identical }) =>
    `${number(first)} to ${number(first + count - 1)}${identical ? ", identical" : ""}`;
  const columns = [
    { title: "Problems", cell: span },
    numeric("Answered", (group) => group.answered),
    numeric("Mean value", (group) => group.value, estimate),
    numeric("The network alone", (group) => group.variational, estimate),
  ];
  return (
    groups.some((group) => group.count < problems.length) &&
    card("Families", {}, table("families", columns, groups))
  );
}

function about(problem) {
  const { type, n, source, start, steps, sweeps, stage_values, solutions } = problem;
  const stages = Object.entries(stage_values).map(([stage, value]) => [
    `Best of ${FINDERS[stage]}`,
    number(value),
  ]);
  return card(
    "How it was solved",
    {},
    facts({
      Problem: isBegun(problem) && `${TYPES[type]} with ${plural(n, "variable")}`,
      "Read as": readingOf(source),
      "Stopped by": problem.quantum && endingOf(problem),
      Target: targetOf(problem),
      Start: start && [
        start.initialization ? startLink(start.initialization) : startName(null),
        h("span.muted", ` · ${start.reason}`),
      ],
      Work:
        [steps && plural(steps, "network step"), sweeps && plural(sweeps, "search sweep")]
          .filter(Boolean)
          .join(", ") || null,
      ...Object.fromEntries(stages),
      "Next best":
        solutions?.length > 1 &&
        solutions
          .slice(1, 11)
          .map((other) => number(other.value))
          .join(" · "),
    }),
  );
}

function missedTarget(job, problems) {
  const { target } = job.spec;
  const misses = ({ value, sense }) => value == null || (sense === "max" ? value < target : value > target);
  const count = target == null || isLive(job) ? 0 : problems.filter(misses).length;
  const where = problems.length > 1 ? ` in ${plural(count, "problem")}` : "";
  return count > 0 && note("warning", null, `The target ${number(target)} was not reached${where}.`);
}

/** `beside` shares a row with the picture. */
const answer = (job, problem, beside) => [
  problem.error &&
    note(isBegun(problem) ? "bad" : "plain", "This problem has no answer", h("p", sentence(problem.error))),
  columns(beside, problem.solution && pictureCard(job, problem), problem.quantum && groundState(problem)),
  notes(problem.notes.filter((text) => !problem.quantum?.reasons.some((reason) => text.includes(reason)))),
];

export function view(state) {
  const { job, result } = state;
  const first = job.spec.part?.first ?? 0;
  const rows = (result?.problems ?? []).map((problem, place) => ({
    ...problem,
    index: first + place,
    name: problem.source?.filename ?? `Problem ${first + place}`,
  }));
  const verdict = [quantumVerdict(rows), missedTarget(job, rows), notes(result?.notes)];
  if (rows.length <= 1) {
    const [problem] = rows;
    const curve = curves(state, rows);
    return [
      verdict,
      problem && answerStats(job, problem, latestStats(state)),
      problem ? [answer(job, problem, curve), about(problem)] : [false, columns(curve)],
    ];
  }
  const choice = remember("problem", { index: first });
  const chosen = rows[choice.index - first];
  const { quantum: averages, identical } = soleGroup(result) ?? {};
  // Means matter for a family. For files, each one's own answer comes first.
  const charts = columns(curves(state, rows), spread(rows));
  return [
    verdict,
    overview(result),
    result.groups.length > 0 && charts,
    averages && meansCard(identical ? "Means over runs on one problem" : "Disorder averages", averages),
    groupTable(result),
    problemTable(rows, chosen, (row) => (choice.index = row.index)),
    h("h2.section", chosen.name),
    chosen.quantum && quantumVerdict([chosen]),
    answerStats(job, chosen),
    answer(job, chosen, about(chosen)),
    result.groups.length === 0 && [h("h2.section", "All problems"), charts],
  ];
}
