// Score against cost.

/** @import { Interval } from "./types" */
import { colourOf, runs } from "./data.js";
import { html, note, svg } from "./dom.js";
import { decimal, percent, range } from "./format.js";

/** @typedef {{ x: number, y: number, width: number, height: number }} Box */
/** @typedef {{ run: number, tokens: number, score: number, interval: Interval }} Point */

const MARGIN = { left: 44, right: 16, top: 12, bottom: 42 };
const LABEL_FONT = "12px system-ui, sans-serif";
const MAX_LABEL_LENGTH = 24;

/** A score on part of the questions cannot be set against one on all. @type {Point[]} */
export const plotted = runs.flatMap(({ summary: { cost, score, clustered_interval: interval, items, scored } }, run) =>
  cost && interval && score !== null && scored === items ? [{ run, tokens: cost.tokens_per_item, score, interval }] : [],
);

/** @param {Point} point */
const questionsOf = ({ run }) => `${runs[run].dataset.digest} ${runs[run].shard}`;

/** Only runs on the same questions compete. @param {Point} point */
function isPareto(point) {
  const beats = (/** @type {Point} */ rival) =>
    !runs[rival.run].diagnostic &&
    questionsOf(rival) === questionsOf(point) &&
    rival.tokens <= point.tokens &&
    rival.score >= point.score &&
    (rival.tokens < point.tokens || rival.score > point.score);
  return !runs[point.run].diagnostic && !plotted.some(beats);
}

/** Logarithmic where the costs lie far apart. @param {number} room in pixels */
function costAxis(room) {
  const costs = plotted.map((point) => point.tokens);
  const [least, most] = [Math.min(...costs), Math.max(...costs, 1)];
  const rounds = Array.from({ length: 36 }, (_, index) => [1, 2, 5][index % 3] * 10 ** Math.floor(index / 3));
  if (least >= 1 && most > 20 * least) {
    const [low, high] = [least / 1.6, most * 1.6];
    const inside = rounds.filter((tick) => tick >= low && tick <= high);
    const ticks = inside.length * 56 <= room ? inside : inside.filter((tick) => String(tick).startsWith("1"));
    return { ticks, isLog: true, share: (/** @type {number} */ cost) => Math.log(cost / low) / Math.log(high / low) };
  }
  const high = most * 1.15;
  const step = rounds.find((round) => (high / round) * 64 <= room) ?? high;
  const ticks = Array.from({ length: Math.floor(high / step) + 1 }, (_, index) => index * step);
  return { ticks, isLog: false, share: (/** @type {number} */ cost) => cost / high };
}

/** @param {Box} a @param {Box} b */
function overlap(a, b) {
  const across = Math.min(a.x + a.width, b.x + b.width) - Math.max(a.x, b.x);
  const down = Math.min(a.y + a.height, b.y + b.height) - Math.max(a.y, b.y);
  return Math.max(across, 0) * Math.max(down, 0);
}

/**
 * The nearest place for a label that covers no mark or label and, if that is near too, no interval.
 * @param {number} x @param {number} y @param {number} width
 * @param {Box} frame @param {Box[]} taken @param {Box[]} lines
 */
function placeLabel(x, y, width, frame, taken, lines) {
  const height = 16;
  let best = { box: { x, y, width, height }, penalty: Infinity };
  for (let top = frame.y + ((y - height / 2 - frame.y) % 4); top + height <= frame.y + frame.height; top += 4) {
    for (const left of [10, 26, 60, 120].flatMap((gap) => [x + gap, x - gap - width])) {
      const box = { x: Math.max(frame.x + 2, Math.min(left, frame.x + frame.width - width)), y: top, width, height };
      const covered = (/** @type {Box[]} */ boxes) => boxes.reduce((sum, other) => sum + overlap(box, other), 0);
      const distance = Math.hypot(Math.max(box.x - x, x - box.x - width, 0), top + height / 2 - y);
      const penalty = distance + 1000 * covered(taken) + 0.5 * covered(lines);
      if (penalty < best.penalty) best = { box, penalty };
    }
  }
  return best.box;
}

/** @param {string} kind @param {number} x @param {number} y */
function marker(kind, x, y) {
  return kind === "diagnostic"
    ? svg("path", { class: "mark diagnostic", d: `M${x} ${y - 6}l6 6l-6 6l-6 -6z` })
    : svg("circle", { class: `mark ${kind}`, cx: x, cy: y, r: 4.5 });
}

