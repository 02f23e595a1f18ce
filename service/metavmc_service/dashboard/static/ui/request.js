// A request as curl, Python or JSON, ready to copy.

import { h } from "../lib/dom.js";
import { SNIPPETS } from "../lib/snippets.js";
import { remember } from "../lib/visit.js";
import { attempt, tell } from "./notices.js";
import { card, iconButton, segments } from "./parts.js";

const LANGUAGES = Object.fromEntries(Object.keys(SNIPPETS).map((name) => [name, name]));

export function requestCard(spec, about) {
  const state = remember("request", { language: "curl" });
  const code = spec ? `${SNIPPETS[state.language](spec)}\n` : "";

  async function copy({ target }) {
    getSelection().selectAllChildren(target.closest(".card").querySelector("pre"));
    // Browsers give no clipboard to a page on plain HTTP, unless it is on this machine.
    if (!navigator.clipboard) return tell("Selected. Press Ctrl+C to copy.");
    await navigator.clipboard.writeText(code);
    getSelection().empty();
    tell("Copied.");
  }

  const tools = spec && [
    segments("Language", LANGUAGES, state.language, (language) => (state.language = language)),
    iconButton("Copy", "copy", (event) => attempt(() => copy(event))),
  ];
  return card("Request", { about, tools }, spec && h("pre", { tabindex: 0 }, code));
}
