// <plot-area>: draws a figure with Plotly, whose large script is loaded apart from the rest.
//
// A figure is {x, y, series, stages}, as in `Chart` of metavmc.summary.blocks, but with colours as #rrggbb.

import { channels, color, theme } from "../lib/theme.js";

const CONFIG = { displayModeBar: false, showTips: false, typesetMath: false, doubleClick: "autosize" };
const STYLES = {
  line: { mode: "lines" },
  dashed: { mode: "lines", line: { dash: "5px,4px", width: 1.5 } },
  steps: { mode: "lines", line: { shape: "hv" } },
  joined: { mode: "lines+markers" },
  points: { mode: "markers" },
};
/** Where a logarithmic axis of steps shows step 0. */
const LOG_ZERO = 0.4;
const MOST_DOTS = 20;

const SCRIPT = new URL("../plotly.min.js", import.meta.url);

let loading = null;

/** Fetches the script without running it, which would hold up the first view. */
export function preloadPlotly() {
  const link = { rel: "preload", as: "script", href: SCRIPT, fetchPriority: "low" };
  document.head.append(Object.assign(document.createElement("link"), link));
}

const nextPaint = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));

export function loadPlotly() {
  return (loading ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { onload: () => resolve(window.Plotly) });
    script.onerror = () => {
      loading = null;
      reject(new Error("The chart library could not be loaded. Reload the page."));
    };
    script.src = SCRIPT;
    document.head.append(script);
  }));
}

// Plotly reads some HTML in any label.
const asText = (text) => text?.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const translucent = (hex) => `rgba(${channels(hex)},0.18)`;

function traces({ name, color: ink, x, y, error, style = "line", hollow, unlisted }, { x: axis }) {
  if (axis.log && axis.whole) x = x.map((step) => step || LOG_ZERO);
  const look = STYLES[x.length === 1 ? "points" : style];
  const hasMarks = look.mode !== "lines";
  // Dots keep a short curve in sight where another lies on top of it.
  const mode = style === "line" && x.length <= MOST_DOTS ? "lines+markers" : look.mode;
  const trace = {
    x,
    y,
    name: asText(name),
    mode,
    showlegend: !unlisted,
    customdata: error ?? undefined,
    line: { color: ink, width: 2, simplify: false, ...look.line },
    marker: {
      size: hasMarks ? 7 : 5,
      color: hollow?.map((is) => (is ? color("surface") : ink)) ?? ink,
      line: { color: ink, width: 1.5 },
    },
    error_y: { visible: Boolean(error) && hasMarks, array: error ?? undefined, color: ink, thickness: 1.2, width: 3 },
    hovertemplate: `%{y:,.7~g}${error ? " ± %{customdata:.2~g}" : ""}`,
    hoverlabel: { namelength: -1 },
  };
  if (!error || hasMarks) return [trace];
  const edge = (sign) => y.map((value, k) => value + sign * (error[k] ?? 0));
  const band = {
    x: [...x, ...x.toReversed()],
    y: [...edge(1), ...edge(-1).reverse()],
    fill: "toself",
    mode: "none",
  };
  return [{ ...band, fillcolor: translucent(ink), hoverinfo: "skip", showlegend: false }, trace];
}

function axisLayout({ title, log, whole, names, range }, span) {
  const layout = {
    title: { text: asText(title), standoff: 10, font: { size: 12 } },
    type: log ? "log" : "linear",
    automargin: true,
    zeroline: false,
    gridcolor: color("grid"),
    range: range ?? undefined,
    exponentformat: "e",
    minexponent: 5,
    minorloglabels: "complete",
    separatethousands: true,
    spikecolor: color("faint"),
    spikethickness: -2,
    spikedash: "solid",
    hoverformat: whole ? ",.8~r" : ".5~g",
    nticks: 8,
    ticklabelstandoff: 5,
  };
  if (names) {
    const tickvals = names.map((_, place) => place);
    return { ...layout, tickvals, ticktext: names.map(asText), range: [-0.5, names.length - 0.5] };
  }
  if (log && whole) {
    const tickvals = [LOG_ZERO, ...Array.from({ length: 13 }, (_, power) => 10 ** power)];
    return { ...layout, tickvals, labelalias: { [LOG_ZERO]: "0" } };
  }
  return whole && span < 8 ? { ...layout, dtick: 1 } : layout;
}

