// A meta-training job, and the scores that it gives its start.

import { path } from "../lib/api.js";
import { startName } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { number, plural } from "../lib/format.js";
import { color } from "../lib/theme.js";
import { badge, estimate, note, notes, stats } from "../ui/parts.js";
import { curveChart } from "./curves.js";

export const startLink = (start) => h("a", { href: path`#/initializations/${start.id}` }, startName(start));

/** A gain counts from two standard errors on. */
export function gainVerdict({ gain }) {
  if (Math.abs(gain.mean) <= 2 * gain.error) return badge("queued", "No clear gain");
  return gain.mean > 0 ? badge("succeeded", "Better") : badge("failed", "Worse");
}

export const scoreStats = (scores) => [
  ["Gain over a random start", estimate(scores.gain), gainVerdict(scores)],
  ["From this start", estimate(scores.learned), "The mean value after the inner steps."],
  [
    "From a random start",
    estimate(scores.random),
    `On the same ${plural(scores.problems, scores.unseen ? "unseen problem" : "training problem")}.`,
  ],
];

export const headline = ({ initialization, scores }) =>
  initialization && [startLink(initialization), scores && h("span.muted", " · gain ", estimate(scores.gain))];

export function view(state) {
  const { initialization, scores, best_step, outer_steps } = state.result ?? {};
  const kept = `The weights of outer step ${number(best_step)} of ${number(outer_steps)}.`;
  const unchanged = "No outer step did better, so the stored weights, and any gain, are those it began with.";
  return [
    initialization && best_step === 0 && note("warning", "Training added nothing", h("p", unchanged)),
    notes(state.result?.notes),
    initialization &&
      stats(["Stored as", startLink(initialization), kept], ...(scores ? scoreStats(scores) : [])),
    curveChart("Training curve", state, {
      x: "Outer step",
      y: "Value after the inner steps",
      names: { mean: "Training problems", validation: "Validation problems" },
      levels: [
        scores && {
          name: "A random start, on the test problems",
          level: scores.random.mean,
          color: color("muted"),
        },
      ],
      about:
        "Each step draws new problems; the band is one standard error. Validation chooses the weights to keep.",
    }),
  ];
}
