// What lives as long as the visit to one page: its address, its polling and what its parts remember.

import { ServiceError, withQuery } from "./api.js";
import { redraw } from "./dom.js";

const RETRY_MS = 1500;

let visit = { memory: new Map(), leaving: new AbortController() };
/** The watchers that cannot reach the service just now, each with its error. */
export const outages = new Map();

export function beginVisit() {
  visit.leaving.abort();
  visit = { memory: new Map(), leaving: new AbortController() };
}

export function go(address, query) {
  location.hash = withQuery(address, query);
}

/** Rewrites the address, so that it can be shared, without beginning a new visit. */
export const showAddress = (address, query) => history.replaceState(null, "", withQuery(address, query));

/** State that outlasts a redraw, such as a table's order. */
export function remember(key, initial) {
  if (!visit.memory.has(key)) visit.memory.set(key, initial);
  return visit.memory.get(key);
}

/** What `load` gives, or undefined until then. It runs once a visit, and again after an outage. */
export function loaded(key, load) {
  const state = remember(key, {});
  state.watcher ??= watch(async () => void (state.value = await load()));
  return state.watcher.error ? null : state.value;
}

/**
 * Runs `step` now, and again after the milliseconds that it returns. Slow steps get longer pauses, a hidden
 * tab asks nothing, and an outage is waited out. Any other failure is kept as `error`.
 */
export function watch(step, signal = visit.leaving.signal) {
  let [timer, isRunning, isStale] = [null, false, false];
  const watcher = { error: null, refresh };

  async function refresh() {
    clearTimeout(timer);
    isStale = isRunning;
    if (isRunning || signal.aborted) return;
    isRunning = true;
    const began = performance.now();
    const pause = await attempt();
    isRunning = false;
    redraw();
    if (isStale) refresh();
    else if (pause) timer = setTimeout(onceVisible, Math.max(pause, 2 * (performance.now() - began)));
  }

  async function attempt() {
    try {
      const pause = await step();
      outages.delete(watcher);
      watcher.error = null;
      return pause;
    } catch (error) {
      if (!(error instanceof ServiceError)) reportError(error);
      if (error.isOutage && !signal.aborted) return outages.set(watcher, error) && RETRY_MS;
      outages.delete(watcher);
      watcher.error = error;
    }
  }

  function onceVisible() {
    if (document.hidden) document.addEventListener("visibilitychange", refresh, { once: true, signal });
    else refresh();
  }

  signal.addEventListener("abort", () => outages.delete(watcher));
  refresh();
  return watcher;
}
