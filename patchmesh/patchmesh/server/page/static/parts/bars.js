// A chart of stacked columns.

import { h } from "../dom.js";
import { most, sum } from "../format.js";

const MOST_LABELS = 7;
const VISIBLE = 0.002; // the smallest visible part, as a fraction of the chart's height

// Each column has a `label`, a `title`, `parts` ([series, value] from the bottom up), and
// perhaps `onclick`. `format` writes a value on the axis.
export function bars(columns, format, description) {
  const top = roundUp(most(columns, ({ parts }) => sum(parts, ([, value]) => value)));
  const every = Math.ceil(columns.length / MOST_LABELS);
  const labels = [...columns.keys()].filter((at) => at % every === 0);
  const column = ({ title, parts, onclick }) =>
    h(
      "div.column",
      { title, onclick },
      parts.map(
        ([series, value]) =>
          value > top * VISIBLE && h("i", { "data-series": series, vars: { share: value / top } }),
      ),
    );
  return h(
    "div.chart",
    { role: "img", "aria-label": description },
    h("div.scale", [top, top / 2, 0].map((value) => h("span", format(value)))),
    h("div.columns", { "data-dense": columns.length > 60 }, columns.map(column)),
    h("div.labels", { vars: { count: columns.length } }, labels.map((at) => label(columns, at))),
  );
}

const label = (columns, at) => h("span", { vars: { at } }, columns[at].label);

// Rounds the axis maximum up to a round number whose half is also round.
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [2, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}
