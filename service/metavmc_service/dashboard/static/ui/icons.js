import { h } from "../lib/dom.js";

const PATHS = {
  alert: "M12 4 2.5 20h19L12 4Zm0 6v5m0 2.5v.1",
  chart: "M4 4v16h16M8 15l4-5 3 3 5-6",
  check: "m5 12.5 4.5 4.5L19 7.5",
  chip: "M7 7h10v10H7ZM10 3v4m4-4v4m-4 10v4m4-4v4M3 10h4m-4 4h4m10-4h4m-4 4h4",
  close: "M6 6l12 12M18 6 6 18",
  copy: "M9 9h11v11H9ZM5 15H4V4h11v1",
  download: "M12 4v11m-4.5-4.5L12 15l4.5-4.5M5 20h14",
  info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18Zm0 8v5m0-8v.1",
  moon: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5Z",
  play: "M7 5v14l12-7Z",
  plus: "M12 5v14M5 12h14",
  repeat: "M19 12a7 7 0 1 1-2.5-5.4M17 3v4h-4",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14Zm5 12 4 4",
  stop: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18ZM5.7 5.7l12.6 12.6",
  sun: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8Zm0-5v1m0 16v1m-9-9h1m16 0h1M5.5 5.5l1 1m11 11 1 1m0-13-1 1m-11 11-1 1",
  trash: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  upload: "M12 16V5M7.5 9.5 12 5l4.5 4.5M5 20h14",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));
