// Formats numbers and times for display.

const whole = new Intl.NumberFormat("en-US");
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });
const cents = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });

export const number = whole.format;
export const compact = short.format;
export const counted = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);
export const words = (name) => name.replaceAll("_", " ");
export const sum = (list, value) => list.reduce((total, each) => total + value(each), 0);
export const most = (list, value) => list.reduce((top, each) => Math.max(top, value(each)), 0);
export const allTokens = (tokens) => sum(Object.values(tokens), Number);
export const repoName = (repo) => repo.replace(/(\.git)?\/*$/, "").split(/[/:]/).pop() || repo;
export const moment = (at) => new Date(at * 1000).toLocaleString();

export function money(usd) {
  if (usd == null) return "unknown";
  return usd >= 1 || !usd ? cents.format(usd) : `$${usd.toFixed(4)}`;
}

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const rounded = Math.round(seconds);
  if (rounded < 3600) return `${Math.floor(rounded / 60)} min ${rounded % 60} s`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

export function ago(at) {
  const minutes = Math.floor((Date.now() / 1000 - at) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return `${Math.floor(minutes / (24 * 60))} days ago`;
}
