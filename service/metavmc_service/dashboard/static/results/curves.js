// The curves that a job reports as it runs.

import { isLive } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { number, words } from "../lib/format.js";
import { seriesColor } from "../lib/theme.js";
import { chart, seriesOf } from "../ui/chart.js";
import { card, empty } from "../ui/parts.js";

export const STEP_AXIS = { title: "Step", whole: true };
export const CURVES = {
  mean: { label: "Mean", style: "line", read: (point) => (point.mean == null ? null : point) },
  best: { label: "Best so far", style: "steps", read: (point) => point.best },
  validation: { label: "Validation", style: "joined", read: (point) => point.validation },
};
export const FIRST_PART =
  "A job that workers share draws only its first part; each child job has its own curve.";
const MOST_STAGES = 6;

export const curveSeries = (curve, name, look) =>
  seriesOf(curve.points, (point) => point.step, CURVES[name].read, { style: CURVES[name].style, ...look });

/** The stretches of `points` in the given stage, to shade. */
function stretches(points, stage) {
  const found = [];
  points.forEach((point, index) => {
    if (point.stage !== stage) return;
    const before = points[index - 1];
    if (before?.stage !== stage) found.push({ name: words(stage), from: (before ?? point).step });
    found.at(-1).to = point.step;
  });
  return found.length <= MOST_STAGES && points.some((point) => point.stage !== stage) ? found : [];
}

/** `names` gives the legend's name for each curve to show, and `shaded` the stage that stands out. */
export function curveChart(
  title,
  { job, curve },
  { y, x = "Step", names, levels = [], shaded, about, footer },
) {
  const series = Object.entries(names).map(([key, name], index) =>
    curveSeries(curve, key, { name, color: seriesColor(index) }),
  );
  if (!series.some(Boolean)) {
    const isComing = isLive(job) && !job.progress?.stage.includes("child");
    return (
      isComing &&
      card(title, {}, empty("chart", "No steps yet", h("p", "The curve grows here as the job runs.")))
    );
  }
  const stages = stretches(curve.points, shaded);
  const figure = { x: { ...STEP_AXIS, title: x }, y: { title: y }, series: [...series, ...levels], stages };
  const isThinned = curve.count > curve.points.length;
  const thinning =
    isThinned && `${number(curve.points.length)} of ${number(curve.count)} points; metrics.csv has them all.`;
  footer = [footer, thinning].filter(Boolean).join(" ");
  return chart(title, figure, { about, footer, scale: curve.points.at(-1).step > 500 ? "log" : "linear" });
}
