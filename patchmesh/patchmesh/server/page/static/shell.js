// The frame around every view: navigation, the theme switch and logging out.

import { get } from "./api.js";
import { h } from "./dom.js";
import { showKeys } from "./keys.js";
import { link } from "./links.js";
import { live } from "./live.js";
import { brand } from "./parts/basics.js";
import { icon } from "./parts/icons.js";

const PLACES = { tasks: "Tasks", inbox: "Inbox", insights: "Insights", mesh: "Mesh" };
const THEME = "patchmesh.theme";
const MOST_COUNTED = 99;

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

// Choosing the theme that the system has clears the override, so the page follows the system again.
function switchTheme() {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem(THEME) === opposite) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, opposite);
  applyTheme();
}

export const waitingFor = (caller) => ({
  status: "waiting",
  owner: caller.operator ? null : caller.name,
});

export function shell(caller, signal, logOut) {
  const main = h("main", { tabindex: -1 });
  const badge = h("span.badge");
  const places = Object.entries(PLACES).map(([name, label]) =>
    h("a", { href: link(name) }, icon(name), h("span", label), name === "inbox" && badge),
  );
  const tool = (name, label, onclick) =>
    h(`button.tool.${name}`, { onclick, title: label, "aria-label": label }, icon(name));
  const side = h(
    "header.side",
    h("button.skip", { onclick: () => main.focus() }, "Skip to the content"),
    h("a.home", { href: link("tasks") }, brand()),
    h("a.button.primary", { href: link("new") }, icon("plus"), "New task"),
    h("nav", { "aria-label": "Main" }, places),
    h(
      "div.account",
      h("span.clip", caller.name),
      tool("keys", "Keyboard shortcuts", showKeys),
      tool("theme", "Switch theme", switchTheme),
      tool("leave", "Log out", logOut),
    ),
  );
  const { refresh } = live(badge, signal, {
    load: () => get("api/tasks", { ...waitingFor(caller), limit: MOST_COUNTED + 1 }),
    draw: ({ length }) => (length > MOST_COUNTED ? `${MOST_COUNTED}+` : length || ""),
    seconds: 10,
    quiet: true,
  });

  function show(name, view) {
    const current = link(name);
    for (const place of places) place.ariaCurrent = place.hash === current ? "page" : null;
    document.title = `${PLACES[name] ?? "New task"} · patchmesh`;
    main.replaceChildren(view);
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  return { elements: [side, main], show, refresh };
}
