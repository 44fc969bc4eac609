// The moments that a question points to: by a time that it states, by what it names, or by the conversation.

/** @import { Citation, Entry, Index, Item, Match, Media } from "vlrig" */
/** @import { Reading } from "./question.js" */
/** @import { View } from "./views.js" */
import { entries, find, limits, settings } from "vlrig";
import { statedSpans } from "vlrig/clocks";
import { clamp, mean } from "vlrig/math";
import { params } from "./params.js";

/**
 * @typedef {object} Moment
 * @property {number} medium
 * @property {number} start
 * @property {number} end
 * @property {number} time Where to look first.
 * @property {number} score
 * @property {Entry["source"]} [source]
 * @property {string} [text]
 */
/**
 * @typedef {object} Found
 * @property {Moment[]} moments Those that stand out, best first.
 * @property {Moment[]} spare The next best, which may be mere chance.
 * @property {Match[]} passages All that match, best first.
 * @property {boolean} isShort Whether everything together is as short as one scene.
 * @property {boolean} isBroad Whether to cover everything: it is short, or asked for, or nothing stands out.
 */

/** What a short clip's entries must score. */
const MIN_SCORE = 2.2;
/** An earlier turn's moments score this many times chance, so only a clear new subject displaces them. */
const REMEMBERED = 1.35;
/** A moment gains this share of what another source scores there. */
const AGREEMENT = 0.25;
/** A passage with less than this share of the best score is not worth quoting. */
const QUOTED = 0.6;
const SHORT_SECONDS = 30;
/** A number with a unit of time, in the spellings that many languages share. */
const AMOUNT = /(?<![\d:.])(\d+(?:\.\d+)?)\s*(?:(min(?:s|ut\p{L}*)?\b|мин|分)|s\b|secs?\b|se[ckg][ou]nd|сек|秒)/giu;

/**
 * @param {Item} item
 * @param {readonly Index[]} indexes
 * @param {Reading} reading
 * @returns {Promise<Found>}
 */
export async function findMoments({ question, options, media, history = [] }, indexes, reading) {
  const { chance, rivals } = settings(params);
  const count = indexes.reduce((sum, { frames, passages }) => sum + frames + passages, 1);
  const floor = Math.max(MIN_SCORE, chance * Math.sqrt(2 * Math.log(count)));
  const previous = history.at(-1);

  const asked = reading.phrase && reading.whole !== "summary" ? [question, reading.phrase] : [question];
  let matches = await search(indexes, asked);
  if (!(matches[0]?.score >= floor) && !reading.whole) {
    // The subject may be in the options, or in the question that this one follows.
    const queries = previous ? [`${previous.question} ${question}`] : options;
    const more = await Promise.all(queries.map((query) => search(indexes, [query])));
    matches = [matches, ...more].flat().toSorted((a, b) => b.score - a.score);
  }

  const remembered = (previous?.citations ?? []).filter(({ medium, start, end }) => !isAllOf(media[medium], start, end));
  const hinted = [
    ...remembered.map(({ medium, start, end, source, text }, i) => {
      return { medium, start, end, source, text, time: (start + end) / 2, score: floor * (i === 0 ? REMEMBERED : 1) };
    }),
    ...amounts(question).flatMap((time) => at(media, time, time, floor * REMEMBERED)),
    ...(reading.edge ? edges(media, reading.edge, floor * REMEMBERED) : []),
  ];
  const ranked = fused(matches, floor);
  for (const hint of hinted) {
    const again = ranked.find((moment) => repeats(moment, hint));
    if (again) Object.assign(again, hint, { score: Math.max(again.score, hint.score) });
    else ranked.push(hint);
  }
  ranked.sort((a, b) => b.score - a.score);
  const stated = statedSpans(question, Infinity).flatMap(([start, end]) => at(media, start, end, ranked[0]?.score ?? floor));
  // Beside a stated time, only an unmistakable match counts.
  const least = Math.max(stated.length > 0 ? 2 * floor : floor, rivals * (ranked[0]?.score ?? 0));
  // A summary has no subject, so what matches it does so by chance.
  const moments = [...stated, ...ranked.filter(({ score }) => score >= least && reading.whole !== "summary")];
  const isShort = media.reduce((sum, medium) => sum + duration(medium), 0) <= SHORT_SECONDS && media.length <= limits.frames;
  return {
    moments,
    spare: ranked.filter(({ score }) => score < least),
    passages: matches.filter(({ text, score }) => text !== "" && score >= Math.max(floor, QUOTED * matches[0].score)),
    isShort,
    isBroad: isShort || moments.length === 0 || (reading.whole !== null && stated.length === 0),
  };
}

/** @param {Media} medium */
export function duration(medium) {
  return medium.kind === "picture" ? 0 : medium.duration;
}

/**
 * The stretches that the answer rests on, the main one first.
 * @param {readonly Media[]} media
 * @param {Found} found
 * @param {readonly View[]} views
 * @returns {Citation[]}
 */
export function cite(media, found, views) {
  const seen = views.flatMap(({ stretch }) => (stretch ? [stretch] : []));
  const heard = found.moments.filter(({ medium }) => media[medium].kind === "sound").slice(0, limits.frames);
  const stretches = [...new Set([...seen, ...heard])];
  if (stretches.length === 0) return media.map((medium, i) => ({ medium: i, start: 0, end: duration(medium) }));
  return stretches.map(({ medium, start, end, source, text }) => ({ medium, start, end, source, text: text || undefined }));
}

