// What a question is about and which way it looks, by its meaning and not by keywords.

import { embedSentences, similarities } from "vlrig";
import { mean, rank } from "vlrig/math";
import { SCOPES, SIDES, WORDS } from "./examples.js";

/**
 * @typedef {object} Reading
 * @property {string | null} phrase The words that carry the question's subject.
 * @property {"before" | "after" | null} side Whether it asks about what lies beside that subject.
 * @property {"start" | "end" | null} edge Whether it asks about an end of the recording.
 * @property {"summary" | "count" | null} whole Whether it asks about everything, or about each time that its subject occurs.
 */
/** @typedef {Record<string, number[]>} Cosines A text's cosine with each example, by its kind. */

/** How much nearer than to `during` a question must be to a side's examples. */
const SIDE_MARGIN = 0.075;
/** What one word's nearness to a side adds, since a long question hides such a word. */
const WORD_WEIGHT = 0.25;
/** With a word that is this near to a side, the question is about a moment, whatever it resembles. */
const CLEARLY_NAMED = 0.2;
/** A question with no side is this much nearer to `after` than to `before`. */
const AFTER_BIAS = 0.03;
/** How much nearer than to a moment's examples a question must be to those of another scope. */
const SCOPE_MARGIN = 0.02;
/** A word that is this near to "video" or "subtitles" names the medium, and not a subject. */
const SYNONYM = 0.85;
/** A word joins the most telling one if leaving it out changes the meaning by this share as much. */
const PHRASE_SHARE = 0.4;
/** A longer question is divided into this many runs of words. */
const MAX_PIECES = 32;
const PIECE = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]{1,2}|[^\s\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]+\s*/gu;

/**
 * @param {string} question
 * @returns {Promise<Reading>}
 */
export async function read(question) {
  const words = question.match(PIECE) ?? [];
  const size = Math.ceil(words.length / MAX_PIECES);
  const pieces = words.flatMap((_, i) => (i % size === 0 ? [words.slice(i, i + size).join("")] : []));
  const without = pieces.length < 2 ? [] : pieces.map((_, left) => pieces.filter((_piece, i) => i !== left).join(""));
  const [asked, variants] = await Promise.all([embedSentences(question), embedSentences([question, ...without])]);
  if (!asked || !variants || pieces.length === 0) return { phrase: null, side: null, edge: null, whole: null };

  const [[[, ...remains]], [scopes], ofPieces] = await Promise.all([
    similarities(asked, variants),
    compare([question], SCOPES),
    compare([...pieces, ...straddling(pieces)].map((piece) => trimmed(piece).toLowerCase() || piece), WORDS),
  ]);
  const [first, last] = telling(remains.map((cosine, i) => (Math.max(...ofPieces[i].medium) < SYNONYM ? 1 - cosine : 0)));
  // The subject would drown the rest, unless the rest is the subject.
  const wordings = [question, [...pieces.slice(0, first), "it ", ...pieces.slice(last)].join("")];
  const scope = Math.max(named(ofPieces, "before"), named(ofPieces, "after")) >= CLEARLY_NAMED ? "moment" : scopeOf(scopes);
  return {
    phrase: trimmed(pieces.slice(first, last).join("")) || null,
    side: scope === "moment" ? sideOf(await compare(wordings, SIDES), ofPieces) : null,
    edge: scope === "start" || scope === "end" ? scope : null,
    whole: scope === "summary" || scope === "count" ? scope : null,
  };
}

/**
 * By the two nearest examples of each scope.
 * @param {Cosines} cosines
 */
function scopeOf(cosines) {
  const kinds = Object.keys(cosines);
  const nearness = kinds.map((kind) => {
    const nearest = cosines[kind].toSorted((a, b) => b - a).slice(0, 2);
    return mean(nearest) + (kind === "moment" ? SCOPE_MARGIN : 0);
  });
  return kinds[rank(nearness)[0]];
}

/**
 * @param {readonly Cosines[]} wordings The question, with and without its subject.
 * @param {readonly Cosines[]} words
 */
function sideOf(wordings, words) {
  const byWords = WORD_WEIGHT * (named(words, "after") - named(words, "before"));
  const towardsAfter = mean(wordings.map(({ after, before }) => mean(after) - mean(before))) + byWords;
  const side = towardsAfter >= AFTER_BIAS ? "after" : "before";
  const lean = Math.max(...wordings.map((row) => mean(row[side]) - mean(row.during)));
  return lean + WORD_WEIGHT * named(words, side) >= SIDE_MARGIN ? side : null;
}

/**
 * How much nearer to a side than to plain words the clearest of the words is.
 * @param {readonly Cosines[]} words
 * @param {"before" | "after"} side
 */
function named(words, side) {
  return Math.max(0, ...words.map((word) => Math.max(...word[side]) - Math.max(...word.plain)));
}

/**
 * The run of pieces around the one that matters most, as a start and an end.
 * @param {readonly number[]} weights
 */
function telling(weights) {
  if (weights.length === 0) return [0, 0];
  const [peak] = rank(weights);
  let [first, last] = [peak, peak + 1];
  while (weights[first - 1] >= PHRASE_SHARE * weights[peak]) first--;
  while (weights[last] >= PHRASE_SHARE * weights[peak]) last++;
  return [first, last];
}

/**
 * @param {string[]} texts
 * @param {Record<string, string[]>} examples
 * @returns {Promise<Cosines[]>} One for each text.
 */
async function compare(texts, examples) {
  const [ours, theirs] = await Promise.all([embedSentences(texts), embedSentences(Object.values(examples).flat())]);
  const rows = ours && theirs ? await similarities(ours, theirs) : [];
  return rows.map((row) => Object.fromEntries(Object.entries(examples).map(([kind, { length }]) => [kind, row.splice(0, length)])));
}

/**
 * In a script without spaces, a word may lie across two pieces.
 * @param {readonly string[]} pieces
 */
function straddling(pieces) {
  const pairs = pieces.slice(1).map((piece, i) => [[...pieces[i]].at(-1), [...piece][0]].join(""));
  return pairs.filter((pair) => /^\p{L}+$/u.test(pair));
}

/** @param {string} text */
function trimmed(text) {
  return text.replace(/^[\s\p{P}]+|[\s\p{P}]+$/gu, "");
}
