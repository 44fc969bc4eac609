// One question, and how each run came to its answer.

/** @import { Item, Result, Trace } from "./types" */
import { boxesView } from "./boxes.js";
import { runLabel, tracesOf, verdictOf } from "./data.js";
import { faint, fold, html, verbatim } from "./dom.js";
import { costLine, decimal, dotted, plural } from "./format.js";
import { filmstrip, keyFrames, timeline } from "./frames.js";
import { isReasoning, reasoningView } from "./reasoning.js";
import { itemsLink } from "./route.js";
import { trajectory } from "./steps.js";
import { ingestViews, traceView } from "./trace.js";

/** @param {number} index */
const letterOf = (index) => String.fromCodePoint(65 + index);

/** A task filters as a tag does. @param {Item} item */
export const tagsOf = (item) => (item.task === null || item.tags.includes(item.task) ? item.tags : [item.task, ...item.tags]);

/** Each option, with the runs that chose it. @param {Item} item */
function optionList({ options, answer, results }) {
  const right = answer.choice ? [answer.choice] : (answer.labels ?? answer.texts ?? []);
  const keys = options.map((option, index) => (answer.choice ? letterOf(index) : option));
  const entries = keys.map((key, index) =>
    html(
      "li",
      { class: right.includes(key) && "right" },
      answer.choice && html("b", {}, key),
      html("span", { class: "option" }, options[index], right.includes(key) && html("em", {}, " ✓ answer")),
      results.map((result, run) => result?.prediction?.includes(key) && runLabel(run)),
    ),
  );
  const unlisted = right.filter((key) => !keys.includes(key));
  return html(
    "ul",
    { class: answer.labels ? "options labels" : "options" },
    entries,
    unlisted.map((text) => html("li", { class: "right" }, html("span", { class: "option" }, text, html("em", {}, " ✓ answer")))),
  );
}

/** @param {Result} result */
function evidenceNote({ evidence }) {
  if (!evidence) return null;
  const { frames_inside: frames, quotes_inside: quotes = 0 } = evidence;
  const hits = [frames > 0 && plural(frames, "frame"), quotes > 0 && plural(quotes, "quote")].filter(Boolean);
  if (hits.length > 0) return `saw the evidence in ${hits.join(" and ")}`;
  return evidence.distance === null ? "saw no frame" : `missed the evidence by ${decimal(evidence.distance, 1)} s`;
}

/** @param {Item} item @param {number} run @param {Result} result @param {Trace | null} trace */
function attempt(item, run, result, trace) {
  const { word, tone } = verdictOf(result);
  const heading = html(
    "h3",
    {},
    runLabel(run),
    html("span", { class: `verdict ${tone}` }, word),
    result.prediction && html("span", { class: "prediction" }, result.prediction.join(", ")),
    faint(dotted(evidenceNote(result), trace?.cost && costLine(trace.cost))),
  );
  return html(
    "section",
    { class: "attempt" },
    heading,
    trace && [
      trace.error !== null && verbatim(trace.error, "error"),
      trace.reply !== null && verbatim(trace.reply, "reply"),
      trace.verdict !== null && fold(["Judge", faint(trace.verdict.replace("_", " "))], () => verbatim(trace.judgement ?? "")),
      boxesView(item, run, trace),
      filmstrip(item, run, trace),
      trajectory(trace),
      isReasoning(trace.details) && reasoningView(trace.details),
      traceView(trace),
      ingestViews(run, trace),
    ],
  );
}

/** @param {Item} item */
export function itemView(item) {
  const traces = tracesOf(item);
  const tags = tagsOf(item).map((tag) => itemsLink({ tag }, tag));
  return [
    html("p", { class: "about" }, html("span", { class: "id" }, item.id), item.media.map((name) => faint(name)), tags),
    html("h2", { class: "question" }, item.question),
    html("div", { class: "asked" }, optionList(item), keyFrames(item, traces)),
    timeline(item, traces),
    item.results.map((result, run) => result && attempt(item, run, result, traces[run])),
  ];
}
