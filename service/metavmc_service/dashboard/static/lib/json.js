// JSON in which whole numbers stay exact. Seeds and labels may have 63 bits, and a JavaScript number has 53.

const LONG_INTEGER = /[:,[]\s*-?\d{16,}\s*[,\]}]/;
const WIDTH = 56;

export const exactNumber = (text) =>
  /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text);

export function parseJson(text) {
  if (!LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context ? exactNumber(context.source) : value,
  );
}

/** Indented, with short parts on one line. `words` respells true, false and null. */
export function writeJson(value, { words = {}, step = "  " } = {}) {
  function write(node, indent, used = 0) {
    if (typeof node === "string") return JSON.stringify(node);
    if (node === null || typeof node !== "object") return words[node] ?? String(node);
    const inner = indent + step;
    const isList = Array.isArray(node);
    const parts = Object.entries(node)
      .filter(([, part]) => part !== undefined)
      .map(([key, part]) =>
        isList ? write(part, inner) : `${JSON.stringify(key)}: ${write(part, inner, key.length)}`,
      );
    const [open, close] = isList ? "[]" : "{}";
    const line = parts.join(", ");
    const isFlat = isList && node.every((part) => typeof part === "number");
    if (isFlat || (inner.length + used + line.length <= WIDTH && !line.includes("\n")))
      return open + line + close;
    return `${open}\n${inner}${parts.join(`,\n${inner}`)}\n${indent}${close}`;
  }
  return write(value, "");
}
