// Lays nodes out in a block for each backend, and paints them.

import { count } from "../lib/format.js";
import { colour } from "../lib/theme.js";

const cellSizes = [48, 40, 32, 24, 16, 11, 8, 6, 4, 3, 2];
const wantedHeight = 440;
const narrowestBlock = 88;
const labelHeight = 22;
// Smaller cells have no room for a mark. They are sorted by state instead, so that place says what colour does.
const smallestMarked = 8;
const smallestNumbered = 24;

/** @typedef {{map: NodeMap, order: number[], x: number, y: number}} Block */
/** @typedef {{blocks: Block[], size: number, side: number, perLine: number, blockWidth: number, height: number}} Layout */
/** @typedef {ReturnType<typeof palette>} Palette */

/** @param {NodeMap} map @param {number} i */
function rank({ states, gpus, gpus_used: used }, i) {
  if (states[i] !== "a") return "ucs".indexOf(states[i]);
  return gpus[i] === 0 || used[i] < 0 ? 5 : 3 + Math.min(1, used[i] / gpus[i]);
}

/**
 * Uses the largest cells that fit.
 * @param {NodeMap[]} maps
 * @param {number} width
 * @returns {Layout}
 */
export function layOut(maps, width) {
  const columns = Math.max(1, Math.min(maps.length, Math.ceil(1.5 * Math.sqrt(maps.length)), Math.floor(width / narrowestBlock)));
  const gutter = width / columns > 2 * narrowestBlock ? 32 : 12;
  const blockWidth = Math.floor((width + gutter) / columns) - gutter;
  /** @param {number} size */
  const withCells = (size) => {
    const perLine = Math.max(1, Math.floor(blockWidth / size));
    let [y, height] = [0, 0];
    /** @type {Block[]} */
    const blocks = maps.map((map, i) => {
      if (i > 0 && i % columns === 0) y = height + gutter / 2;
      height = Math.max(height, y + labelHeight + size * Math.ceil(map.hostnames.length / perLine));
      return { map, order: [], x: (i % columns) * (blockWidth + gutter), y };
    });
    const side = size - (size > 3 ? Math.ceil(size / 11) : 0);
    return { blocks, size, side, perLine, blockWidth, height };
  };
  const layouts = cellSizes.map(withCells);
  const layout = layouts.find(({ height }) => height <= wantedHeight) ?? layouts[layouts.length - 1];
  for (const block of layout.blocks) {
    const ranks = block.map.hostnames.map((_, i) => rank(block.map, i));
    block.order = [...ranks.keys()];
    if (layout.size < smallestMarked) block.order.sort((a, b) => ranks[a] - ranks[b]);
  }
  return layout;
}

/** @param {Layout} layout @param {Block} block @param {number} place */
export const cornerOf = ({ size, perLine }, block, place) => ({
  x: block.x + (place % perLine) * size,
  y: block.y + labelHeight + Math.floor(place / perLine) * size,
});

/** @param {Layout} layout @param {number} x @param {number} y */
export function cellAt({ blocks, size, perLine }, x, y) {
  for (const [index, block] of blocks.entries()) {
    const column = Math.floor((x - block.x) / size);
    const place = Math.floor((y - block.y - labelHeight) / size) * perLine + column;
    if (column >= 0 && column < perLine && place >= 0 && place < block.order.length) return { index, place };
  }
  return undefined;
}

export const palette = () => ({
  free: colour("free"),
  used: colour("used"),
  cordoned: colour("cordoned"),
  down: colour("down"),
  unknown: colour("unknown"),
  line: colour("line"),
  text: colour("text"),
  muted: colour("muted"),
});

/**
 * Sizes a canvas for the screen's density, which also clears it.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height
 */
