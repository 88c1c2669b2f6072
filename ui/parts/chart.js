// A live line chart of up to an hour. It begins with the samples that the broker has kept, and adds what the page sees.

import { h, svg, update } from "../dom.js";
import { compact, duration } from "../format.js";
import { POLL_MS } from "../refresher.js";
import { STEP_MS } from "./history.js";
import { card } from "./layout.js";

/** @import { Format } from "../format.js" */
/** @typedef {{ at: number, values: Record<string, number | null | undefined> }} Sample */

const SPANS_MS = [60_000, 120_000, 300_000, 600_000, 1_800_000, 3_600_000];
const GAP_MS = 2 * STEP_MS;
const COLOURS = 6;

/** The least round number that is no less than `value`. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * The path of one series in a box of 100 by 100. It has gaps where nothing was measured.
 * @param {Sample[]} samples
 * @param {string} name
 * @param {{ end: number, span: number, top: number }} scale
 */
function trace(samples, name, { end, span, top }) {
  let previous = -Infinity;
  return samples
    .map(({ at, values }) => {
      const value = values[name];
      const joined = at - previous < GAP_MS;
      previous = typeof value === "number" ? at : -Infinity;
      if (typeof value !== "number") return "";
      const point = `${(100 - ((end - at) / span) * 100).toFixed(2)} ${(100 - (value / top) * 100).toFixed(2)}`;
      return joined ? `L${point}` : `M${point}h0`;
    })
    .join("");
}

/**
 * @param {string} title
 * @param {Format} format
 * @param {{ axis?: Format, least?: number, round?: (value: number) => number }} options The axis: its labels, how high it
 *   reaches at least, and how its top is rounded
 */
export function chart(title, format, { axis = compact, least = 2, round = roundUp } = {}) {
  /** @type {Sample[]} */
  let samples = [];
  /** Where the pointer is, from 0 at the left to 1. @type {number | null} */
  let pointer = null;
  const [legend, labels, times] = ["legend", "labels", "times"].map((name) => h("div", { class: name }));
  const plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });

  function draw() {
    const latest = samples.at(-1);
    if (!latest) return;
    const end = latest.at;
    const span = SPANS_MS.find((span) => end - samples[0].at <= span) ?? SPANS_MS[0];
    const highest = samples.reduce(
      (most, { values }) => Math.max(most, ...Object.values(values).map((value) => value ?? 0)),
      least,
    );
    const scale = { end, span, top: round(highest) };
    const pointedAt = end - span * (1 - (pointer ?? 1));
    const shown = samples.find(({ at }) => at >= pointedAt - POLL_MS / 2 && pointer !== null) ?? latest;
    const series = Object.keys(latest.values).map((name, index) => ({ name, colour: `series-${index % COLOURS}` }));
    update(
      legend,
      series.map(({ name, colour }) =>
        h("span", { class: colour }, `${name} `, h("b", {}, format(shown.values[name]))),
      ),
    );
    update(
      labels,
      [scale.top, scale.top / 2].map((value) => h("span", {}, axis(value))),
      h("span", {}, "0"),
    );
    update(
      times,
      h("span", {}, `${duration(span)} ago`),
      h("span", {}, shown === latest ? "now" : new Date(shown.at).toLocaleTimeString()),
    );
    const cursor = pointer === null ? "" : `M${100 - ((end - shown.at) / span) * 100} 0v100`;
    update(
      plot,
      svg("path", { class: "grid", d: `M0 0h100M0 50h100M0 100h100${cursor}` }),
      series.map(({ name, colour }) => svg("path", { class: colour, d: trace(samples, name, scale) })).reverse(),
    );
  }

  plot.onpointermove = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    pointer = (clientX - left) / width;
    draw();
  };
  plot.onpointerleave = () => {
    pointer = null;
    draw();
  };
  return {
    node: card(title, h("div", { class: "chart" }, legend, labels, plot, times)),
    /**
     * @param {Sample["values"]} values
     * @param {Sample[]} past The broker's samples. If there are any, they replace those that the chart has.
     */
    add(values, past) {
      const at = Date.now();
      const earlier = past.length ? past : samples;
      samples = [...earlier.filter((sample) => at - sample.at <= Math.max(...SPANS_MS)), { at, values }];
      draw();
    },
  };
}
