// Reading the blocks of JSON, and what a result amounts to.

/** @import { Item, Medium, Overview, Result, Thumbnail, Trace } from "./types" */
import { html } from "./dom.js";
import { percent } from "./format.js";

/** @param {string} id @returns {any} */
export function block(id) {
  return JSON.parse(document.getElementById(id)?.textContent ?? "null");
}

/** @type {Overview} */
export const overview = block("overview");
export const runs = overview.runs;

/** @type {Item[]} */
export const items = Array.from({ length: Math.ceil(overview.items / overview.block_size) }, (_, number) =>
  block(`items-${number}`),
).flat();

/** By run. @param {Item} item @returns {(Trace | null)[]} */
export function tracesOf(item) {
  const place = items.indexOf(item);
  return block(`traces-${Math.floor(place / overview.block_size)}`)[place % overview.block_size];
}

/** The files that a run opened for an item. @param {number} run @param {Trace | null} trace */
export function mediaOf(run, trace) {
  return (trace?.media ?? []).flatMap((key) => runs[run].media.find((medium) => medium.key === key) ?? []);
}

/** A medium's data URIs by time. @param {string} digest */
export function thumbnailsOf(digest) {
  /** @type {Thumbnail[]} */
  const thumbnails = block(`thumbnails-${digest}`) ?? [];
  return new Map(thumbnails.flatMap(({ times, uri }) => times.map((time) => [time, uri])));
}

/** A still picture's data URI, if the report holds it. @param {Medium} medium */
export const pictureOf = ({ digest, picture }) => thumbnailsOf(picture ?? digest).get(0);

/**
 * By how much a result beats the first run's; NaN unless both are scored.
 * @param {Result} result @param {Item} item
 */
const gain = (result, item) => (result.score ?? NaN) - (item.results[0]?.score ?? NaN);

/** The list's filters. @type {Map<string, (result: Result, item: Item) => boolean>} */
export const OUTCOMES = new Map([
  ["right", (result) => result.score === 1],
  ["wrong", (result) => result.score !== null && result.score < 1],
  ["unparsed", (result) => result.status === "ok" && !result.prediction],
  ["harness-error", (result) => result.status === "harness_error"],
  ["failed", (result) => result.status === "failed"],
  ["unfinished", (result) => result.status === "unfinished"],
  ["cut-short", (result) => result.score !== null && result.truncated === true],
  ["media-warning", (result) => result.score !== null && result.warned === true],
  ["evidence-missed", (result) => result.evidence?.frames_inside === 0 && !result.evidence.quotes_inside],
  ["fixed", (result, item) => gain(result, item) > 0],
  ["broken", (result, item) => gain(result, item) < 0],
]);

/** @param {Result | null} result @returns {{ sign: string, word: string, tone: string }} */
export function verdictOf(result) {
  if (!result) return { sign: "", word: "not asked", tone: "none" };
  if (result.status === "unfinished") return { sign: "…", word: "unfinished", tone: "none" };
  if (result.status === "failed") return { sign: "!", word: "failed", tone: "odd" };
  if (result.status === "harness_error") return { sign: "!", word: "harness error", tone: "bad" };
  if (!result.prediction) return { sign: "?", word: "unparsed", tone: "bad" };
  if (result.score === null) return { sign: "·", word: "not scored", tone: "none" };
  if (result.score === 1) return { sign: "✓", word: "right", tone: "good" };
  if (result.score) return { sign: "~", word: `${percent(result.score)} right`, tone: "odd" };
  return { sign: "✗", word: "wrong", tone: "bad" };
}

/** The class that gives a run its colour. @param {number} run */
export const colourOf = (run) => `colour-${run % 8}`;

/** @param {number} run */
export const runLabel = (run) => html("span", { class: `run ${colourOf(run)}`, title: runs[run].folder }, runs[run].name);
