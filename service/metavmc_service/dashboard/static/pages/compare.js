// Several jobs' curves on one chart.

import { get, path } from "../lib/api.js";
import { jobSetting, jobTitle, problemCount, shortId } from "../lib/describe.js";
import { h } from "../lib/dom.js";
import { seriesColor } from "../lib/theme.js";
import { showAddress, watch } from "../lib/visit.js";
import { chart } from "../ui/chart.js";
import { JOB_COLUMNS } from "../ui/job-table.js";
import { card, empty, heading, loading, note, segments } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { followJob } from "./job.js";

const MOST_JOBS = 25;
const REFRESH_MS = 3000;
const HAS_CURVES = ["fine_tune", "meta_train", "sample"];
const CURVES = {
  mean: { label: "Mean", style: "line" },
  best: { label: "Best so far", style: "steps" },
  validation: { label: "Validation", style: "joined" },
};
const FIRST_PART = "A job that workers share draws only its first part; each child job has its own curve.";

const followCurve = (id) => followJob(id, () => get(path`dashboard/jobs/${id}/curve`));

function curveSeries(curve, name, look) {
  const points = curve.points.filter((point) => point[name] != null);
  const [x, y] = ["step", name].map((field) => points.map((point) => point[field]));
  const error = name === "mean" ? points.map((point) => point.error ?? 0) : undefined;
  return points.length > 0 && { ...look, style: CURVES[name].style, x, y, error };
}

/** What tells the jobs apart. */
function legendNames(jobs) {
  const parts = jobs.map((job) => [jobTitle(job), ...jobSetting(job).split(" · ")]);
  const isShared = (part) => jobs.length > 1 && parts.every((own) => own.includes(part));
  return jobs.map((job, index) =>
    [...parts[index].filter((part) => !isShared(part)), shortId(job.id)].join(" · "),
  );
}

export function comparePage(query) {
  const named = [...new Set(query.jobs?.match(/\w+/g))].slice(0, MOST_JOBS);
  const chosen = new Set(named);
  const followed = new Map(named.map((id) => [id, followCurve(id)]));
  let [wanted, recent] = [query.curve, null];
  watch(async () => {
    recent = (await get("v1/jobs")).items.filter((job) => HAS_CURVES.includes(job.kind));
    return REFRESH_MS;
  });

  function change(part) {
    part();
    showAddress("#/compare", { jobs: [...chosen].join(" "), curve: wanted });
  }

  function toggle({ id }) {
    if (!followed.has(id)) followed.set(id, followCurve(id));
    change(() => chosen.delete(id) || chosen.add(id));
  }

  const colorOf = (job) => seriesColor([...followed.keys()].indexOf(job.id));

  function curves(shown) {
    const has = (name) => shown.some(({ data }) => data.points.some((point) => name in point));
    const names = Object.keys(CURVES).filter(has);
    if (!names.length) {
      const title = shown.length ? "These jobs have no curves" : "No job is chosen";
      return h(".card", empty("chart", title, h("p", "Tick jobs below, and their curves share one chart.")));
    }
    const name = names.includes(wanted) ? wanted : names[0];
    const labels = legendNames(shown.map(({ job }) => job));
    const series = shown.map(({ job, data }, index) =>
      curveSeries(data, name, { name: labels[index], color: colorOf(job) }),
    );
    const options = Object.fromEntries(names.map((each) => [each, CURVES[each].label]));
    const tools = segments("Curve", options, name, (each) => change(() => (wanted = each)));
    const about = "In each problem's own units. A band is one standard error.";
    const footer = shown.some(({ job }) => problemCount(job.spec.problems ?? []) > 1) && FIRST_PART;
    return chart(
      "Curves",
      { x: { title: "Step", whole: true }, y: { title: CURVES[name].label }, series },
      { about, footer, tools, scale: "linear" },
    );
  }

  function choices() {
    const others = recent
      .filter((job) => !named.includes(job.id))
      .map((job) => followed.get(job.id)?.job ?? job);
    const jobs = [...named.map((id) => followed.get(id).job).filter(Boolean), ...others];
    const tick = (job) => {
      const [checked, style] = [
        chosen.has(job.id),
        chosen.has(job.id) ? { "accent-color": colorOf(job) } : {},
      ];
      const disabled = !checked && chosen.size >= MOST_JOBS;
      const label = `Show ${jobTitle(job)}`;
      return h("input", {
        type: "checkbox",
        "aria-label": label,
        checked,
        disabled,
        style,
        onchange: () => toggle(job),
      });
    };
    const columns = [{ title: h("span.unseen", "Shown"), cell: tick, class: "tick" }, ...JOB_COLUMNS];
    const rows = table("jobs", columns, jobs, { rowProps: (job) => ({ key: job.id }) });
    return (
      jobs.length > 0 && card("Jobs with curves", { about: "Among the latest hundred." }, h(".jobs", rows))
    );
  }

  return () => {
    const states = [...chosen].map((id) => followed.get(id));
    const errors = states.map(({ watcher }) => watcher.error).filter(Boolean);
    const shown = states.filter(({ job, watcher }) => job && !watcher.error);
    return [
      heading("Compare"),
      errors.length > 0 &&
        note(
          "warning",
          "Some jobs are left out",
          errors.map(({ message }) => h("p", message)),
        ),
      shown.length || errors.length === states.length ? curves(shown) : loading(),
      recent && choices(),
    ];
  };
}
