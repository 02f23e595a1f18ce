// A sampling job's states as a picture, for a chosen problem, temperature and chain.

import { get, path } from "../lib/api.js";
import { loaded, remember } from "../lib/visit.js";
import { pictureCard } from "../pictures/picture.js";
import { badge, card, loading, select } from "../ui/parts.js";

const TITLE = "Last draw";

export function drawCard(job, { problems, temperatures }) {
  const choice = remember("draw", { problem: 0, temperature: null, chain: 0 });
  const kept = loaded(`states ${choice.problem} ${job.finished_at}`, () =>
    get(path`dashboard/jobs/${job.id}/states/${choice.problem}`),
  );
  if (!kept) return kept === undefined && card(TITLE, {}, loading());
  choice.temperature ??= kept.length - 1;
  const [type, n, converged] = problems[choice.problem];
  const { temperature, states } = kept[choice.temperature];
  const picker = (label, key, names) =>
    names.length > 1 &&
    select({ "aria-label": label }, names, String(choice[key]), (place) => (choice[key] = Number(place)));
  const numbered = (label, items) => items.map((_, place) => `${label} ${place}`);
  const betas = kept.map((each) => temperatures[each.temperature]);
  const controls = [
    picker("Problem", "problem", numbered("Problem", problems)),
    picker("Temperature", "temperature", betas),
    picker("Chain", "chain", numbered("Chain", states)),
    !converged[temperature] && badge("cancelled", "Not converged"),
  ];
  const [solution, value] = [states[choice.chain], `${temperature} ${choice.chain}`];
  return pictureCard(job, { index: choice.problem, n, type, solution, value }, { title: TITLE, controls });
}
