// The live workers, and their devices.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capital, plural } from "../lib/format.js";
import { watch } from "../lib/visit.js";
import { jobLink, progressBar } from "../ui/job-table.js";
import { badge, empty, failure, heading, loading, stats, time } from "../ui/parts.js";
import { numeric, table } from "../ui/table.js";

const REFRESH_MS = 1500;

const named = (name, remark) => h(".named", h("strong", name), h("small", remark));
const COLUMNS = [
  { title: "Worker", cell: (worker) => named(worker.host, `metavmc ${worker.version}`) },
  { title: "Device", cell: (worker) => named(worker.device_name, worker.device) },
  { ...numeric("Threads", (worker) => worker.threads), class: "wide-only" },
  { title: "Status", cell: ({ status }) => badge(status === "busy" ? "running" : "queued", capital(status)) },
  { title: "Job", cell: ({ job }) => job && jobLink(job) },
  { title: "Progress", cell: ({ job }) => job && progressBar(job), class: "outcome wide-only" },
  { title: "Started", cell: (worker) => time(worker.started_at), class: "muted wide-only", numeric: true },
];

const nobody = () =>
  empty(
    "chip",
    "No worker is running",
    h("p", "Jobs wait in the queue until one joins. Start one with:"),
    h("pre", "metavmc worker"),
  );

export function workersPage() {
  let workers = null;
  const watcher = watch(async () => {
    const jobOf = ({ job_id }) => job_id && get(path`v1/jobs/${job_id}`).catch(() => null); // It may be deleted.
    const { items } = await get("v1/workers");
    workers = await Promise.all(items.map(async (worker) => ({ ...worker, job: await jobOf(worker) })));
    return REFRESH_MS;
  });

  function overview() {
    const count = (suits) => workers.filter(suits).length;
    const hosts = new Set(workers.map((worker) => worker.host));
    return [
      stats(
        ["Workers", workers.length, `on ${plural(hosts.size, "host")}`],
        [
          "Busy",
          count((worker) => worker.status === "busy"),
          `${count((worker) => worker.status === "idle")} idle`,
        ],
        [
          "On a GPU",
          count((worker) => worker.device !== "cpu"),
          `${count((worker) => worker.device === "cpu")} on the CPU`,
        ],
      ),
      h(".card", table("workers", COLUMNS, workers, { pageRows: 50 })),
    ];
  }

  return () => {
    if (watcher.error) return failure(watcher.error);
    return [heading("Workers"), !workers ? loading() : workers.length ? overview() : h(".card", nobody())];
  };
}