/**
 * What lies just before or after a moment: the neighbouring shot, or some seconds of the same one.
 * @param {Moment} moment
 * @param {"before" | "after"} side
 * @param {Media} medium
 * @param {Index} index
 * @returns {Moment | null}
 */
export function beside(moment, side, medium, index) {
  const { reach } = settings(params);
  const [sign, edge] = side === "after" ? [1, moment.end] : [-1, moment.start];
  const nearby = entries(index, { start: edge - 2 * reach, end: edge + 2 * reach });
  const cuts = nearby.filter(({ cut }) => cut).map(({ start }) => sign * (start - edge));
  const ahead = cuts.filter((gap) => gap >= 0 && gap <= reach).toSorted((a, b) => a - b);
  // A match may cover only the better part of its shot.
  const from = moment.source === "picture" || ahead[0] < 1 ? (ahead[0] ?? 0) : 0;
  const to = ahead.find((gap) => gap >= from + 2) ?? from + reach;
  const [start, end] = [from, to].map((gap) => clamp(edge + sign * gap, 0, duration(medium))).toSorted((a, b) => a - b);
  return end - start < 0.5 ? null : { medium: moment.medium, start, end, time: (start + end) / 2, score: moment.score };
}

/**
 * The entries' mean scores for several wordings of one query, best first.
 * @param {readonly Index[]} indexes
 * @param {readonly string[]} queries
 */
async function search(indexes, queries) {
  const top = Math.min(Math.max(50, 4 * limits.frames), 1000);
  const lists = await Promise.all(queries.map((query) => find(indexes, query, { top })));
  const scores = lists.map((list) => new Map(list.map((match) => [key(match), match.score])));
  // An entry that is missing from a list scores no more than the last of its source there.
  const lowest = lists.map((list) => new Map(list.map(({ source, score }) => [source, score])));
  const all = [...new Map(lists.flat().map((match) => [key(match), match])).values()];
  for (const match of all) match.score = mean(scores.map((known, i) => known.get(key(match)) ?? lowest[i].get(match.source) ?? 0));
  return all.toSorted((a, b) => b.score - a.score);
}

/** @param {Match} match */
function key({ index, source, track, time }) {
  return [index, source, track, time].join();
}

/**
 * Joins matches that touch into moments.
 * @param {readonly Match[]} matches Best first.
 * @param {number} floor
 * @returns {Moment[]}
 */
function fused(matches, floor) {
  const { rivals } = settings(params);
  /** @type {(Moment & { peak: number })[]} */
  const moments = [];
  for (const { index: medium, source, start, end, time, score, text } of matches) {
    const isPicture = source === "picture";
    const near = moments.find((it) => it.medium === medium && it.start <= end && start <= it.end && (it.source === "picture") === isPicture);
    if (near && isPicture && score >= rivals * rivals * near.peak) {
      [near.start, near.end] = [Math.min(near.start, start), Math.max(near.end, end)];
    } else if (!near) {
      const better = moments.find((it) => it.medium === medium && it.start < end && start < it.end);
      if (better && score >= floor) better.score = Math.max(better.score, better.peak + AGREEMENT * score);
      moments.push({ medium, source, start, end, time, score, text, peak: score });
    }
  }
  return moments;
}

/**
 * A follow-up may find again what it remembers, and then keeps the remembered stretch.
 * @param {Moment} a
 * @param {Moment} b
 */
function repeats(a, b) {
  return a.medium === b.medium && !!a.source && a.source === b.source && a.start <= b.time && b.time <= a.end;
}

/**
 * A stretch on the file's clock, in each medium that has it.
 * @param {readonly Media[]} media
 * @param {number} from
 * @param {number} to
 * @param {number} score
 * @returns {Moment[]}
 */
function at(media, from, to, score) {
  return media.flatMap((it, medium) => {
    if (it.kind === "picture" || to < it.start || from > it.start + it.duration) return [];
    // A clock names a whole second.
    const [start, end] = [from, to + 1].map((time) => clamp(time - it.start, 0, it.duration));
    return [{ medium, start, end, time: (start + end) / 2, score }];
  });
}

/**
 * The seconds of each "90 s" or "5 minutes". It may be a length, so it is only a hint.
 * @param {string} question
 */
function amounts(question) {
  return [...question.matchAll(AMOUNT)].map(([, number, minutes]) => Number(number) * (minutes ? 60 : 1));
}

/**
 * @param {readonly Media[]} media
 * @param {"start" | "end"} edge
 * @param {number} score
 * @returns {Moment[]}
 */
function edges(media, edge, score) {
  return media.flatMap((it, medium) => {
    const length = clamp(duration(it) / 10, Math.min(2, duration(it)), 60);
    const start = edge === "start" ? 0 : duration(it) - length;
    return length > 0 ? [{ medium, start, end: start + length, time: start + length / 2, score }] : [];
  });
}

/**
 * @param {Media} medium
 * @param {number} start
 * @param {number} end
 */
function isAllOf(medium, start, end) {
  return medium.kind !== "picture" && start === 0 && end >= medium.duration;
}
