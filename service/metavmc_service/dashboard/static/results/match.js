// A match: the stored starts, ranked for one problem.

import { startName } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { seriesColor } from "../lib/theme.js";
import { chart, seriesOf } from "../ui/chart.js";
import { card, columns, estimate, note, notes } from "../ui/parts.js";
import { numeric, table } from "../ui/table.js";
import { startLink } from "./meta-train.js";

const linkOrRandom = ({ initialization }) => (initialization ? startLink(initialization) : "a random start");

export const headline = (result) => ["Chose ", linkOrRandom(result)];

export function view({ result }) {
  if (!result) return null;
  const tried = result.candidates.filter((candidate) => candidate.score);
  const look = { name: "Score", color: seriesColor(0), style: "points" };
  const figure = {
    x: { title: "Start, best first", names: tried.map(({ initialization }) => startName(initialization)) },
    y: { title: "Mean value in the trial" },
    series: [
      seriesOf(
        tried,
        (candidate) => tried.indexOf(candidate),
        (candidate) => candidate.score,
        look,
      ),
    ],
  };
  const ranking = [
    { title: "Start", cell: ({ initialization }) => (initialization ? startLink(initialization) : "random") },
    numeric("Score", (candidate) => candidate.score, estimate),
    { title: "Remark", cell: (candidate) => sentence(candidate.reason) },
  ];
  return [
    h(".verdict", note("good", headline(result), h("p", sentence(result.reason)))),
    notes(result.notes),
    columns(
      chart("Trial", figure, { about: "A few steps from each start, with one standard error." }),
      card("Candidates", { about: "Best first." }, table("candidates", ranking, result.candidates)),
    ),
  ];
}
