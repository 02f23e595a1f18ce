// A chart in its card, with a legend that the keyboard can use too.

import { h } from "../lib/dom.js";
import { save } from "../lib/files.js";
import { remember } from "../lib/visit.js";
import { attempt } from "./notices.js";
import { card, iconButton, segments } from "./parts.js";
import "./plotly.js";

const SCALES = { linear: "Linear", log: "Log" };

/** A series from rows. `y` gives a number, an estimate, or null to leave the row out. */
export function seriesOf(rows, x, y, look) {
  rows = rows.filter((row) => x(row) != null && y(row) != null);
  const values = rows.map(y);
  const error = values.some((value) => value.error != null)
    ? values.map((value) => value.error ?? 0)
    : undefined;
  const hollow = rows.some((row) => row.converged === false) ? rows.map((row) => !row.converged) : undefined;
  return (
    rows.length > 0 && {
      ...look,
      x: rows.map(x),
      y: values.map((value) => value.mean ?? value),
      error,
      hollow,
    }
  );
}

/** `scale` offers a logarithmic x axis, and names the one to begin with. Series of one `group` hide together. */
export function chart(title, figure, { about, tools, scale, footer } = {}) {
  const state = remember(`chart ${title}`, { hidden: new Set() });
  const series = figure.series.filter(Boolean);
  const groupOf = (one) => one.group ?? one.name;
  const shown = series.filter((one) => !state.hidden.has(groupOf(one)));
  scale &&= state.scale ?? scale;
  const x = scale ? { ...figure.x, log: scale === "log" } : figure.x;

  function entry(one) {
    const group = groupOf(one);
    const onclick = () => state.hidden.delete(group) || state.hidden.add(group);
    const swatch = h("span.swatch", { class: one.x ? one.style : "dashed", style: { color: one.color } });
    return h(
      "button",
      { type: "button", "aria-pressed": !state.hidden.has(group), onclick },
      swatch,
      one.name,
    );
  }

  const saveImage = ({ target }) =>
    attempt(async () => save("chart.png", await target.closest(".card").querySelector("plot-area").image()));
  const allTools = [
    tools,
    scale && segments("Scale of the x axis", SCALES, scale, (chosen) => (state.scale = chosen)),
    iconButton("Save the chart as PNG", "download", saveImage),
  ];
  const label = `${figure.y.title} against ${figure.x.title}`;
  return card(
    title,
    { about, tools: allTools },
    h("plot-area", { figure: { ...figure, x, series: shown }, role: "img", "aria-label": label }),
    h(".legend", series.length > 1 && series.filter((one) => !one.unlisted).map(entry)),
    footer && h("p.footnote", footer),
  );
}
