// Light or dark: the system's choice, until the user makes one.

import { redraw } from "./dom.js";

const KEY = "metavmc-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const SERIES_COLORS = 8;

export const theme = () => localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");

function apply() {
  document.documentElement.dataset.theme = theme();
  redraw();
}

export function switchTheme() {
  localStorage.setItem(KEY, theme() === "dark" ? "light" : "dark");
  apply();
}

/** A colour of the style sheet as `#rrggbb`, for canvases and charts. */
export const color = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const seriesColor = (index) => color(`series-${index % SERIES_COLORS}`);

export const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

/** From `hot` at 0 to `cold` at 1. */
export function temperatureColor(share) {
  const stops = ["hot", "warm", "cool", "cold"].map((name) => channels(color(name)));
  const place = Math.min(2, Math.floor(3 * share));
  const mixed = stops[place].map((from, k) =>
    Math.round(from + (3 * share - place) * (stops[place + 1][k] - from)),
  );
  return `#${mixed.map((channel) => channel.toString(16).padStart(2, "0")).join("")}`;
}

system.addEventListener("change", apply);
apply();
