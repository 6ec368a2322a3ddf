// One file's hunks, with findings under their lines.

import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { more } from "./basics.js";
import { finding } from "./findings.js";

export const BATCH = 400;
const LONGEST_LINE = 2000;
const KINDS = { "+": "added", "-": "removed", " ": "same", "@": "hunk", "\\": "remark" };

function numbered(hunks) {
  let before, after;
  return hunks.split("\n").map((line) => {
    const kind = KINDS[line[0]] ?? "remark";
    if (kind === "hunk") [before, after] = line.match(/-(\d+)\S* \+(\d+)/).slice(1).map(Number);
    if (kind === "hunk" || kind === "remark") return { kind, code: line };
    const [old, now] = [kind !== "added" && before++, kind !== "removed" && after++];
    return { kind, old, now, code: line.slice(1) };
  });
}

// The first lines are drawn, and those near a finding. The rest are drawn on request.
export function hunks(file, findings) {
  const lines = file.hunks ? numbered(file.hunks) : [];
  const at = Map.groupBy(findings, ({ line }) => line);
  const placed = lines.flatMap(({ now }, index) => (at.has(now) ? [index] : []));
  const shown = new Set(placed.map((index) => lines[index].now));
  const draw = (from, to) =>
    lines.slice(from, to).map((line) => [
      row(line),
      at.get(line.now)?.map((found) => finding(found, found.role)),
    ]);
  const rest = (from, to) =>
    from < to &&
    more(`Show more (${counted(to - from, "line")} left)`, () => {
      const next = Math.min(from + 5 * BATCH, to);
      return [draw(from, next), rest(next, to)];
    });

  let drawn = Math.min(BATCH, lines.length);
  const parts = [draw(0, drawn)];
  for (const index of placed) {
    const [from, to] = [Math.max(drawn, index - 5), Math.min(index + 6, lines.length)];
    if (to > drawn) parts.push(rest(drawn, from), draw(from, to));
    drawn = Math.max(drawn, to);
  }
  const elsewhere = findings.filter(({ line }) => !shown.has(line));
  return h(
    "div.patch",
    elsewhere.map((found) => finding(found, found.role)),
    parts,
    rest(drawn, lines.length),
    !lines.length && h("p.muted.padded", "It has no lines to show."),
  );
}

function row({ kind, old, now, code }) {
  const rest = code.slice(LONGEST_LINE);
  return h(
    `div.row.${kind}`,
    { "data-old": old, "data-new": now },
    h(
      "code",
      code.slice(0, LONGEST_LINE),
      rest && more(`Show ${number(rest.length)} more characters`, () => rest),
    ),
  );
}