function plot(figure, font) {
  const curves = figure.series.filter((series) => series.level == null);
  const across = ({ level, color: ink }) => ({
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: level,
    y1: level,
    line: { color: ink, width: 1.5, dash: "5px,4px" },
  });
  const levels = figure.series.filter((series) => series.level != null);
  const span = Math.max(...curves.map(({ x }) => x.at(-1) - x[0]));
  const shade = ({ first, last }) => ({
    type: "rect",
    yref: "paper",
    y0: 0,
    y1: 1,
    x0: first,
    x1: last,
    layer: "below",
    fillcolor: color("sunken"),
    line: { width: 0 },
  });
  const caption = ({ last, name }) => ({
    text: asText(name),
    x: figure.x.log ? Math.log10(last) : last,
    xanchor: "right",
    showarrow: false,
    yref: "paper",
    y: 1,
    yanchor: "bottom",
    font: { size: 11 },
  });
  const stages = figure.stages ?? [];
  // Unseen marks keep a line across the chart, and a curve's last step, off the very edge.
  const ends = curves.map(({ x, y }) => [x.at(-1), y.at(-1)]);
  const marks = [...ends, ...levels.map(({ level }) => [ends[0]?.[0], level])];
  const spacer = {
    x: marks.map(([x]) => x),
    y: marks.map(([, y]) => y),
    mode: "markers",
    opacity: 0,
    hoverinfo: "skip",
    showlegend: false,
  };
  const layout = {
    xaxis: { ...axisLayout(figure.x, span), showgrid: false, showline: true, linecolor: color("border") },
    yaxis: { ...axisLayout(figure.y), showspikes: false },
    shapes: [...stages.map(shade), ...levels.map(across)],
    annotations: stages.map(caption),
    font: { family: font, size: 12, color: color("muted") },
    hoverlabel: { bgcolor: color("surface"), bordercolor: color("border"), font: { color: color("text") } },
    hovermode: "x unified",
    hoverdistance: 120,
    showlegend: false,
    margin: { t: 20, r: 12, b: 44, l: 56 },
    paper_bgcolor: color("surface"),
    plot_bgcolor: color("surface"),
    uirevision: JSON.stringify([figure.x, figure.y]), // The user's zoom outlasts new points.
  };
  return { data: [...curves.flatMap((series) => traces(series, figure)), spacer], layout };
}

class PlotArea extends HTMLElement {
  #figure;
  #drawn;
  #resizing = new ResizeObserver(() => this.#draw());

  set figure(figure) {
    this.#figure = figure;
    this.#draw();
  }

  connectedCallback() {
    this.#resizing.observe(this);
  }

  disconnectedCallback() {
    this.#resizing.disconnect();
    window.Plotly?.purge(this);
  }

  /** A PNG, with the legend that the page otherwise draws itself. */
  async image() {
    const { data, layout } = plot(this.#figure, getComputedStyle(this).fontFamily);
    const legend = { showlegend: true, legend: { orientation: "h", y: 1.04, yanchor: "bottom" } };
    const options = { format: "png", width: 900, height: 520, scale: 2, imageDataOnly: true };
    const encoded = await (await loadPlotly()).toImage({ data, layout: { ...layout, ...legend } }, options);
    return Uint8Array.from(atob(encoded), (byte) => byte.charCodeAt(0));
  }

  async #draw() {
    if (!this.#drawn) await nextPaint();
    const Plotly = await loadPlotly().catch((error) => void (this.textContent = error.message));
    const size = { width: this.clientWidth, height: this.clientHeight };
    const wanted = JSON.stringify([this.#figure, size, theme()]);
    if (!Plotly || !size.width || wanted === this.#drawn) return;
    if (!this.#drawn) this.replaceChildren();
    this.#drawn = wanted;
    const { data, layout } = plot(this.#figure, getComputedStyle(this).fontFamily);
    await Plotly.react(this, data, { ...layout, ...size }, CONFIG);
  }
}

customElements.define("plot-area", PlotArea);
