// Rates and quantiles from two readings of the counters, and the charts of them.

import { count, duration, element, find, percent, show, sum } from "./format.js";

/** @import { Traffic } from "./status.js" */
/**
 * @typedef {{ rate: number, failed: number, agentErrors: number, rejected: number, p50: number, p95: number }} Rates
 * @typedef {Rates & { time: number, streams: number, held: number }} Point
 * @typedef {[key: keyof Point, label: string, tone: string]} Series
 */

const [WIDTH, HEIGHT] = [300, 72];

/**
 * What happened between two readings, each second.
 * @param {Traffic | undefined} before
 * @param {Traffic} now
 * @param {number} seconds
 * @param {number[]} bounds
 * @returns {Rates}
 */
export function rates(before, now, seconds, bounds) {
  /** @type {(outcome: string) => number} */
  const rate = (outcome) => ((now.outcomes[outcome] ?? 0) - (before?.outcomes[outcome] ?? 0)) / seconds;
  const latency = now.latency.map((answers, index) => answers - (before?.latency[index] ?? 0));
  return {
    rate: sum(Object.keys(now.outcomes).map(rate)),
    failed: rate("failed"),
    agentErrors: rate("agent_error"),
    rejected: rate("rejected"),
    p50: quantile(0.5, latency, bounds),
    p95: quantile(0.95, latency, bounds),
  };
}

/** @type {(rates: Rates) => string} */
export const errorShare = (rates) => percent(rates.failed + rates.agentErrors + rates.rejected, rates.rate);

/**
 * Interpolated within its bucket, as Prometheus does.
 * @type {(share: number, cumulative: number[], bounds: number[]) => number}
 */
function quantile(share, cumulative, bounds) {
  const rank = share * (cumulative.at(-1) ?? 0);
  if (rank <= 0) return NaN;
  const index = cumulative.findIndex((answers) => answers >= rank);
  const [low, below] = [bounds[index - 1] ?? 0, cumulative[index - 1] ?? 0];
  return low + (((bounds[index] ?? low) - low) * (rank - below)) / (cumulative[index] - below);
}

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  return node;
}

/** @type {(highest: number) => number} */
function roundUp(highest) {
  const power = 10 ** Math.floor(Math.log10(highest || 1));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= highest) ?? 10);
}

/** @type {(points: Point[], series: Series[], format: (value: number) => string) => Node[]} */
function plot(points, series, format) {
  const top = roundUp(Math.max(0, ...series.flatMap(([key]) => points.map((point) => point[key] || 0))));
  const end = points.at(-1)?.time ?? 0;
  const span = Math.max(10, end - (points[0]?.time ?? 0));
  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" });
  svg.append(shape("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }));
  for (const [key, , tone] of series.toReversed()) {
    const known = points.filter((point) => !Number.isNaN(point[key]));
    const corners = known.map((point) => [WIDTH * (1 - (end - point.time) / span), HEIGHT * (1 - point[key] / top)]);
    if (corners.length === 0) continue;
    const line = `M${corners.join("L")}`;
    svg.append(shape("path", { class: `area ${tone}`, d: `${line}V${HEIGHT}H${corners[0][0]}Z` }));
    svg.append(shape("path", { class: `line ${tone}`, d: line }));
  }
  /** @type {(...labels: string[]) => Node} */
  const axis = (...labels) => element("div", "axis", ...labels.map((label) => element("span", "", label)));
  const legend = series.map(([, label, tone]) => element("span", `dot ${tone}`, label));
  return [axis("", format(top)), svg, axis(`${Math.round(span)} s ago`, "now"), element("div", "legend", ...legend)];
}

/** @type {(points: Point[]) => void} */
export function showCharts(points) {
  const recent = points[points.length - 1];
  /** @type {(id: string, figure: string, unit: string, format: (value: number) => string, ...all: Series[]) => void} */
  const chart = (id, figure, unit, format, ...all) =>
    show(find(`#${id} .chart`), [element("p", "figure", figure, element("small", "", unit)), ...plot(points, all, format)]);
  /** @type {(value: number) => string} */
  const perSecond = (value) => `${count(value)}/s`;

  chart("rate", count(recent.rate), "a second", perSecond, ["rate", "all requests", "accent"]);
  chart("errors", errorShare(recent), "of requests", perSecond,
    ["failed", "failed", "bad"], ["agentErrors", "agent error", "violet"], ["rejected", "rejected", "warn"]);
  chart("latency", duration(recent.p95), "p95", duration, ["p95", "p95", "violet"], ["p50", "p50", "teal"]);
  chart("streams", count(recent.streams), "to clients", count,
    ["streams", "streams", "teal"], ["held", "held tasks", "accent"]);
}
