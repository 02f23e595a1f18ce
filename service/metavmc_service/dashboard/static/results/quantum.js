// Quantum ground states: the checks, the energy and the observables.

import { fixed, number, plural, short } from "../lib/format.js";
import { seriesColor } from "../lib/theme.js";
import { chart, seriesOf } from "../ui/chart.js";
import { card, estimate, facts, stats } from "../ui/parts.js";
import { numeric } from "../ui/table.js";
import { convergence, verdict } from "./verdict.js";

const V_SCORE = "The variance per spin, relative to the energy. Smaller is closer to an eigenstate.";

export const QUANTUM_COLUMNS = [
  numeric("Exact", (row) => row.quantum?.exact),
  numeric(
    "V-score",
    (row) => row.quantum?.v_score,
    (score) => number(score, 2),
    V_SCORE,
  ),
  { title: "Verdict", cell: (row) => row.quantum && convergence(row.quantum.converged) },
];

export function quantumVerdict(problems) {
  const judged = problems.filter((problem) => problem.quantum);
  const failed = judged.filter((problem) => !problem.quantum.converged);
  const isAlone = problems.length === 1;
  if (!judged.length) return false;
  if (!failed.length) {
    const title = isAlone ? "Converged" : `All ${plural(judged.length, "ground state")} converged`;
    return verdict(
      true,
      title,
      "Every check passed. Errors are statistical; a variational energy also lies a little above the true one.",
    );
  }
  const reasons = failed
    .slice(0, 50)
    .flatMap(({ name, quantum }) =>
      quantum.reasons.map((reason) => (isAlone ? reason : `${name}: ${reason}`)),
    );
  const title = isAlone
    ? "Not converged"
    : `${number(failed.length)} of ${plural(judged.length, "ground state")} did not converge`;
  return verdict(false, title, "Take such an energy only as an upper bound.", reasons);
}

export const quantumStats = ({ variational, quantum }) =>
  stats(
    ["Energy", estimate(variational), `From ${plural(quantum.samples, "fresh sample")}.`],
    ["Exact energy", number(quantum.exact), "By diagonalisation."],
    ["Relative error", number(quantum.relative_error, 2), "Against the exact energy."],
    ["V-score", number(quantum.v_score, 2), "Smaller is closer to an eigenstate."],
  );

export function meansCard(title, means) {
  const named = (prefix, values) =>
    Object.entries(values).map(([name, mean]) => [`${prefix} ${name}`, estimate(mean)]);
  const entries = [
    ["Energy per spin", estimate(means.energy_per_spin)],
    ...named("Magnetisation", means.magnetization),
    ...named("Correlation", means.correlations),
    ...named("Observable", means.observables),
  ];
  return card(
    title,
    { about: "Averaged over the sites, or over the coupled pairs." },
    facts(Object.fromEntries(entries)),
  );
}

function siteChart({ site_magnetization }) {
  const series = Object.entries(site_magnetization).map(([name, means], index) => {
    const sites = means.map((mean, site) => ({ site, mean }));
    return seriesOf(
      sites,
      (row) => row.site,
      (row) => row.mean,
      { name, color: seriesColor(index), style: "joined" },
    );
  });
  const figure = {
    x: { title: "Site", whole: true },
    y: { title: "Mean spin", range: [-1.05, 1.05] },
    series,
  };
  return chart("Magnetisation by site", figure, { about: "Along each axis, with one standard error." });
}

function networkCard({ network, sector, sign_free, variance, r_hat, tau }) {
  const symmetries = [
    network.spin_flip && "spin flip",
    network.translations > 1 && plural(network.translations, "translation"),
  ];
  const known = facts({
    Network: `${network.type}, with ${plural(network.parameters, "parameter")}`,
    Symmetries: symmetries.filter(Boolean).join(", ") || "none",
    Sector: sector && `${sector.conserved} ${number(sector.value)}`,
    "Sign problem": sign_free ? "no" : "yes",
    "Energy variance": short(variance),
    "R-hat": fixed(r_hat, 3),
    "Autocorrelation time": tau && `${short(tau)} sweeps`,
  });
  return card("Wavefunction", {}, known);
}

export const groundState = ({ quantum }) => [
  siteChart(quantum),
  meansCard("Observables", quantum),
  networkCard(quantum),
];
