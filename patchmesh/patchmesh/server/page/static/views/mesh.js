// The Mesh view: its workers and queues.

import { get } from "../api.js";
import { h } from "../dom.js";
import { most, number, sum } from "../format.js";
import { live } from "../live.js";
import { card, figure, heading, meter, pill, table } from "../parts/basics.js";

export function mesh(root, { choices: { caller }, signal }) {
  function draw({ processes, queues, unserved_roles: unserved }) {
    const depths = Object.entries(queues);
    const deepest = Math.max(most(depths, ([, depth]) => depth), 10);
    const serving = (role) => processes.filter(({ roles }) => roles.includes(role)).length;
    const queue = ([role, depth]) => [
      role,
      h("span.line", meter(depth / deepest), number(depth)),
      unserved.includes(role)
        ? pill("failed", "no worker")
        : pill("done", caller.operator ? `${serving(role)} serving` : "served"),
    ];
    const process = ({ name, roles, pid }) => [
      h("span.wrap", roles.join(", ")),
      name.split("@").pop(),
      pid,
    ];
    const hidden = caller.operator ? "No process is running." : "Only an operator sees them.";
    return [
      heading("Mesh", "The workers, and the work that they have."),
      h(
        "div.figures",
        figure("In the queues", number(sum(depths, ([, depth]) => depth)), "waiting or running"),
        figure("Roles served", `${depths.length - unserved.length} of ${depths.length}`, [
          unserved.length > 0 && ["start one: ", h("code", command(unserved[0]))],
        ]),
        caller.operator && figure("Processes", processes.length),
      ),
      h(
        "div.halves",
        card("Queues", "", table(["Role", "Depth", "Workers"], depths.map(queue))),
        card("Processes", "", [
          processes.length
            ? table(["Roles", "Host", "PID"], processes.map(process))
            : h("p.padded.muted", hidden),
        ]),
      ),
    ];
  }
  live(root, signal, { load: () => get("api/status"), draw, seconds: 2 });
}

const command = (role) => `patchmesh ${role === "orchestrator" ? role : `worker ${role}`}`;
