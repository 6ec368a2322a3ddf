// The form for a new task.

import { get, post } from "../api.js";
import { h, patch } from "../dom.js";
import { link } from "../links.js";
import { heading } from "../parts/basics.js";
import { amount, field, form, options } from "../parts/forms.js";

const DRAFT = "patchmesh.draft";
const lines = (text) => text?.split("\n").map((line) => line.trim()).filter(Boolean);
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function newTask(root, { choices }) {
  // Sent again after a lost answer, the same form gives the same task.
  let key = newKey();

  async function send({ repo, budget, attempts, check, model, doc, pr, parallel, ...rest }) {
    const task = await post("api/tasks", {
      ...rest,
      repo: repo?.trim() ?? "",
      budget: budget && Number(budget),
      attempts: attempts && Number(attempts),
      check: lines(check),
      model: lines(model),
      doc: lines(doc),
      pr: Boolean(pr),
      parallel: Boolean(parallel),
      key,
    });
    sessionStorage.removeItem(DRAFT);
    location.hash = link(`tasks/${task.id}`);
  }

  const area = (name, placeholder) => h("textarea.mono", { name, rows: 2, placeholder });
  const select = (name, values) => h("select", { name }, options(values, null, "Default"));
  const box = (name, label) => h("label.line", h("input", { name, type: "checkbox" }), label);
  const known = h("datalist", { id: "repos" });
  const example = "slugify() drops digits; keep them";
  const text = h("textarea", { name: "text", rows: 6, required: true, placeholder: example });
  const repo = h("input", { name: "repo", list: "repos", required: true, autocomplete: "off" });
  const content = form(
    "stack.card.padded",
    send,
    field("What should change?", text, "Or the address of one of the repository's issues."),
    field("Repository", repo, "A URL, or an absolute path on the mesh's machine."),
    known,
    h(
      "div.fields",
      field("Flow", select("flow", choices.flows)),
      field("Ask for approval of", select("approve", choices.approvals)),
      field("Budget, $", amount("budget", { placeholder: "Default" })),
    ),
    field("Checks", area("check", "pytest -q"), "One command a line. Default: the project's own."),
    h(
      "details",
      h("summary", "More options"),
      h(
        "div.stack",
        h(
          "div.fields",
          field("Start from", h("input", { name: "base", placeholder: "HEAD" })),
          field("Attempts", amount("attempts", { min: 1, step: 1, placeholder: "Default" })),
        ),
        field("Models", area("model", "PROVIDER:NAME, or ROLE=PROVIDER:NAME")),
        field("Documents", area("doc", "A path in the repository, or a public URL")),
        box("pr", "Open a pull request"),
        box("parallel", "In the team flow, build independent modules at once"),
      ),
    ),
    h("div.buttons", h("button.button.primary", "Start the task")),
  );
  text.value = sessionStorage.getItem(DRAFT) ?? "";
  content.addEventListener("input", () => {
    key = newKey();
    sessionStorage.setItem(DRAFT, text.value);
  });
  root.classList.add("narrow");
  root.append(heading("New task", "The team returns a tested, reviewed branch."), content);
  text.focus();

  const suggest = (rows) => {
    const allowed = choices.caller.repos.filter((pattern) => !pattern.endsWith("*"));
    const repos = [...new Set([...rows.map((row) => row.repo), ...allowed])];
    patch(known, options(repos));
    if (repos.length === 1) repo.defaultValue = repos[0];
  };
  get("api/tasks").then(suggest, () => suggest([]));
}
