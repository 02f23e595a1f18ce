// Whether numbers can be trusted, said before the numbers.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { badge, bullets, note } from "../ui/parts.js";

const FIRST_REASONS = 3;

export const convergence = (converged) =>
  converged ? badge("succeeded", "Converged") : badge("cancelled", "Not converged");

export function verdict(converged, title, meaning, reasons = []) {
  const rest = reasons.slice(FIRST_REASONS);
  return h(
    ".verdict",
    note(
      converged ? "good" : "warning",
      title,
      h("p", meaning),
      reasons.length > 0 && bullets(reasons.slice(0, FIRST_REASONS)),
      rest.length > 0 && h("details", h("summary", plural(rest.length, "more reason")), bullets(rest)),
    ),
  );
}
