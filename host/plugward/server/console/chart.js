// Outcomes over time, as stacked bars.

import { h } from "./dom.js";
import { toneOf } from "./widgets.js";

export const RANGES = {
  "": { label: "Last hour", step: 60, buckets: 60 },
  day: { label: "Last 24 hours", step: 1800, buckets: 48 },
  week: { label: "Last 7 days", step: 10_800, buckets: 56 },
};

/** The range that covers two times, of which one may be missing. */
export function rangeBetween(since, until, otherwise) {
  const seconds = since ? ((until || Date.now()) - since) / 1000 : otherwise.step * otherwise.buckets;
  const step = Math.min(604_800, Math.max(1, Math.ceil(seconds / 59)));
  return { label: "The chosen time", step, buckets: 60, ends: Boolean(until) };
}

const OUTCOMES = { allow: "allowed", pending: "pending", deny: "denied" };
const HEIGHT = 100;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const total = (bucket) => sum(Object.keys(OUTCOMES).map((outcome) => bucket[outcome]));

export function chart({ buckets, complete }, range) {
  const tallest = Math.max(1, ...buckets.map(total));
  const weekday = range.step > 300 || range.ends ? "short" : undefined;
  const clock = ({ start }) =>
    new Date(start).toLocaleString(undefined, { weekday, hour: "2-digit", minute: "2-digit" });

  function bar(bucket, index) {
    let y = HEIGHT;
    const parts = Object.keys(OUTCOMES).map((outcome) => {
      const height = (bucket[outcome] / tallest) * HEIGHT;
      y -= height;
      return h(`rect.${toneOf(outcome)}`, { x: index + 0.14, width: 0.72, y, height });
    });
    const counts = Object.entries(OUTCOMES).map(([outcome, word]) => `${bucket[outcome]} ${word}`);
    const hover = h("rect.column", { x: index, width: 1, y: 0, height: HEIGHT });
    return h("g", h("title", `${clock(bucket)}: ${counts.join(", ")}`), hover, parts);
  }

  const totals = Object.entries(OUTCOMES).map(([outcome, word]) => {
    const count = sum(buckets.map((bucket) => bucket[outcome]));
    return h(`span.total.${toneOf(outcome)}`, h("b", count.toLocaleString()), ` ${word}`);
  });
  const drawing = {
    viewBox: `0 0 ${buckets.length} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Outcomes over time: ${range.label.toLowerCase()}`,
  };
  const scale = complete ? range.label : "Only the latest decisions are counted";
  const last = range.ends ? clock(buckets.at(-1)) : "now";
  const ticks = [clock(buckets[0]), clock(buckets[buckets.length / 2]), last];
  return [
    h("figcaption", totals, h("span.muted", scale)),
    h("div.plot", h("span.muted", tallest.toLocaleString()), h("svg", drawing, buckets.map(bar))),
    h(
      "div.axis.muted",
      ticks.map((text) => h("span", text)),
    ),
  ];
}
