// Files that the browser saves, and the CSV that goes into them.

const FORMULA = /^([=+\-@\t\r\n']|\s*=)/;

export function save(name, content) {
  const link = Object.assign(document.createElement("a"), { download: name });
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Text that a spreadsheet would run as a formula gets an apostrophe, as in the service's own files. */
function cell(value) {
  if (typeof value !== "string") return String(value ?? "");
  const text = FORMULA.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** With a column for every key of any record. Excel needs the byte-order mark for all but ASCII. */
export function writeCsv(records) {
  const columns = [...new Set(records.flatMap(Object.keys))];
  const rows = [columns, ...records.map((record) => columns.map((column) => record[column]))];
  const text = rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
  return /[^\0-\x7f]/.test(text) ? `\ufeff${text}` : text;
}