/** @param {number} width in pixels */
export function costPlot(width) {
  const height = Math.max(300, 22 * plotted.length);
  const frame = {
    x: MARGIN.left,
    y: MARGIN.top,
    width: width - MARGIN.left - MARGIN.right,
    height: height - MARGIN.top - MARGIN.bottom,
  };
  const [right, bottom] = [frame.x + frame.width, frame.y + frame.height];
  const axis = costAxis(frame.width);
  const ends = plotted.flatMap((point) => point.interval);
  const step = Math.max(...ends) - Math.min(...ends) > 0.5 ? 0.2 : Math.max(...ends) - Math.min(...ends) > 0.2 ? 0.1 : 0.05;
  const low = Math.floor(Math.min(...ends) / step + 1e-9);
  const high = Math.max(Math.ceil(Math.max(...ends) / step - 1e-9), low + 1);
  const toX = (/** @type {number} */ cost) => frame.x + axis.share(cost) * frame.width;
  const toY = (/** @type {number} */ score) => bottom - ((score / step - low) / (high - low)) * frame.height;

  const scoreTicks = Array.from({ length: high - low + 1 }, (_, index) => (low + index) * step).map((score) => [
    svg("line", { class: "grid", x1: frame.x, x2: right, y1: toY(score), y2: toY(score) }),
    svg("text", { x: frame.x - 8, y: toY(score) + 4, "text-anchor": "end" }, `${decimal(100 * score)}%`),
  ]);
  const costTicks = axis.ticks.map((cost) => [
    svg("line", { class: "grid", x1: toX(cost), x2: toX(cost), y1: bottom, y2: bottom + 5 }),
    svg("text", { x: toX(cost), y: bottom + 18, "text-anchor": "middle" }, decimal(cost)),
  ]);
  const caption = `Tokens per item, with its share of ingest${axis.isLog ? " (log scale)" : ""}`;

  const fronts = Map.groupBy(plotted.filter(isPareto).toSorted((a, b) => a.tokens - b.tokens), questionsOf);
  const frontLines = Array.from(fronts.values(), (front) =>
    svg("polyline", { class: "front", points: front.map((point) => `${toX(point.tokens)},${toY(point.score)}`).join(" ") }),
  );

  const ruler = new OffscreenCanvas(1, 1).getContext("2d");
  if (ruler) ruler.font = LABEL_FONT;
  const taken = plotted.map((point) => ({ x: toX(point.tokens) - 7, y: toY(point.score) - 7, width: 14, height: 14 }));
  const lines = plotted.map(({ tokens, interval: [from, to] }) => ({
    x: toX(tokens) - 3,
    y: toY(to),
    width: 6,
    height: toY(from) - toY(to),
  }));
  const marks = plotted.map((point) => {
    const { name, diagnostic } = runs[point.run];
    const [x, y] = [toX(point.tokens), toY(point.score)];
    const letters = Array.from(name);
    const label = letters.length > MAX_LABEL_LENGTH ? `…${letters.slice(1 - MAX_LABEL_LENGTH).join("")}` : name;
    const box = placeLabel(x, y, (ruler?.measureText(label).width ?? 0) + 4, frame, taken, lines);
    taken.push(box);
    const end = { x: Math.max(box.x, Math.min(x, box.x + box.width)), y: box.y + box.height / 2 };
    const [from, to] = point.interval.map(toY);
    return svg(
      "g",
      { class: colourOf(point.run) },
      svg("title", {}, `${name}: ${percent(point.score)} (${range(point.interval)}), ${decimal(point.tokens)} tokens`),
      svg("path", { class: "whisker", d: `M${x} ${from}V${to}m-3 0h6M${x - 3} ${from}h6` }),
      Math.hypot(end.x - x, end.y - y) > 16 && svg("line", { class: "leader", x1: x, y1: y, x2: end.x, y2: end.y }),
      marker(diagnostic ? "diagnostic" : isPareto(point) ? "pareto" : "beaten", x, y),
      svg("text", { class: "label", x: box.x + 2, y: box.y + 12 }, label),
    );
  });

  const key = [
    ["pareto", "Pareto: none is better for as few tokens"],
    ["beaten", "Beaten"],
    ["diagnostic", "Diagnostic"],
  ].map(([kind, text]) => html("span", {}, svg("svg", { width: 14, height: 14 }, marker(kind, 7, 7)), text));
  return [
    svg(
      "svg",
      { class: "plot", width, height, role: "img", "aria-label": "Each run's score against its tokens per item" },
      scoreTicks,
      costTicks,
      svg("text", { x: frame.x + frame.width / 2, y: height - 4, "text-anchor": "middle" }, caption),
      frontLines,
      marks,
    ),
    html("p", { class: "note key" }, key),
    new Set(plotted.map(questionsOf)).size > 1 && note("These runs ask different questions. Each competes only with those that ask the same."),
    plotted.length < runs.length && note("Runs with failed or unfinished items, or without a cost, are left out."),
  ];
}
