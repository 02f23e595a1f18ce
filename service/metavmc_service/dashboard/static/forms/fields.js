// Form fields. A field is {name, label, read, initial, placeholder, hint, options}, where `name` is its dotted
// path in the request. `read` turns the typed text into a value, and an empty field leaves the default.

import { h } from "../lib/dom.js";
import { exactNumber } from "../lib/json.js";
import { select } from "../ui/parts.js";

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?$/i;

export class FormError extends Error {}

function readNumber(text) {
  text = text.replaceAll("−", "-");
  if (!NUMBER.test(text)) throw new FormError(`“${text}” is not a number such as 1000 or 0.5`);
  return exactNumber(text);
}

function readNumbers(text) {
  if (/\d,\d/.test(text) && !text.includes(".")) {
    throw new FormError(`“${text}” could be a list or a decimal: write 0.5, and a space after each comma`);
  }
  return text
    .split(/[\s,;]+/)
    .filter(Boolean)
    .map(readNumber);
}

const readShape = (text) =>
  text
    .split(/[\s,x×*]+/i)
    .filter(Boolean)
    .map(readNumber);

const maker = (read) => (name, label, more) => ({ name, label, read, ...more });
export const numberField = maker(readNumber);
export const numbersField = maker(readNumbers);
export const shapeField = maker(readShape);
export const textField = maker(String);
export const choiceField = (name, label, options, more) => textField(name, label, { options, ...more });
/** On by default. */
export const switchField = (name, label) => ({ name, label, initial: true, isSwitch: true });

export const valueOf = (field, values) => values[field.key ?? field.name] ?? field.initial ?? "";

/** The part of a request that the fields give. Throws a FormError that names the field. */
export function requestOf(fields, values) {
  const request = {};
  for (const field of fields.filter((each) => each && !each.isLocal)) {
    const given = valueOf(field, values);
    if (field.isSwitch ? given : !given.trim()) continue;
    const parts = field.name.split(".");
    const holder = parts.slice(0, -1).reduce((node, part) => (node[part] ??= {}), request);
    try {
      holder[parts.at(-1)] = field.isSwitch ? given : field.read(given.trim());
    } catch (error) {
      throw new FormError(`${field.label}: ${error.message}.`);
    }
  }
  return request;
}

function control(field, values, changed) {
  const { name, label, hint, options, placeholder } = field;
  const [key, value] = [field.key ?? name, valueOf(field, values)];
  const set = (given) => (values[key] = given);
  if (field.isSwitch) {
    return h(
      "label.check",
      { key },
      h("input", { type: "checkbox", checked: value, onchange: () => set(!value) }),
      label,
    );
  }
  const props = { id: `field-${key}`, "aria-describedby": hint && `hint-${key}` };
  const typed = {
    placeholder,
    value,
    autocomplete: "off",
    oninput: (event) => set(event.target.value),
    onchange: changed,
  };
  const input = options
    ? select(props, options, value, (given) => (set(given), changed?.()))
    : h("input", { ...props, ...typed });
  const remark = hint && h("small", { id: `hint-${key}` }, hint);
  return h(
    ".field",
    { key, class: field.isWide && "wide" },
    h("label", { for: props.id }, label),
    input,
    remark,
  );
}

export const fieldGrid = (fields, values, changed) =>
  h(
    ".fields",
    fields.map((field) => field && control(field, values, changed)),
  );