export function surface(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

/**
 * A working node is a gauge, filled from below by its requested GPUs. Any other has a mark.
 * @param {CanvasRenderingContext2D} pen
 * @param {Palette} colours
 * @param {{x: number, y: number}} corner
 * @param {number} side
 * @param {string} state @param {number} gpus @param {number} used
 * @param {number} [run] How many such cells touch in a line.
 */
export function paintCell(pen, colours, { x, y }, side, state, gpus, used, run = 1) {
  const isGauge = state === "a" && gpus > 0 && used >= 0;
  let [fill, mark] = [colours.free, ""];
  if (state === "u") [fill, mark] = [colours.down, "×"];
  else if (state === "c") [fill, mark] = [colours.cordoned, "/"];
  else if (state === "s") [fill, mark] = [colours.unknown, "–"];
  else if (gpus === 0) fill = colours.line;
  else if (used < 0) [fill, mark] = [colours.unknown, "?"];
  else if (side >= smallestNumbered - 4 && used < gpus) mark = String(gpus - used);

  const isRounded = side >= smallestNumbered / 2;
  if (isRounded) {
    pen.save();
    pen.beginPath();
    pen.roundRect(x, y, side, side, side / 7);
    pen.clip();
  }
  // However little is free, a line of it shows.
  const level = isGauge ? (used >= gpus ? side : Math.min(side - 1, Math.round((side * used) / gpus))) : 0;
  if (level < side) {
    pen.fillStyle = fill;
    pen.fillRect(x, y, side * run, side - level);
  }
  if (level > 0) {
    pen.fillStyle = colours.used;
    pen.fillRect(x, y + side - level, side * run, level);
  }
  if (isRounded) pen.restore();
  if (mark && side >= smallestMarked - 1) {
    pen.font = `600 ${Math.min(side + 2, isGauge ? 14 : Math.max(12, side * 0.6))}px system-ui, sans-serif`;
    pen.textAlign = "center";
    pen.textBaseline = "middle";
    pen.fillStyle = state === "u" || level >= side / 2 ? "#fff" : "#10151d";
    pen.fillText(mark, x + side / 2, y + side / 2 + 1);
  }
}

/** @param {CanvasRenderingContext2D} pen @param {Palette} colours @param {Block} block @param {number} width */
function paintLabel(pen, colours, { map, x, y }, width) {
  const free = map.gpus.reduce(
    (sum, gpus, i) => sum + (map.states[i] === "a" && map.gpus_used[i] >= 0 ? Math.max(0, gpus - map.gpus_used[i]) : 0),
    0,
  );
  const isRoomy = width > 2 * narrowestBlock;
  pen.save();
  pen.beginPath();
  pen.rect(x, y, width, labelHeight);
  pen.clip();
  pen.textAlign = "left";
  pen.textBaseline = "middle";
  pen.font = `600 ${isRoomy ? 13 : 11}px system-ui, sans-serif`;
  pen.fillStyle = colours.text;
  pen.fillText(map.backend, x, y + labelHeight / 2 - 1);
  if (isRoomy) {
    const after = x + pen.measureText(map.backend).width + 8;
    pen.font = "12px system-ui, sans-serif";
    pen.fillStyle = colours.muted;
    pen.fillText(map.states.startsWith("s") ? "offline" : `${count(free)} free`, after, y + labelHeight / 2 - 1);
  }
  pen.restore();
}

/** @param {HTMLCanvasElement} canvas @param {Layout} layout @param {number} width */
export function paint(canvas, layout, width) {
  const pen = surface(canvas, width, layout.height);
  const colours = palette();
  for (const block of layout.blocks) {
    const { states, gpus, gpus_used: used } = block.map;
    paintLabel(pen, colours, block, layout.blockWidth);
    /** @param {number} a @param {number} b */
    const alike = (a, b) => states[a] === states[b] && gpus[a] === gpus[b] && used[a] === used[b];
    const { order } = block;
    for (let place = 0, run = 1; place < order.length; place += run) {
      const i = order[place];
      // The smallest cells touch, so neighbours that look alike take one stroke.
      run = 1;
      while (layout.side === layout.size && (place + run) % layout.perLine > 0 && alike(i, order[place + run])) run++;
      paintCell(pen, colours, cornerOf(layout, block, place), layout.side, states[i], gpus[i], used[i], run);
    }
  }
}
