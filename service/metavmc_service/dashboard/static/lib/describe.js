// Jobs, problems and ensembles in a few words.

import { everyItem, get, path } from "./api.js";
import { number, plural, words } from "./format.js";
import { loaded } from "./visit.js";

export const KINDS = {
  fine_tune: "Solve",
  sample: "Sample",
  meta_train: "Meta-train",
  match: "Match",
  study: "Study",
};
export const TYPES = {
  maxcut: "Max-Cut",
  qubo: "QUBO",
  ising: "Ising",
  coloring: "Colouring",
  pauli: "Quantum",
};
export const ENSEMBLES = {
  erdos_renyi: "Erdős–Rényi graph",
  random_regular: "Random regular graph",
  perturbed_graph: "Perturbed graph",
  random_qubo: "Random QUBO",
  edwards_anderson: "Edwards–Anderson glass",
  sk: "Sherrington–Kirkpatrick glass",
  ferromagnet: "Ising ferromagnet",
  curie_weiss: "Curie–Weiss magnet",
  random_coloring: "Random colouring",
  planted_coloring: "Planted colouring",
  transverse_ising: "Transverse-field Ising",
  heisenberg: "Heisenberg magnet",
  xxz: "XXZ magnet",
  j1_j2: "J1–J2 magnet",
  quantum_sk: "Quantum SK glass",
};
export const PRESETS = {
  figure1: "Learned starts on perturbed graphs",
  ea2d: "Samplers on a 2D spin glass",
  ea3d: "Samplers on a 3D spin glass",
  coloring: "Samplers on a random colouring",
};
export const ALGORITHMS = {
  fomaml: "First-order MAML",
  maml: "MAML",
  reptile: "Reptile",
  multitask: "Multi-task",
  pretrain: "Pre-training",
};

export const isLive = (job) => job.status === "queued" || job.status === "running";
export const shortId = (id) => id.slice(0, 8);
export const startName = (start) => (start ? `${start.name}@${start.version}` : "random");
export const problemCount = (entries) => entries.reduce((sum, entry) => sum + (entry.count ?? 1), 0);
export const problemName = (info) => info.source?.filename ?? `${TYPES[info.type]}, n = ${number(info.n)}`;
export const readingOf = (source) => source && `${source.format}. ${source.notes.join(" ")}`;

const storedProblem = (id) => loaded(`problem ${id}`, () => get(path`v1/problems/${id}`));
export const storedStarts = () => loaded("starts", () => everyItem("v1/initializations")) ?? [];

export function runSeconds(job) {
  const end = job.finished_at ? new Date(job.finished_at) : Date.now();
  return job.started_at ? (end - new Date(job.started_at)) / 1000 : null;
}

const size = (given) => (Array.isArray(given) ? given.join("–") : number(given));

export function ensembleName(ensemble) {
  const families = ensemble.problems?.filter((entry) => entry.ensemble).length;
  if (ensemble.problems) return families > 1 ? `A mix of ${families} families` : listName(ensemble.problems);
  if (ensemble.base) return `Variations of ${entryName(ensemble.base)}`;
  const n = ensemble.n ?? ensemble.graph?.n;
  const sides = ensemble.shape?.length > 1 && ensemble.shape.map(size).join(" × ");
  const extent = sides || ((n ?? ensemble.shape) && `n = ${size(n ?? ensemble.shape[0])}`);
  const noise = ensemble.sigma != null && `σ = ${ensemble.sigma}`;
  const settings = [extent, noise].filter(Boolean).map((text) => text.replaceAll(" ", "\u00a0"));
  return [ENSEMBLES[ensemble.type] ?? words(ensemble.type), ...settings].join(", ");
}

export function entryName(entry) {
  if (entry.ensemble) return ensembleName(entry.ensemble);
  if (entry.source?.filename) return entry.source.filename;
  // The entry's own source counts, even if it is null: the stored one may be that of a later upload.
  const info = entry.id ? storedProblem(entry.id) : entry;
  return info ? problemName({ ...info, ...entry }) : "…";
}

function listName(entries) {
  const [first, count] = [entryName(entries[0]), problemCount(entries)];
  if (entries.length > 1) return `${first} and ${number(count - 1)} more`;
  return count > 1 ? `${first} (${plural(count, "problem")})` : first;
}

export function jobTitle({ kind, spec }) {
  if (kind === "meta_train") return `${spec.name}: ${ensembleName(spec.ensemble)}`;
  if (kind === "study")
    return spec.ensemble ? ensembleName(spec.ensemble) : (PRESETS[spec.preset] ?? "Ensembles");
  if (spec.state) return `The wavefunction of job ${shortId(spec.state.job_id)}`;
  if (!spec.part) return listName(spec.problems ?? [spec.problem]);
  const { first, end } = spec.part;
  const which = end - first > 1 ? `Problems ${number(first)} to` : "Problem";
  return `${which} ${number(end - 1)} of ${listName(spec.problems)}`;
}

/** The kind, with the setting that best tells a job from its siblings. */
export function jobSetting({ kind, spec }) {
  const start = spec.initialization;
  const isStored = kind === "fine_tune" && !["auto", "random"].includes(start);
  const stored = isStored && storedStarts().find(({ id }) => id === start);
  const betas =
    spec.betas?.length === 1
      ? `β = ${spec.betas[0]}`
      : spec.betas && plural(spec.betas.length, "temperature");
  const details = {
    fine_tune: [stored ? `from ${startName(stored)}` : start === "random" && "from a random start"],
    sample: [betas, spec.method !== "auto" && spec.method?.replaceAll("_", " ")],
    meta_train: [ALGORITHMS[spec.algorithm]],
  };
  return [KINDS[kind], ...(details[kind] ?? [])].filter(Boolean).join(" · ");
}
