// Small charts of an upstream's periods. Each has the same slots, with the present at the right.

import { h } from "./dom.js";
import { time } from "./format.js";

/** @typedef {import("./api.js").Period} Period */

/**
 * @typedef {object} Chart
 * @property {string} label
 * @property {"bars" | "lines"} kind
 * @property {Record<string, (period: Period) => number | null>} series By class, the hindmost first.
 * @property {number} least The lowest that the top of the scale may be, so that noise looks small.
 * @property {(top: number, seconds: number) => string} scale Labels its top, for periods that long.
 * @property {(period: Period) => [figure: string, remark: string]} describe
 */

const SLOTS = 60;
const HEIGHT = 100;

/**
 * @param {Chart} design
 * @param {import("./api.js").Upstream["traffic"]} traffic
 */
export function chart({ label, kind, series, least, scale, describe }, traffic) {
  const { periods, total, step_seconds } = traffic;
  const first = SLOTS - periods.length;
  const amounts = Object.values(series).flatMap((read) => periods.map((it) => read(it) ?? 0));
  const top = Math.max(least, ...amounts);
  const marks = Object.entries(series).map(([name, read]) => {
    const heights = periods.map(read).map((it) => (it === null ? null : (HEIGHT * it) / top));
    const d = (kind === "bars" ? bars : line)(heights, first);
    return h("path", { class: `${kind} ${name}`, d });
  });
  const slots = periods.map((period, at) => {
    const tripped = period.breaker_open ? ", breaker open" : "";
    const tip = `${time(period.from)}: ${describe(period).join(" ")}${tripped}`;
    const props = { class: tripped && "tripped", x: first + at, width: 1, height: HEIGHT };
    return h("rect.slot", props, h("title", {}, tip));
  });

  const [figure, remark] = describe(total);
  const canvas = {
    viewBox: `0 0 ${SLOTS} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${label} over time`,
  };
  return h(
    "figure.chart",
    {},
    h(
      "figcaption",
      {},
      h("span.label", {}, label),
      h("b", {}, figure),
      h("span.muted", {}, remark),
    ),
    h("span.scale", { "aria-hidden": "true" }, scale(top, step_seconds)),
    h("svg", canvas, slots, marks),
  );
}

/**
 * @param {(number | null)[]} heights
 * @param {number} first
 */
function bars(heights, first) {
  const bar = (/** @type {number | null} */ height, /** @type {number} */ at) =>
    height ? `M${first + at + 0.12} ${HEIGHT}v${-Math.max(2, height)}h0.76V${HEIGHT}z` : "";
  return heights.map(bar).join("");
}

/**
 * A period with no answer is a gap, and one between two gaps is a dash.
 * @param {(number | null)[]} heights
 * @param {number} first
 */
function line(heights, first) {
  const step = (/** @type {number | null} */ height, /** @type {number} */ at) => {
    if (height === null) {
      return "";
    }
    const [x, y] = [first + at + 0.5, HEIGHT - height];
    if (typeof heights[at - 1] === "number") {
      return `L${x} ${y}`;
    }
    return typeof heights[at + 1] === "number" ? `M${x} ${y}` : `M${x - 0.3} ${y}h0.6`;
  };
  return heights.map(step).join("");
}
