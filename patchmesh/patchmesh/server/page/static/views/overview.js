// A task's Overview tab: its evidence, its plan, its timeline, its request and its summary.

import { h } from "../dom.js";
import { link, stepLink } from "../links.js";
import { card, legend, pill, text } from "../parts/basics.js";
import { evidence } from "../parts/evidence.js";
import { finding } from "../parts/findings.js";
import { graph } from "../parts/graph.js";
import { shortName, timeline } from "../parts/timeline.js";

const SERIES = [
  ["agent", "Agent"],
  ["machine", "Git and checks"],
  ["queued", "Queued"],
];

export const overview =
  ({ activities }) =>
  (task) => {
    const { id, status } = task.report;
    const planned = task.graph.filter((node) => node.planned.id);
    const done = planned.filter((node) => node.status === "done").length;
    const progress = `${done} of ${planned.length} done`;
    const mesh = h("a", { href: link("mesh") }, "See whether workers are serving");
    const outcome = !task.active && result(task.report);
    return [
      status === "queued" && h("p.muted", "No worker has taken it yet. ", mesh, "."),
      evidence(task),
      planned.length > 0 && card("Plan", progress, graph(id, task.graph, activities)),
      card("Timeline", legend(SERIES), timeline(id, task.timeline, activities)),
      h("div.halves", asked(task), h("div.stack", outcome, reviews(task))),
    ];
  };

const listed = (title, items) =>
  items?.length > 0 && h("div", h("h3", title), h("ul", items.map((item) => h("li", text(item)))));

function asked({ report, replies }) {
  return card("Task", "", [
    h(
      "div.padded.stack",
      text(report.text),
      listed("Replies", replies),
      listed("Requirements", report.specification?.requirements),
      listed("Done when", report.specification?.criteria),
      listed("Notices", [...report.notices, ...(report.knowledge?.notes ?? [])]),
    ),
  ]);
}

function result({ id, summary, branch }) {
  const take = branch && h("code.command.whole", `patchmesh apply ${id.slice(0, 8)}`);
  return summary && card("Summary of the change", "", h("div.padded.stack", text(summary), take));
}

function reviews({ opinions, report }) {
  const opinion = ({ step, verdict, findings }) =>
    h(
      "div.stack",
      h("div.line", pill(verdict), h("a", { href: stepLink(report.id, step) }, shortName(step))),
      findings.map((found) => finding(found)),
    );
  return opinions.length > 0 && card("Reviews", "", h("div.padded.stack", opinions.map(opinion)));
}
