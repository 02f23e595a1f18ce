// A summary's values: text, a number, a Number that the service has rounded, a Styled, or a list of these.

import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, sentence, typeset } from "../lib/format.js";
import { badge } from "../ui/parts.js";

const BADGES = { good: "succeeded", warning: "cancelled", bad: "failed", plain: "queued" };
const STYLES = {
  strong: (content) => h("strong", content),
  muted: (content) => h("span.muted", content),
  good: (content) => h("span.good", content),
  sentence,
  message: (text) => h(".clamped", { title: text }, sentence(text)),
};

export function show(value) {
  if (value == null || typeof value === "string") return value;
  if (typeof value !== "object") return number(Number(value));
  if (Array.isArray(value)) return value.map(show);
  if ("digits" in value) {
    const error = Number(value.error) > 0 && h("span.error", ` ± ${typeset(value.error)}`);
    const write = typeof value.digits === "string" ? typeset : number;
    return h("span.estimate", write(value.digits), error);
  }
  const { style, hint, start_id } = value;
  const content = value.badge ? badge(BADGES[value.badge], value.content) : show(value.content);
  if (start_id) return h("a", { href: path`#/initializations/${start_id}` }, content);
  return hint ? h("span", { title: hint }, content) : (STYLES[style]?.(content) ?? content);
}

export const orderOf = (value) => value?.value ?? (value?.content ? orderOf(value.content) : value);
