// A chart in its card, with a legend that the keyboard can use too.

import { h } from "../lib/dom.js";
import { save } from "../lib/files.js";
import { remember } from "../lib/visit.js";
import { attempt } from "./notices.js";
import { card, iconButton, segments } from "./parts.js";
import "./plotly.js";

const SCALES = { linear: "Linear", log: "Log" };

/** `scale` offers a logarithmic x axis, and names the one to begin with. Series of one name hide together. */
export function chart(title, figure, { about, tools, scale, footer } = {}) {
  const state = remember(`chart ${title}`, { hidden: new Set() });
  const series = figure.series.filter(Boolean);
  const shown = series.filter((one) => !state.hidden.has(one.name));
  scale &&= state.scale ?? scale;
  const x = scale ? { ...figure.x, log: scale === "log" } : figure.x;

  function entry(one) {
    const onclick = () => state.hidden.delete(one.name) || state.hidden.add(one.name);
    const swatch = h("span.swatch", { class: one.level == null ? one.style : "dashed", style: { color: one.color } });
    return h(
      "button",
      { type: "button", "aria-pressed": !state.hidden.has(one.name), onclick },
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
