// Short messages in a corner, and the question before anything is deleted.

import { h, redraw } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { button, iconButton, note } from "./parts.js";

const SHOWN_MS = { good: 3000, bad: 12_000 };

const messages = new Set();
let question = null;

export function tell(text, tone = "good") {
  const message = { text, tone };
  messages.add(message);
  setTimeout(() => messages.delete(message) && redraw(), SHOWN_MS[tone]);
  redraw();
}

/** Runs what the user asked for, and says so if it fails. */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    tell(sentence(error.message), "bad");
  }
  redraw();
}

export function confirmDeletion(title, text) {
  const dialog = document.querySelector("dialog");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => (question = { title, text, answer }));
}

function dialog() {
  const close = (value) => (event) => event.target.closest("dialog").close(value);
  return h(
    "dialog",
    {
      "aria-labelledby": "question",
      onclose: (event) => question.answer(event.target.returnValue === "delete"),
    },
    h("h2", { id: "question" }, question?.title),
    h("p.muted", question?.text),
    h(
      ".actions",
      button("Keep", null, close("")),
      button("Delete", "trash", close("delete"), { class: "danger" }),
    ),
  );
}

export const notices = () => [
  dialog(),
  h(
    ".toasts",
    { "aria-live": "polite" },
    [...messages].map((message) =>
      h(
        ".toast",
        note(message.tone, null, message.text),
        iconButton("Dismiss", "close", () => messages.delete(message)),
      ),
    ),
  ),
];
