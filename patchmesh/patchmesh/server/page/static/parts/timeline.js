// Every step of a task, as a bar over time.

import { h } from "../dom.js";
import { allTokens, duration, money, most } from "../format.js";
import { stepLink } from "../links.js";
import { mark, tone } from "./basics.js";

export const statusOf = (bar) =>
  bar.sent_back ? "revise" : bar.lacks_evidence ? "unverified" : bar.step.status;

export function timeline(id, bars, activities) {
  const total = most(bars, (bar) => bar.ended) || 1;
  const ticks = [0, 0.5, 1].map((share) => h("span", duration(share * total)));
  return h(
    "div.timeline",
    h("div.lane.axis", h("span"), h("span.ticks", ticks)),
    bars.map((bar) => lane(id, bar, total, activities)),
  );
}

function lane(id, bar, total, activities) {
  const { step, queued, started, ended } = bar;
  const stretch = (from, to) => ({ from: from / total, length: (to - from) / total });
  const gist = (step.status === "running" && activities.get(step.id)) || bar.gist;
  const series = tone(statusOf(bar)) === "good" && (bar.is_agent ? "agent" : "machine");
  return h(
    "a.lane",
    {
      key: step.id,
      href: bar.is_agent && stepLink(id, step.id),
      "data-row": bar.is_agent,
      "data-status": step.status,
      title: [step.id, step.role, gist].filter(Boolean).join("\n"),
    },
    h("span.line", mark(statusOf(bar)), h("span.clip", shortName(step.id))),
    h(
      "span.track",
      h("i.wait", { vars: stretch(queued, started), "data-series": "queued" }),
      step.status !== "queued" &&
        h("i.work", {
          vars: stretch(started, ended),
          "data-series": series,
          "data-tone": tone(statusOf(bar)),
        }),
    ),
    h("span.gist.clip.muted", gist),
    h("span.amount.took.muted", duration(ended - started)),
    h("span.amount", allTokens(step.tokens) > 0 && money(step.cost_usd)),
  );
}

// Returns a step's name without the hash that some names end with.
export const shortName = (name) => name.replace(/(-([0-9a-f]{6}|[0-9a-f]{10,}))+(?=(~\d+)?$)/, "");
