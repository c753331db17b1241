// The small charts of a mod's last ten minutes.

import { milliseconds } from "./format.js";

/** @import {Traffic} from "../types.js" */

const HEIGHT = 100;

/**
 * @param {Traffic | null | undefined} traffic
 * @param {number} [periodsABar]
 * @returns {{name: string, figure: string, chart: SVGElement}[]} For calls, errors and latency.
 */
export function trafficCharts(traffic, periodsABar = 1) {
  /** @type {(values: number[]) => number} */
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  /** @type {(values?: number[]) => number[]} */
  const gather = (values = []) =>
    values.flatMap((_, at) => (at % periodsABar ? [] : sum(values.slice(at, at + periodsABar))));
  const [calls, errors] = [gather(traffic?.calls), gather(traffic?.errors)];
  const spent = gather(traffic?.latencyMs.map((mean, period) => (mean ?? 0) * traffic.calls[period]));
  const latencies = spent.map((total, bar) => total / calls[bar] || 0);
  const mean = sum(calls) ? sum(spent) / sum(calls) : null;
  /** @type {[string, string, number[]][]} */
  const series = [
    ["Calls", sum(calls).toLocaleString(), calls],
    ["Errors", sum(errors).toLocaleString(), errors],
    ["Latency", milliseconds(mean), latencies],
  ];
  return series.map(([name, figure, values]) => ({ name, figure, chart: bars(name, figure, values) }));
}

/** @type {(name: string, figure: string, values: number[]) => SVGElement} */
function bars(name, figure, values) {
  const [width, highest, label] = [
    values.length || 1,
    Math.max(...values),
    `${name} in the last 10 minutes: ${figure}`,
  ];
  // A bar has a least height, so that one error among many calls is seen.
  const shapes = values.map((value, x) =>
    value ? `M${x} ${HEIGHT}v-${Math.max(8, (HEIGHT * value) / highest)}h.8V${HEIGHT}z` : "",
  );
  const box = { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none" };
  const chart = svg("svg", { class: `chart ${name.toLowerCase()}`, role: "img", ...box });
  chart.appendChild(svg("title", {})).textContent = label;
  chart.append(
    svg("path", {
      class: "base",
      d: `M0 ${HEIGHT}h${width}`,
      "stroke-width": "2",
      "vector-effect": "non-scaling-stroke",
    }),
    svg("path", { d: shapes.join(""), fill: "currentColor" }),
  );
  return chart;
}

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
