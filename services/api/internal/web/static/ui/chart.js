// GPUs by state over time, drawn by uPlot.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, tick } from "../lib/format.js";
import { liveElement } from "../lib/live.js";
import { colour } from "../lib/theme.js";
import { empty, padded } from "./parts.js";

const height = 250;
const periodMs = 10_000;

/** From the bottom up. What is left between them and the installed line is a gap in the record. @type {[keyof GPUFigures, string, string][]} */
const layers = [
  ["requested", "Requested", "used"],
  ["idle", "Free", "free"],
  ["cordoned", "Cordoned", "cordoned"],
  ["unavailable", "Unavailable", "down"],
  ["unknown", "Unknown", "unknown"],
];

/** @typedef {Answers["reports/gpu-series"]["points"]} Points */

/**
 * Stacks the layers, tallest first, so that each is painted over the one above it.
 * @param {Points} points
 * @returns {import("uplot").AlignedData}
 */
function stacked(points) {
  const tops = layers.map((_, top) =>
    points.map(({ gpus }) =>
      gpus.offline > 0 && gpus.offline >= gpus.installed
        ? null
        : layers.slice(0, top + 1).reduce((sum, [figure]) => sum + gpus[figure], 0),
    ),
  );
  return [points.map(({ time }) => Date.parse(time) / 1000), ...tops.reverse(), points.map(({ gpus }) => gpus.installed)];
}

/**
 * @param {number} width
 * @param {() => Points} points
 * @returns {import("uplot").Options}
 */
function options(width, points) {
  const axis = {
    stroke: colour("muted"),
    font: "12px system-ui, sans-serif",
    ticks: { show: false },
    grid: { stroke: colour("line"), width: 1 },
  };
  /** The legend gives the newest point until another is pointed at. @param {number | null} index */
  const shown = (index) => points().at(index ?? -1);
  /** @type {(figure: keyof GPUFigures, label: string) => import("uplot").Series} */
  const series = (figure, label) => ({
    label,
    points: { show: false },
    paths: uPlot.paths.stepped?.({ align: 1 }),
    value: (_chart, _value, _series, index) => count(Math.round(shown(index)?.gpus[figure] ?? 0)),
  });
  return {
    width,
    height,
    padding: [8, 24, 0, 0],
    // Zooming would be undone by the next update.
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: { y: { range: (_chart, _least, most) => [0, Math.max(1, most * 1.05)] } },
    axes: [
      {
        ...axis,
        space: 100,
        size: 30,
        grid: { show: false },
        values: (_chart, ticks, _axis, _space, step) => ticks.map((at) => tick(at, step)),
      },
      { ...axis, size: 58, incrs: [1, 2, 5].flatMap((n) => [0, 1, 2, 3, 4, 5, 6].map((e) => n * 10 ** e)).sort((a, b) => a - b) },
    ],
    series: [
      { label: "At", value: (_chart, _value, _series, index) => moment(shown(index)?.time ?? new Date()) },
      ...layers.toReversed().map(([figure, label, name]) => ({ ...series(figure, label), fill: colour(name), width: 0 })),
      { ...series("installed", "Installed"), stroke: colour("muted"), width: 1.5 },
    ],
  };
}

/** @param {AbortSignal} signal @param {Query} query */
export function gpuChart(signal, query) {
  const frame = h("div", { class: "chart", role: "figure", "aria-label": "GPUs by state over time" });
  const view = padded(frame);
  /** @type {Points} */
  let points = [];
  /** @type {import("uplot") | undefined} */
  let chart;

  function build() {
    chart?.destroy();
    chart = frame.isConnected
      ? new uPlot(
          options(frame.clientWidth, () => points),
          stacked(points),
          frame,
        )
      : undefined;
  }
  addEventListener("resize", build, { signal });
  addEventListener("themechange", build, { signal });
  signal.addEventListener("abort", () => chart?.destroy());

  /** @param {HTMLElement} element */
  async function draw(element) {
    points = (await get("reports/gpu-series", query)).points;
    // A point stands for a whole step, and the last step ends now.
    points.push(...points.slice(-1).map(({ gpus }) => ({ time: new Date().toISOString(), gpus })));
    if (!points.some(({ gpus }) => gpus.installed > 0)) {
      element.replaceChildren(empty("No history yet", "The chart starts once a node with GPUs has reported."));
    } else if (element.contains(view)) {
      chart?.setData(stacked(points));
    } else {
      element.replaceChildren(view);
      build();
    }
  }
  return liveElement(signal, draw, periodMs);
}
