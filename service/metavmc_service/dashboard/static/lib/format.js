// Numbers and times as people read them. Each function gives null for a missing value.

const formats = new Map();

function formatted(value, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key))
    formats.set(key, new Intl.NumberFormat("en-US", { signDisplay: "negative", ...options }));
  return formats.get(key).format(value).replace("E", "e").replaceAll("-", "−");
}

const unlessMissing = (format) => (value, option) => (value == null ? null : format(value, option));

/** Whole numbers keep every digit. */
export const number = unlessMissing((value, digits = 8) => {
  const size = Math.abs(value);
  const precision = { maximumSignificantDigits: digits };
  if (size >= 1e16 || (size > 0 && size < 1e-4))
    return formatted(value, { ...precision, notation: "scientific" });
  return formatted(value, { ...precision, maximumFractionDigits: 0, roundingPriority: "morePrecision" });
});

/** Digits that the service has rounded, with separators and a true minus sign. */
export const typeset = (digits) =>
  digits
    .replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","))
    .replace(/e\+?(-?)0*/, "e$1")
    .replaceAll("-", "−");

/** A format that lines up the decimal points of these values. */
export function aligned(values) {
  const sizes = values.filter(Boolean).map(Math.abs);
  const [least, most] = ["min", "max"].map((pick) => sizes.reduce((a, b) => Math[pick](a, b), sizes[0]));
  if (sizes.every(Number.isInteger) || least < Math.max(1e-4, most / 1000) || most >= 1e16) return number;
  const decimals = Math.max(0, 7 - Math.floor(Math.log10(most)));
  const options = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return (value) => formatted(value, options);
}

export const plural = (count, noun, nouns = `${noun}s`) => `${number(count)} ${count === 1 ? noun : nouns}`;

export const duration = unlessMissing((seconds) => {
  if (seconds < 0.9995) return `${Math.round(1000 * Math.max(0, seconds))} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const [whole, minutes] = [Math.round(seconds), Math.round(seconds / 60)];
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

export const moment = unlessMissing((time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }),
);

export const ago = unlessMissing((time) => {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 60) return minutes < 1 ? "just now" : `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
});

export const capital = unlessMissing((text) => text.charAt(0).toUpperCase() + text.slice(1));

/** A name from the API, such as `burn_in`, as words. */
export const words = unlessMissing((name) => capital(name.replaceAll("_", " ")));

/** A message from the API as a sentence. A name at its start, such as `daily@2` or `betas:`, keeps its case. */
export const sentence = unlessMissing(
  (text) => (/^[a-z']+[ ,]/.test(text) ? capital(text) : text) + (/[.?!]$/.test(text) ? "" : "."),
);
