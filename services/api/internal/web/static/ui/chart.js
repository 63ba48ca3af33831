// GPUs by state over time, drawn by uPlot.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, tick } from "../lib/format.js";
import { liveElement } from "../lib/live.js";
import { colour } from "../lib/theme.js";
import { empty, padded } from "./parts.js";

const height = 250;
const periodMs = 10_000;

/**
 * The layers from the bottom up. Any space between them and the installed line is GPUs of offline backends.
 * @type {[figure: keyof GPUFigures, label: string, colourName: string][]}
 */
const layers = [
  ["requested", "Requested", "used"],
  ["idle", "Free", "free"],
  ["cordoned", "Cordoned", "cordoned"],
  ["unavailable", "Unavailable", "down"],
  ["unknown", "Unknown", "unknown"],
];

/** The steps that the axis of GPUs may use: 1, 2, 5, 10, 20 and so on. */
const gpuSteps = [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));

/** The height of a layer's top, or null while every backend is offline. @param {GPUFigures} gpus @param {number} layer */
function topOf(gpus, layer) {
  if (gpus.offline > 0 && gpus.offline >= gpus.installed) return null;
  return layers.slice(0, layer + 1).reduce((sum, [figure]) => sum + gpus[figure], 0);
}

/**
 * Stacks the layers, tallest first, so that each is painted over the one above it.
 * @param {GPUPoint[]} points
 * @returns {import("uplot").AlignedData}
 */
function stacked(points) {
  const times = points.map(({ time }) => Date.parse(time) / 1000);
  const tops = layers.map((_, layer) => points.map(({ gpus }) => topOf(gpus, layer)));
  const installed = points.map(({ gpus }) => gpus.installed);
  return [times, ...tops.reverse(), installed];
}

/**
 * @param {number} width
 * @param {() => GPUPoint[]} points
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
      { ...axis, size: 58, incrs: gpuSteps },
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
  /** @type {GPUPoint[]} */
  let points = [];
  /** @type {import("uplot") | undefined} */
  let chart;

  function build() {
    chart?.destroy();
    chart = undefined;
    if (!frame.isConnected) return;
    const settings = options(frame.clientWidth, () => points);
    chart = new uPlot(settings, stacked(points), frame);
  }
  addEventListener("resize", build, { signal });
  addEventListener("themechange", build, { signal });
  signal.addEventListener("abort", () => chart?.destroy());

  /** @param {HTMLElement} element */
  async function draw(element) {
    points = (await get("reports/gpu-series", query)).points;
    // A point stands for a whole step, and the last step ends now.
    const last = points.at(-1);
    if (last) points.push({ time: new Date().toISOString(), gpus: last.gpus });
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
