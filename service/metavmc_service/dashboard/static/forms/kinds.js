// The short form of each job kind: {source, fields, advanced, subject}. `subject` names the problems.

import { ALGORITHMS, PRESETS, startName } from "../lib/describe.js";
import { COLORING_FAMILIES, QUANTUM_FAMILIES } from "./ensembles.js";
import {
  choiceField,
  FormError,
  numberField,
  numbersField,
  switchField,
  textField,
  valueOf,
} from "./fields.js";
import { familyOf, problemsOf } from "./sources.js";

export const PURPOSES = {
  fine_tune: "Find the best cut, assignment, colouring or ground state, with a bound where there is one.",
  sample: "Draw Boltzmann samples at several temperatures, and learn whether to trust them.",
  meta_train: "Learn a start from which a family's problems adapt in a few steps.",
  match: "Rank the stored starts for one problem, and get the best one's weights.",
  study: "Compare starts, or samplers, on the same unseen problems.",
};

const METHODS = {
  "": "Choose for me",
  local: "Local moves",
  parallel_tempering: "Parallel tempering",
  neural: "Neural moves",
  sequential_tempering: "Sequential tempering",
};
const SAMPLERS = ["local", "parallel_tempering", "neural"].map((method) => ({
  label: METHODS[method],
  method,
}));
const SUBJECTS = {
  starts: "Starts: random, built-in and newly trained",
  samplers: "Samplers: local, tempering and neural",
};

const optional = (name, label, placeholder, hint) => numberField(name, label, { placeholder, hint });
const betas = (initial) => numbersField("betas", "Inverse temperatures β", { initial, isWide: true });
const COMMON = [
  optional("seed", "Seed", "A new one"),
  choiceField("device", "Device", { "": "Any", cpu: "CPU", cuda: "GPU" }),
  optional("priority", "Priority", null, "Higher runs first."),
];

function startField(label, starts, auto) {
  const stored = starts.filter((start) => !start.sampler).map((start) => [start.id, startName(start)]);
  return choiceField("initialization", label, { "": auto, random: "Random", ...Object.fromEntries(stored) });
}

function solving(values, starts) {
  const source = { family: "random_regular", many: true };
  return {
    source,
    subject: () => ({ problems: problemsOf(values, source) }),
    fields: [
      optional("time_limit", "Time limit in seconds", "None", "More time buys a longer search."),
      startField("Start", starts, "The best stored one"),
    ],
    advanced: [
      optional("steps", "Network steps", "auto"),
      optional("keep", "Solutions to keep", "1"),
      optional("target", "Stop at this value", "None"),
      ...COMMON,
      switchField("refine", "Refine by annealing"),
      switchField("bound", "Bound the optimum"),
    ],
  };
}

function sampling(values) {
  const source = { family: "edwards_anderson", without: QUANTUM_FAMILIES, many: true };
  return {
    source,
    subject() {
      const problems = problemsOf(values, source);
      return problems.length > 1 || problems[0].count != null ? { problems } : { problem: problems[0] };
    },
    fields: [
      betas("0.25, 0.5, 0.75, 1, 1.5, 2"),
      choiceField("method", "Method", METHODS),
      optional("draws", "Draws of each chain", "1000"),
    ],
    advanced: [
      optional("chains", "Chains", "16"),
      optional("effort", "Effort", "1", "Scales the most work."),
      ...COMMON,
    ],
  };
}

function training(values, starts) {
  const source = { family: "perturbed_graph", without: COLORING_FAMILIES, isFamily: true };
  return {
    source,
    subject: () => ({ ensemble: familyOf(values, source) }),
    fields: [
      textField("name", "Name", { placeholder: "default", hint: "Stored as its next version." }),
      optional("outer_steps", "Outer steps", "auto"),
      optional("time_limit", "Time limit in seconds", "None", "Training fills it."),
      startField("Begin from", starts, "The built-in start"),
    ],
    advanced: [
      choiceField("algorithm", "Algorithm", { "": "Choose for me", ...ALGORITHMS }),
      optional("inner_steps", "Inner steps", "auto"),
      optional("tasks", "Problems a step", "auto"),
      ...COMMON,
      switchField("conditioned", "Serve problems of any size"),
    ],
  };
}

function matching(values) {
  const source = { family: "erdos_renyi", without: COLORING_FAMILIES };
  function subject() {
    const [problem, ...others] = problemsOf(values, source);
    if (others.length) throw new FormError("A match is for one problem. Remove the other files.");
    return { problem };
  }
  return {
    source,
    subject,
    fields: [optional("hidden", "Hidden units", "auto"), optional("seed", "Seed", "0")],
    advanced: COMMON.slice(1),
  };
}

function studying(values) {
  const presets = Object.entries(PRESETS).map(([preset, label]) => [preset, `Preset: ${label}`]);
  const options = { ...SUBJECTS, ...Object.fromEntries(presets) };
  const choice = choiceField("compare", "Compare", options, {
    initial: "starts",
    isLocal: true,
    isWide: true,
  });
  const what = valueOf(choice, values);
  if (what in PRESETS) return { subject: () => ({ preset: what }), fields: [choice], advanced: COMMON };
  const ofStarts = what === "starts";
  const source = ofStarts
    ? { family: "perturbed_graph", without: COLORING_FAMILIES, isFamily: true }
    : { family: "edwards_anderson", without: QUANTUM_FAMILIES, isFamily: true };
  return {
    source,
    subject: () => ({ ensemble: familyOf(values, source), ...(!ofStarts && { samplers: SAMPLERS }) }),
    fields: [
      choice,
      numberField("count", "Test problems", { key: `${what}-count`, initial: ofStarts ? "16" : "2" }),
      ofStarts ? numberField("steps", "Steps", { initial: "100" }) : betas("0.5, 1, 1.5"),
    ],
    advanced: COMMON,
  };
}

export const FORMS = {
  fine_tune: solving,
  sample: sampling,
  meta_train: training,
  match: matching,
  study: studying,
};
