// Chooses the speech and the subtitles to quote.

/** @import { Entry, Index, Media } from "vlrig" */
/** @import { Found } from "./moments.js" */
/** @import { Reading } from "./question.js" */
import { entries, limits, settings } from "vlrig";
import { spread } from "vlrig/math";
import { duration } from "./moments.js";
import { params } from "./params.js";
import { ROOMY } from "./views.js";

/** @typedef {Entry & { medium: number }} Quote */

/** What a quote's time and quotation marks cost. */
const LABEL_BYTES = 40;
/** A summary of a library samples the words of this many media, at most. */
const MAX_SAMPLED = 32;

/**
 * The passages that match, then those around the moments, nearest first. If the question is about
 * everything, an even sample of all that is said comes before those.
 * @param {readonly Media[]} media
 * @param {readonly Index[]} indexes
 * @param {Found} found
 * @param {Reading} reading
 * @param {number} budget In bytes.
 * @returns {Quote[]}
 */
export function chooseQuotes(media, indexes, { moments, passages, isBroad }, { side }, budget) {
  const { reach } = settings(params);
  /** @type {(medium: number, start: number, end: number) => Quote[]} */
  const within = (medium, start, end) => {
    const spoken = indexes[medium].passages > 0 ? entries(indexes[medium], { start, end }) : [];
    return spoken.filter(({ text }) => text !== "").map((entry) => Object.assign(entry, { medium }));
  };

  const matching = passages.map((match) => ({ ...match, medium: match.index }));
  const around = moments.slice(0, limits.frames).flatMap(({ medium, start, end, time, source }, place) => {
    // What is said about a subject goes on for some sentences after it is named. Beside something
    // that is seen, a small model takes the time of any quote for the answer.
    const margin = source === "picture" && !side && limits.frames < ROOMY ? 0 : reach;
    const last = end + (source === "speech" || source === "subtitle" ? 3 * reach : margin);
    return within(medium, start - margin, last).map((quote) => ({ quote, distance: Math.abs(quote.time - time) + place * reach }));
  });
  const nearest = around.toSorted((a, b) => a.distance - b.distance).map(({ quote }) => quote);
  const speaking = [...indexes.keys()].filter((medium) => isBroad && indexes[medium].passages > 0);
  const all = spread(speaking, MAX_SAMPLED).flatMap((medium) => oneVoice(within(medium, 0, duration(media[medium]))));
  const first = fitting(matching, budget / (isBroad ? 4 : 2));
  const share = (budget - size(first)) / size(all);
  return fitting([...first, ...spread(all, Math.floor(all.length * Math.min(share, 1))), ...nearest, ...matching], budget);
}

/**
 * As many as fit, in their order. Subtitles repeat the speech and one another, so of those that
 * cover the same time only the first is taken.
 * @param {readonly Quote[]} quotes
 * @param {number} budget
 */
function fitting(quotes, budget) {
  /** @type {Quote[]} */
  const taken = [];
  let left = budget;
  for (const quote of quotes) {
    const cost = size([quote]);
    if (cost > left || taken.some((it) => it.medium === quote.medium && repeats(quote, it))) continue;
    taken.push(quote);
    left -= cost;
  }
  return taken;
}

/**
 * One medium's passages in time order, without those that repeat the one before.
 * @param {readonly Quote[]} quotes
 */
function oneVoice(quotes) {
  /** @type {Quote[]} */
  const kept = [];
  for (const quote of quotes) if (kept.length === 0 || !repeats(quote, kept[kept.length - 1])) kept.push(quote);
  return kept;
}

/**
 * @param {Quote} quote
 * @param {Quote} other
 */
function repeats(quote, other) {
  if (quote.source === other.source && quote.track === other.track) return quote.start === other.start;
  return Math.min(quote.end, other.end) - Math.max(quote.start, other.start) > (quote.end - quote.start) / 2;
}

/**
 * In UTF-8, roughly, which follows the count of tokens better than characters do.
 * @param {readonly Quote[]} quotes
 */
function size(quotes) {
  return quotes.reduce((sum, { text }) => sum + LABEL_BYTES + text.length + 2 * text.replace(/\p{ASCII}+/gu, "").length, 0);
}
