// A reply's boxes over the true ones, on the question's picture.

/** @import { Child, Corners, Item, Trace } from "./types" */
import { colourOf, mediaOf, pictureOf } from "./data.js";
import { html, svg } from "./dom.js";
import { decimal, dotted } from "./format.js";

/** @param {Corners} corners @param {string} kind @param {string} title */
const outline = ([x1, y1, x2, y2], kind, title) => svg("rect", { class: kind, x: x1, y: y1, width: x2 - x1, height: y2 - y1 }, svg("title", {}, title));

/** @param {Item} item @param {number} run @param {Trace} trace @returns {Child} */
export function boxesView({ answer }, run, trace) {
  const [medium] = mediaOf(run, trace);
  if (!answer.boxes) return null;
  const src = medium && pictureOf(medium);
  const drawing = svg(
    "svg",
    { viewBox: "0 0 1000 1000", preserveAspectRatio: "none" },
    answer.boxes.map(([label, corners]) => outline(corners, "truth", label)),
    trace.boxes?.map(({ label, box, score }) => outline(box, "given", dotted(label, decimal(score, 2)))),
  );
  return html(
    "figure",
    { class: `boxes ${colourOf(run)}` },
    html("div", {}, src && html("img", { src, alt: "The question's picture" }), drawing),
    html("figcaption", {}, "True boxes are green, and the reply's are dashed."),
  );
}
