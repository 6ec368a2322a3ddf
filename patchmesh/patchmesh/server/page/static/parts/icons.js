import { h } from "../dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const PATHS = {
  tasks: "M2 4.5l1.2 1.2L5.5 3.3M2 11l1.2 1.2L5.5 9.8M8 4.5h6M8 11h6",
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 2h3l1-2H14",
  insights: "M3 13.5V9M8 13.5v-11M13 13.5V6",
  mesh: `${ring(8, 3.5, 1.7)}${ring(3.2, 12, 1.7)}${ring(12.8, 12, 1.7)}M7 5l-3 5.5M9 5l3 5.5M5 12h6`,
  plus: "M8 3v10M3 8h10",
  theme: "M13.5 9.5a5.8 5.8 0 1 1-7-7a4.6 4.6 0 0 0 7 7z",
  leave: "M6 2.5H3v11h3M7 8h7M11.5 5.5 14 8l-2.5 2.5",
  keys: "M1.5 4h13v8h-13zM5.5 9.5h5M4.5 6.7h.1M8 6.7h.1M11.4 6.7h.1",
  good: `${ring(8, 8, 6)}M5.5 8.2l1.8 1.8 3.2-3.7`,
  bad: `${ring(8, 8, 6)}M6 6l4 4M10 6l-4 4`,
  warn: `${ring(8, 8, 6)}M8 5v3.5M8 11v.1`,
  busy: "M8 2a6 6 0 1 1-6 6",
  idle: ring(8, 8, 6),
  off: `${ring(8, 8, 6)}M5.5 8h5`,
};

export const icon = (name) =>
  h(`svg.icon.${name}`, { viewBox: "0 0 16 16", "aria-hidden": "true" }, [
    h("path", { d: PATHS[name] }),
  ]);
