// Cancel, resume and delete, for one job or several.

import { path, post, remove } from "../lib/api.js";
import { isLive, jobTitle } from "../lib/describe.js";
import { plural } from "../lib/format.js";
import { attempt, confirmDeletion, tell } from "./notices.js";
import { writeButton } from "./parts.js";

const isResumable = (job) => job.status === "failed" || job.status === "cancelled";

async function mayDelete(jobs) {
  const what = jobs.length === 1 ? `“${jobTitle(jobs[0])}”` : plural(jobs.length, "job");
  return confirmDeletion(`Delete ${what}?`, "Results and files go for good. Stored initializations stay.");
}

/** The buttons that suit any of the jobs. `changed` hears of each job that was acted on. */
export function jobActions(jobs, changed) {
  function action(label, name, suits, change, { ask = () => true, done }) {
    const suited = jobs.filter(suits);
    const run = async () => {
      if (!(await ask(suited))) return;
      for (const job of suited) changed(job, await change(job));
      tell(`${done} ${plural(suited.length, "job")}.`);
    };
    return suited.length > 0 && writeButton(label, name, () => attempt(run), { key: label });
  }
  const erase = (job) => remove(path`v1/jobs/${job.id}`);
  return [
    action("Cancel", "stop", isLive, (job) => post(path`v1/jobs/${job.id}/cancel`), { done: "Cancelling" }),
    action("Resume", "play", isResumable, (job) => post(path`v1/jobs/${job.id}/resume`), { done: "Resumed" }),
    action("Delete", "trash", (job) => !job.parent_id, erase, { ask: mayDelete, done: "Deleted" }),
  ];
}
