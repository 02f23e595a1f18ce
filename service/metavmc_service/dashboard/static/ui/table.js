// Tables. A column is {title, cell(row), numeric, order(row), hint, class}; one with no content is left out.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { remember } from "../lib/visit.js";
import { button } from "./parts.js";

const PAGE_ROWS = 15;

export const numeric = (title, read, show = number, hint = null) => ({
  title,
  hint,
  numeric: true,
  cell: (row) => show(read(row)),
  order: (row) => read(row)?.value ?? read(row),
});

export const pager = (text, previous, next) =>
  (previous || next) &&
  h(
    "footer.pager",
    h("span.muted", text),
    button("Previous", null, previous, { disabled: !previous }),
    button("Next", null, next, { disabled: !next }),
  );

function sorted(rows, column, direction) {
  if (!column) return rows;
  const keyed = rows.map((row) => [column.order(row), row]);
  keyed.sort(([a], [b]) => (a == null) - (b == null) || direction * ((a > b) - (a < b)));
  return keyed.map(([, row]) => row);
}

/** `name` keeps the order and the page apart from those of other tables. */
export function table(name, columns, rows, { rowProps = () => ({}), pageRows = PAGE_ROWS } = {}) {
  const state = remember(`table ${name}`, { page: 0, by: null, direction: 1 });
  columns = columns.filter((column) => column && rows.some((row) => (column.cell(row) ?? false) !== false));
  const first = pageRows * Math.min(state.page, Math.ceil(rows.length / pageRows) - 1);
  const orderedBy = columns.find((column) => column.title === state.by);
  const shown = sorted(rows, orderedBy, state.direction).slice(first, first + pageRows);
  const classOf = (column) => (column.numeric ? `number ${column.class ?? ""}` : column.class);

  function head(column) {
    const { title, order, hint } = column;
    const isChosen = column === orderedBy;
    const onclick = () =>
      Object.assign(state, { by: title, direction: isChosen ? -state.direction : 1, page: 0 });
    const sorting = isChosen ? (state.direction > 0 ? "ascending" : "descending") : null;
    const label = order && rows.length > 2 ? h("button", { type: "button", onclick }, title) : title;
    return h("th", { scope: "col", class: classOf(column), title: hint, "aria-sort": sorting }, label);
  }

  const line = (row) =>
    h(
      "tr",
      rowProps(row),
      columns.map((column) => h("td", { class: classOf(column) }, column.cell(row) ?? "–")),
    );
  const turn = (pages) => () => (state.page = first / pageRows + pages);
  return h(
    ".table",
    h(
      ".scroller",
      { tabindex: 0, role: "group", "aria-label": `Table: ${name}` },
      h("table", h("thead", h("tr", columns.map(head))), h("tbody", shown.map(line))),
    ),
    pager(
      `${number(first + 1)}–${number(first + shown.length)} of ${number(rows.length)}`,
      first > 0 ? turn(-1) : null,
      first + pageRows < rows.length ? turn(1) : null,
    ),
  );
}
