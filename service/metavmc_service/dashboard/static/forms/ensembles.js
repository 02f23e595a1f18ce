// The main settings of each family of random problems.

import { ENSEMBLES } from "../lib/describe.js";
import { choiceField, numberField, requestOf, shapeField, valueOf } from "./fields.js";

const size = (initial, label = "Spins") => numberField("n", label, { initial });
const vertices = (initial) => size(initial, "Vertices");
const lattice = (initial) => shapeField("shape", "Lattice", { initial });
const density = (initial) => numberField("p", "Density", { initial });
const strength = (name, label, initial) => numberField(name, label, { initial });
const couplings = choiceField("distribution", "Couplings", { "": "Gaussian", pm1: "±1" });
const coloring = [vertices("100"), strength("colors", "Colours", "4"), strength("c", "Mean degree", "6")];

const FIELDS = {
  erdos_renyi: [vertices("50"), density("0.2")],
  random_regular: [vertices("100"), strength("d", "Degree", "3")],
  perturbed_graph: [vertices("50"), strength("sigma", "Noise σ", "0.3")],
  random_qubo: [size("100", "Variables"), density("0.5")],
  edwards_anderson: [lattice("8 × 8"), couplings],
  sk: [size("100"), couplings],
  ferromagnet: [lattice("16 × 16")],
  curie_weiss: [size("100")],
  random_coloring: coloring,
  planted_coloring: [...coloring, strength("beta", "Planted at β", "2")],
  transverse_ising: [lattice("12"), strength("field", "Transverse field", "1")],
  heisenberg: [lattice("12"), strength("field", "Field", "0")],
  xxz: [lattice("12"), strength("anisotropy", "Anisotropy", "0.5")],
  j1_j2: [lattice("4 × 4"), strength("j2", "J2", "0.5")],
  quantum_sk: [size("12"), strength("field", "Transverse field", "1")],
};
export const QUANTUM_FAMILIES = ["transverse_ising", "heisenberg", "xxz", "j1_j2", "quantum_sk"];
export const COLORING_FAMILIES = ["random_coloring", "planted_coloring"];

/** `family` is the one to begin with, and `without` those that the job cannot take. */
export function ensembleFields(values, { family, without = [] }) {
  const options = Object.fromEntries(Object.entries(ENSEMBLES).filter(([type]) => !without.includes(type)));
  const choice = choiceField("type", "Family", options, {
    key: `family-${family}`,
    initial: family,
    isWide: true,
  });
  const type = valueOf(choice, values);
  if (QUANTUM_FAMILIES.includes(type)) choice.hint = "In Pauli matrices: a coupling is four times S·S.";
  return [choice, ...FIELDS[type].map((field) => ({ ...field, key: `${type}-${field.name}` }))];
}

export const ensembleOf = (values, source) => requestOf(ensembleFields(values, source), values);
