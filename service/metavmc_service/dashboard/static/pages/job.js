// One job: its progress, its result, its children, its files and its request.

import { everyItem, fetchBlob, get, mayWrite, path } from "../lib/api.js";
import { isLive, jobSetting, jobTitle, runSeconds, shortId } from "../lib/describe.js";
import { h, redraw } from "../lib/dom.js";
import { save, writeCsv } from "../lib/files.js";
import { duration, moment, sentence, words } from "../lib/format.js";
import { go, watch } from "../lib/visit.js";
import { blocksView, getSummary } from "../results/blocks.js";
import { icon } from "../ui/icons.js";
import { jobActions } from "../ui/job-actions.js";
import { jobTable, progressBar, statusBadge } from "../ui/job-table.js";
import { attempt } from "../ui/notices.js";
import { bars, button, card, columns, facts, failure, heading, loading, note, time } from "../ui/parts.js";
import { requestCard } from "../ui/request.js";

const [LIVE_MS, ENDED_MS] = [400, 5000];
const STOPS = { time_limit: "The time limit", target: "The target", optimal: "A proof of optimality" };

/**
 * Follows a job, and keeps what `load` gives as `data`. Its status is read first, so a job that shows as
 * ended has nothing still to come.
 */
export function followJob(id, load) {
  const state = { job: null, data: null };
  let [complete, reloads] = [null, 0];
  state.reload = () => ((reloads += 1), state.watcher.refresh());
  state.watcher = watch(async () => {
    const job = await get(path`v1/jobs/${id}`);
    const version = `${job.finished_at} ${reloads}`;
    if (isLive(job) || complete !== version) {
      state.data = await load(job);
      complete = version;
    }
    state.job = job;
    redraw();
    return isLive(job) ? LIVE_MS : ENDED_MS;
  });
  return state;
}

function status(job, result) {
  if (job.status === "failed") return note("bad", "The job failed", h("p", sentence(job.error)));
  if (job.status === "cancelled") {
    const kept = result ? "This is what it had found by then." : "It had no result by then.";
    return note(
      "warning",
      "The job was cancelled",
      h("p", `${kept} Resume goes on from its last checkpoint.`),
    );
  }
  const lacksWorker = job.status === "queued" && job.progress?.stage.includes("worker");
  const help = lacksWorker && h("p.footnote", h("a", { href: "#/workers" }, "See the workers"));
  return isLive(job) && h(".card.padded", progressBar(job), help);
}

function downloads(job, result, points) {
  const address = path`v1/jobs/${job.id}`;
  const isFinal = !isLive(job) && result?.stop_reason !== "running";
  const artifact = (name) => [name, () => fetchBlob(`${address}/artifacts/${encodeURIComponent(name)}`)];
  const files = [
    ...(result && isFinal ? result.artifacts.map(artifact) : []),
    result && [isFinal ? "result.json" : "best-so-far.json", () => fetchBlob(`${address}/best`)],
    points > 0 && ["metrics.csv", async () => writeCsv(await everyItem(`${address}/metrics`, {}))],
  ].filter(Boolean);
  const link = ([name, load]) =>
    button(name, "download", () => attempt(async () => save(name, await load(job))));
  return files.length > 0 && card("Downloads", {}, h(".actions.body", files.map(link)));
}

function details(job, result) {
  const stages = Object.entries(result?.timing.stages ?? {}).sort(([, a], [, b]) => b - a);
  const known = facts({
    Id: h("code", job.id),
    Seed: String(job.spec.seed),
    Device: result ? `${result.device}, with ${result.backend}` : job.spec.device,
    "Stopped by": STOPS[result?.stop_reason],
    Priority: job.spec.priority || null,
    Attempts: job.attempts > 1 && `${job.attempts}, since a worker was lost`,
    "Submitted by": job.submitted_by,
    Created: moment(job.created_at),
    Finished: moment(job.finished_at),
    "Compute time": duration(result?.timing.compute_seconds),
  });
  const shares = stages.map(([stage, seconds]) => [words(stage), seconds, duration(seconds)]);
  return card("Details", {}, known, stages.length > 1 && bars(shares));
}

function top(job, changed) {
  const parent =
    job.parent_id && h("a", { href: path`#/jobs/${job.parent_id}` }, `Job ${shortId(job.parent_id)}`);
  const took = duration(runSeconds(job));
  return heading(jobTitle(job), {
    above: [h("a", { href: "#/" }, "Jobs"), parent, h("span", shortId(job.id))],
    below: [statusBadge(job), h("span", jobSetting(job)), took && h("span", took), time(job.created_at)],
    actions: [
      mayWrite() && h("a.button", { href: path`#/new/json?like=${job.id}` }, icon("repeat"), "Run again"),
      jobActions([job], changed),
    ],
  });
}

export function jobPage(_, id) {
  let chosen = 0;
  const state = followJob(id, (job) => getSummary(job, { chosen, all_rows: isLive(job) }));
  const choose = (place) => ((chosen = place), state.reload());
  const children = jobTable({ parent: id }, () => !state.job || isLive(state.job));
  const changed = (_, after) => (after ? state.watcher.refresh() : go("#/"));

  return () => {
    const { job, watcher } = state;
    if (watcher.error) return failure(watcher.error);
    if (!job) return loading();
    const { blocks, run, points } = state.data;
    return [
      top(job, changed),
      status(job, run),
      h(".stack", blocksView(blocks, { job, chosen, choose })),
      children.jobs()?.length > 0 && card("Child jobs", { tools: children.selection() }, children.view()),
      columns(
        h(".stack", downloads(job, run, points), details(job, run)),
        requestCard({ kind: job.kind, ...job.spec }, "Repeats this job, seed included."),
      ),
    ];
  };
}
