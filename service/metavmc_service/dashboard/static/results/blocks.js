// Draws the blocks of a summary, which `metavmc.summary.blocks` defines.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { save, writeCsv } from "../lib/files.js";
import { aligned, plural, sentence } from "../lib/format.js";
import { color, seriesColor, temperatureColor } from "../lib/theme.js";
import { loaded, remember } from "../lib/visit.js";
import { pictureCard } from "../pictures/picture.js";
import { chart } from "../ui/chart.js";
import { attempt } from "../ui/notices.js";
import { bullets, button, card, columns, empty, facts, note, segments, select, stats } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { drawCard } from "./draws.js";
import { orderOf, show } from "./values.js";

const FIRST_REASONS = 3;
const laidOut = new WeakMap();

export const getSummary = (job, query) => get(path`dashboard/jobs/${job.id}/summary`, query);

function notice({ tone, title, text, points, is_verdict }) {
  const first = is_verdict ? points.slice(0, FIRST_REASONS) : points;
  const rest = points.slice(first.length);
  const shown = note(
    tone,
    show(title),
    text && h("p", sentence(text)),
    first.length > 0 && bullets(first),
    rest.length > 0 && h("details", h("summary", plural(rest.length, "more reason")), bullets(rest)),
  );
  return is_verdict ? h(".verdict", shown) : shown;
}

export function factsView({ title, about, facts: all }) {
  const entries = all.map((fact) => [fact.title, show(fact.value), show(fact.remark)]);
  return title ? card(title, { about }, facts(Object.fromEntries(entries))) : stats(...entries);
}

function exportButton({ rows, columns: paths }, job) {
  const record = (row, place) => {
    row = { ...row, index: (job.spec.part?.first ?? 0) + place };
    const at = (address) => address.split(".").reduce((node, key) => node?.[key], row);
    return Object.fromEntries(Object.entries(paths).map(([name, address]) => [name, at(address)]));
  };
  const write = async () => writeCsv((await get(path`v1/jobs/${job.id}/best`))[rows].map(record));
  return button(`${rows}.csv`, "download", () => attempt(async () => save(`${rows}.csv`, await write())));
}

function tableColumn({ title, hint, cells, numeric, aligned: isAligned }) {
  const isNumber = (cell) => typeof cell === "number";
  const write = isAligned ? aligned(cells.filter(isNumber)) : show;
  return {
    title,
    hint,
    numeric: numeric || cells.some((cell) => isNumber(cell) || cell?.digits != null),
    cell: (row) => (isNumber(cells[row]) ? write : show)(cells[row]),
    order: (row) => orderOf(cells[row]),
  };
}

function tableView(block, { job, chosen, choose }) {
  if (block.is_cut) {
    const whole = loaded(`all rows ${job.finished_at}`, () => getSummary(job, { all_rows: true }));
    block = whole?.blocks.find(({ title }) => title === block.title) ?? block;
  }
  // A table may have 100,000 rows, so it is laid out once and not at each redraw.
  if (!laidOut.has(block))
    laidOut.set(block, [block.columns.map(tableColumn), [...block.columns[0].cells.keys()]]);
  let [[first, ...others], rows] = laidOut.get(block);
  const options = { pageRows: block.page_rows };
  if (block.chooses) {
    const { title, cell } = first;
    const link = (row) => h("button.link", { type: "button", "aria-pressed": row === chosen }, cell(row));
    first = { title, cell: link, order: (row) => row };
    const classOf = (row) => (row === chosen ? "clickable chosen" : "clickable");
    options.rowProps = (row) => ({ class: classOf(row), onclick: () => choose(row) });
  }
  const header = { about: block.about, tools: block.export && exportButton(block.export, job) };
  return card(block.title, header, table(block.title.toLowerCase(), [first, ...others], rows, options));
}

/** The chart against 1 / x, without its points at x = 0. */
function inverted({ x, series }) {
  const invert = (one) => {
    const kept = (values) => values?.filter((_, place) => one.x[place]);
    const [y, error, hollow] = [one.y, one.error, one.hollow].map(kept);
    return { ...one, x: kept(one.x).map((value) => 1 / value), y, error, hollow };
  };
  return { x: { title: x.inverse }, series: series.map(invert) };
}

function chartView(block, _, title = block.title, tools = null) {
  if (!block.series.length)
    return card(title, {}, empty("chart", "No steps yet", h("p", "The curve grows here as the job runs.")));
  const inkOf = ({ coldness, color: place, style }) => {
    if (coldness != null) return temperatureColor(coldness);
    return place == null ? color(style === "points" ? "faint" : "muted") : seriesColor(place);
  };
  let figure = { ...block, series: block.series.map((one) => ({ ...one, color: inkOf(one) })) };
  if (block.x.inverse) {
    const state = remember("temperature axis", { axis: block.series[0].x.includes(0) ? "β" : "T" });
    tools ??= segments("Temperature axis", { T: "T", β: "β" }, state.axis, (axis) => (state.axis = axis));
    if (state.axis === "T") figure = { ...figure, ...inverted(figure) };
  }
  const hollow = block.series.some((one) => one.hollow) && "A hollow mark did not converge.";
  const footer = [block.footer, hollow].filter(Boolean).join(" ");
  return chart(title, figure, { about: block.about, scale: block.scale, footer, tools });
}

function choice({ label, options, card: title }, page) {
  const names = Object.keys(options);
  const state = remember(`choice ${label}`, {});
  const name = names.includes(state.name) ? state.name : names[0];
  const picked = [Object.fromEntries(names.map((each) => [each, each])), name, (to) => (state.name = to)];
  if (title) return chartView(options[name][0], page, title, select({ "aria-label": label }, ...picked));
  return [names.length > 1 && segments(label, ...picked), blocksView(options[name], page)];
}

const VIEWS = {
  Chart: chartView,
  Choice: choice,
  Draws: (block, { job }) => drawCard(job, block),
  Facts: factsView,
  Heading: ({ text }) => h("h2.section", text),
  Notice: notice,
  Row: ({ blocks }, page) => columns(blocksView(blocks, page)),
  Solution: (block, { job }) => pictureCard(job, block),
  Table: tableView,
};

/** `page` is {job, chosen, choose}, where the last two are for the problem that is shown in full. */
export const blocksView = (blocks, page) => blocks.map((block) => VIEWS[block.part](block, page));
