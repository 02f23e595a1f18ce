// The home page: a place to drop files, and every job.

import { PURPOSES } from "../forms/kinds.js";
import { dropZone } from "../forms/sources.js";
import { mayWrite } from "../lib/api.js";
import { KINDS } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { capital } from "../lib/format.js";
import { showAddress } from "../lib/visit.js";
import { jobTable } from "../ui/job-table.js";
import { button, empty, failure, heading, loading, segments, select } from "../ui/parts.js";

const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];
const STATUS_FILTERS = {
  "": "All",
  ...Object.fromEntries(STATUSES.map((status) => [status, capital(status)])),
};

function welcome() {
  if (!mayWrite())
    return h(".card", empty("chart", "No jobs yet", h("p", "Jobs show here as soon as others start them.")));
  const offer = ([kind, purpose]) =>
    h("a.offer", { href: `#/new/${kind}` }, h("strong", KINDS[kind]), h("span", purpose));
  return h(
    "section.welcome",
    h("h2", "Or begin without a file"),
    h("p.muted", "There are no jobs yet. Each form is filled in with a random problem, and runs as it is."),
    h(".offers", Object.entries(PURPOSES).map(offer)),
  );
}

export function jobsPage(query) {
  const filter = { status: query.status ?? "", kind: query.kind ?? "" };
  const list = jobTable(filter);
  let wasFiltered = false;

  function change(part) {
    showAddress("#/", Object.assign(filter, part));
    list.restart();
  }

  const filters = () =>
    h(
      ".actions",
      segments("Status", STATUS_FILTERS, filter.status, (status) => change({ status })),
      select({ "aria-label": "Kind" }, { "": "Every kind", ...KINDS }, filter.kind, (kind) =>
        change({ kind }),
      ),
    );
  const noMatch = () =>
    empty(
      "search",
      "No job matches",
      button("Show all jobs", null, () => change({ status: "", kind: "" })),
    );

  return () => {
    if (list.watcher.error) return failure(list.watcher.error);
    const jobs = list.jobs();
    wasFiltered ||= Boolean(filter.status || filter.kind);
    const isFirstUse = jobs?.length === 0 && !wasFiltered;
    const listing = () =>
      h(
        "section.card",
        h("header.toolbar", filters(), list.selection()),
        jobs.length ? list.view() : noMatch(),
      );
    return [
      heading("Jobs"),
      jobs && mayWrite() && dropZone(isFirstUse),
      jobs ? (isFirstUse ? welcome() : listing()) : loading(),
    ];
  };
}
