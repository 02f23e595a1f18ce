// A live page of jobs: the top-level ones, or the children of one.

import { get, path, withQuery } from "../lib/api.js";
import { isLive, jobSetting, jobTitle, runSeconds, shortId } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { capital, duration, number, words } from "../lib/format.js";
import { loaded, watch } from "../lib/visit.js";
import { show } from "../results/values.js";
import { icon } from "./icons.js";
import { jobActions } from "./job-actions.js";
import { badge, time } from "./parts.js";
import { numeric, pager, table } from "./table.js";

const PAGE_JOBS = 25;
const [LIVE_MS, IDLE_MS] = [700, 3000];

const isWithChildren = (progress) => progress?.stage === "waiting for child jobs";

/** A job that waits for its children is at work, though the queue holds it. */
export const statusBadge = (job) =>
  job.status === "queued" && isWithChildren(job.progress)
    ? badge("running", "Running")
    : badge(job.status, capital(job.status));

export function progressBar({ progress }) {
  const share = Math.floor(100 * (progress?.fraction ?? 0));
  const best = progress?.best != null && !isWithChildren(progress) && ` · best ${number(progress.best, 6)}`;
  const aria = { role: "progressbar", "aria-label": "Progress", "aria-valuenow": share };
  return h(
    ".progress",
    h(
      ".caption",
      h("span", words(progress?.stage) ?? "Waiting for its turn", best),
      h("span.number", `${share}%`),
    ),
    h(".track", aria, h(".fill", { style: { width: `${share}%` } })),
  );
}

export const jobLink = (job) =>
  h(
    ".named",
    h("a", { href: path`#/jobs/${job.id}` }, jobTitle(job)),
    h("small", jobSetting(job), " · ", h("code", shortId(job.id))),
  );

export function outcome(job) {
  if (isLive(job)) return progressBar(job);
  if (job.error) return h(".clamped", { title: job.error }, job.error);
  const load = () => get(path`dashboard/jobs/${job.id}/headline`);
  return show(loaded(`outcome ${job.id} ${job.finished_at}`, load)) ?? "";
}

export const JOB_COLUMNS = [
  { title: "Job", cell: jobLink, class: "lead" },
  { title: "Status", cell: statusBadge },
  { title: "Outcome", cell: outcome, class: "outcome" },
  { ...numeric("Time", runSeconds, duration, "From its start to its end"), order: null, class: "wide-only" },
];

/** While `isGrowing`, new jobs are looked for as often as live ones are followed. */
export function jobTable(filter, isGrowing = () => false) {
  const chosen = new Set();
  let [page, cursors] = [null, []];
  const watcher = watch(async () => {
    const asked = cursors;
    const found = await get("v1/jobs", { ...filter, limit: PAGE_JOBS, cursor: asked.at(-1) });
    if (asked !== cursors) return;
    if (!found.items.length && asked.length) return turnTo(asked.slice(0, -1));
    page = found;
    return page.items.some(isLive) || isGrowing() ? LIVE_MS : IDLE_MS;
  });

  function turnTo(trail) {
    cursors = trail;
    watcher.refresh();
  }

  function box(label, jobs) {
    const checked = jobs.every((job) => chosen.has(job.id));
    const onchange = () => jobs.forEach((job) => (checked ? chosen.delete(job.id) : chosen.add(job.id)));
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  }

  /** What can be done with the chosen jobs of this page, or null if there are none. */
  function selection() {
    const jobs = page?.items.filter((job) => chosen.has(job.id)) ?? [];
    const href = withQuery("#/compare", { jobs: jobs.map((job) => job.id).join(" ") });
    const compare = h("a.button", { href }, icon("chart"), "Compare");
    const count = h("span.muted", `${jobs.length} selected`);
    return jobs.length ? h(".actions", count, compare, jobActions(jobs, watcher.refresh)) : null;
  }

  function view() {
    const columns = [
      {
        title: box("Select all", page.items),
        cell: (job) => box(`Select ${jobTitle(job)}`, [job]),
        class: "tick",
      },
      ...JOB_COLUMNS,
      { title: "By", cell: (job) => job.submitted_by, class: "wide-only" },
      { title: "Created", cell: (job) => time(job.created_at), class: "wide-only muted", numeric: true },
    ];
    const rowProps = (job) => ({ key: job.id, class: chosen.has(job.id) && "chosen" });
    const previous = cursors.length ? () => turnTo(cursors.slice(0, -1)) : null;
    const next = page.next && (() => page.next !== cursors.at(-1) && turnTo([...cursors, page.next]));
    return h(
      ".jobs",
      table("jobs", columns, page.items, { rowProps, pageRows: PAGE_JOBS }),
      pager(`Page ${cursors.length + 1}`, previous, next),
    );
  }

  return { watcher, view, selection, jobs: () => page?.items, restart: () => turnTo([]) };
}
