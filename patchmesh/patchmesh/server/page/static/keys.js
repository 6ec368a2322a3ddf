// Keyboard shortcuts. None of them changes a task.

import { h } from "./dom.js";
import { link } from "./links.js";
import { dialog } from "./parts/dialog.js";

const go = (path) => () => (location.hash = link(path));
const KEYS = {
  t: ["Tasks", go("tasks")],
  i: ["Inbox", go("inbox")],
  s: ["Insights", go("insights")],
  m: ["Mesh", go("mesh")],
  n: ["New task", go("new")],
  "/": ["Search", () => document.querySelector("[type=search]")?.focus()],
  j: ["Next row", () => move(1)],
  k: ["Previous row", () => move(-1)],
  "?": ["These shortcuts", showKeys],
};

function move(by) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const at = rows.indexOf(document.activeElement.closest("[data-row]"));
  rows[at < 0 ? 0 : at + by]?.focus();
}

export function showKeys() {
  const keys = Object.entries(KEYS).map(([key, [label]]) => [key, label]);
  const rows = [...keys, ["Ctrl Enter", "Send the form"]];
  const list = rows.map(([key, label]) => [h("dt", h("kbd", key)), h("dd", label)]);
  dialog("Keyboard shortcuts", h("dl.facts", list));
}

export function listenToKeys(signal) {
  function press(event) {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey) {
      if (key === "Enter") target.form?.requestSubmit();
    } else if (!event.altKey && KEYS[key] && !target.closest("input, textarea, select, dialog")) {
      event.preventDefault();
      KEYS[key][1]();
    }
  }
  addEventListener("keydown", press, { signal });
}
