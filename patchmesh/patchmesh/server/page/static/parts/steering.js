// The controls with which the user replies to, approves, resumes, rewinds or cancels a task.

import { post } from "../api.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import { text, tone } from "./basics.js";
import { dialog } from "./dialog.js";
import { amount, field, form } from "./forms.js";

const HEADLINES = {
  approval: "Waiting for your approval",
  question: "The team has a question",
  budget: "Out of budget",
  manual_test: "Waiting for your test",
  revision_limit: "Not accepted after its revisions",
  provider: "The model's provider refused",
  environment: "The environment needs mending",
};

const PROMPTS = {
  approval: "Say what to change",
  question: "Your answer",
  manual_test: "Say what went wrong",
};

const sender = (task, changed) => (order, body) =>
  post(`api/tasks/${task.report.id}/${order}`, body).then(changed);

const numbers = (fields) =>
  Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, Number(value)]));

// The Rewind and Cancel buttons, and Reply unless `notice` already has a reply box.
export function controls(task, changed) {
  const send = sender(task, changed);
  const button = (order, label, body) => {
    const seen = order === "reply" ? { pause: task.report.pause } : {};
    const action = { label, send: (fields) => send(order, { ...seen, ...fields }) };
    const onclick = () => dialog(label, body(), action);
    return task.orders.includes(order) && h("button.button", { key: order, onclick }, label);
  };
  const done = task.timeline.filter(({ step }) => step.status === "done").reverse();
  const places = () => done.map(({ step }) => h("option", { value: step.id }, step.id));
  const message = () => h("textarea", { name: "text", rows: 5, required: true });
  return h(
    "div.buttons",
    !needsPerson(task) &&
      button("reply", task.active ? "Give a hint" : "Follow up", () => field("Message", message())),
    button("rewind", "Rewind", () =>
      field(
        "Go back to just after",
        h("select", { name: "step" }, places()),
        "Later steps run again. What was spent stays spent.",
      ),
    ),
    button("cancel", "Cancel task", () => h("p", "Its work so far is kept, and it can resume.")),
  );
}

const needsPerson = ({ orders }) => orders.includes("approve") || orders.includes("resume");

// Shows why the task has stopped, with the controls that continue it.
export function notice(task, changed) {
  const { status, reason, detail, summary } = task.report;
  if (task.active || !(needsPerson(task) || (detail && detail !== summary))) return null;
  const why = reason && reason !== status ? `: ${words(reason)}` : "";
  const title = (status === "waiting" && HEADLINES[reason]) || `${status}${why}`;
  return h(
    "section.notice",
    { "data-tone": tone(status) },
    h("h2", title),
    detail && text(detail),
    needsPerson(task) && answers(task, sender(task, changed)),
  );
}

function answers({ orders, pause, report }, send) {
  const approving = orders.includes("approve");
  const spent = report.reason === "budget";
  const goOn = (fields) =>
    approving ? send("approve", { pause, ...numbers(fields) }) : send("resume", numbers(fields));
  const budget = amount("budget", { placeholder: report.budget_usd });
  const asking = report.reason === "question";
  const prompt = PROMPTS[report.reason] ?? "Give a hint";
  return h(
    "div.answers",
    { key: `${report.reason} ${pause}` },
    orders.includes("reply") &&
      form(
        "reply",
        (fields) => send("reply", { pause: report.pause, ...fields }),
        field(prompt, h("textarea", { name: "text", rows: 1, required: true })),
        h(asking ? "button.button.primary" : "button.button", "Reply"),
      ),
    form(
      "onward",
      goOn,
      (report.asks_budget || !(approving || asking)) && field("Total budget, $", budget),
      spent && report.cost_usd == null && field("Token cap", amount("token_cap", { step: 1 })),
      h(asking ? "button.button" : "button.button.primary", approving ? "Approve" : "Resume"),
    ),
  );
}
