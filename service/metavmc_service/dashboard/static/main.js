// Signs in, and shows the page that the address names.

import { addFiles } from "./forms/sources.js";
import { get, mayWrite, session } from "./lib/api.js";
import { mount, redraw } from "./lib/dom.js";
import { beginVisit, watch } from "./lib/visit.js";
import { comparePage } from "./pages/compare.js";
import { initializationPage } from "./pages/initialization.js";
import { initializationsPage } from "./pages/initializations.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { newJobPage } from "./pages/new-job.js";
import { signInForm } from "./pages/sign-in.js";
import { workersPage } from "./pages/workers.js";
import { failure, loading } from "./ui/parts.js";
import { loadPlotly, preloadPlotly } from "./ui/plotly.js";
import { focusPage, shell } from "./ui/shell.js";

// A page takes the query and the last part of the address, starts its requests, and gives its view.
const PAGES = [
  [/^\/?$/, jobsPage],
  [/^\/jobs\/(\w+)$/, jobPage],
  [/^\/new\/(\w+)$/, newJobPage],
  [/^\/compare$/, comparePage],
  [/^\/initializations$/, initializationsPage],
  [/^\/initializations\/(\w+)$/, initializationPage],
  [/^\/workers$/, workersPage],
  [/^/, () => () => failure({ status: 404, message: "There is no page at this address." })],
];
const HEARTBEAT_MS = 10_000;
const PLOTLY_DELAY_MS = 400;

let view = null;
let visits = 0;

function openPage() {
  beginVisit();
  const [address, query] = location.hash.slice(1).split("?");
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(address));
  view = page(Object.fromEntries(new URLSearchParams(query)), address.match(pattern)[1]);
  visits += 1;
  redraw();
}

const identity = watch(async () => {
  const isNew = !session.identity;
  Object.assign(session, { identity: await get("v1/me"), needsToken: false });
  if (isNew) {
    openPage();
    preloadPlotly();
    setTimeout(() => loadPlotly().catch(() => {}), PLOTLY_DELAY_MS); // A chart tries again, and reports.
  }
  return HEARTBEAT_MS;
}, new AbortController().signal);

addEventListener("hashchange", () => {
  if (session.identity) openPage();
  focusPage();
});

// Files may be dropped anywhere.
const carriesFiles = (event) => event.dataTransfer.types.includes("Files");
const showDropping = (isOver) => document.body.classList.toggle("dropping", isOver);
const takesFiles = () => Boolean(session.identity) && mayWrite();
addEventListener("dragover", (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  showDropping(takesFiles());
});
addEventListener("dragleave", (event) => event.relatedTarget || showDropping(false));
addEventListener("drop", (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  showDropping(false);
  if (takesFiles()) addFiles([...event.dataTransfer.files]);
});

function content() {
  if (session.needsToken) return signInForm(identity.refresh);
  if (session.identity) return view();
  return identity.error ? failure(identity.error) : loading();
}

mount(document.getElementById("app"), () => shell(content(), visits));
