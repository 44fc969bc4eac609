// What a question is about and which way it looks, by its meaning, in any language.

import { embedSentences, similarities } from "vlrig";
import { mean, rank } from "vlrig/math";

/**
 * @typedef {object} Reading
 * @property {string | null} phrase The words that carry the question's subject.
 * @property {"before" | "after" | null} side Whether it asks about what lies beside that subject.
 * @property {"start" | "end" | null} edge Whether it asks about an end of the recording.
 * @property {boolean} whole Whether it asks about everything, as a summary or a count does.
 */

/** A question is compared with these. `before`, `after` and `during` differ only in their side. */
const EXAMPLES = {
  during: [
    "What happens while the man opens the door?",
    "What is shown together with the bridge?",
    "She drinks her tea. What is she doing?",
    "Which scene is this one?",
    "What is there?",
  ],
  before: [
    "What happens before the man opens the door?",
    "What is shown earlier, preceding the bridge?",
    "She drinks her tea. What had she done previously?",
    "Which scene comes before this one?",
    "What led up to it?",
  ],
  after: [
    "What happens after the man opens the door?",
    "What is shown next, following the bridge?",
    "She finishes her tea. What does she do then?",
    "Which scene comes after this one?",
    "What follows?",
  ],
  start: ["What is shown at the very beginning of the video?", "How does it start?", "What is in the opening scene?"],
  end: ["What is shown at the very end of the video?", "How does it end?", "What is in the final scene?"],
  whole: [
    "Summarise the whole video.",
    "What is this video about?",
    "Describe everything that happens in the recording.",
    "What are the main points of the talk?",
    "How many times does it happen in total?",
    "How many different ones appear?",
    "In which order do the events occur?",
  ],
  moment: [
    "When does it appear in the video?",
    "What does the speaker say about it?",
    "What is written on the screen at that moment?",
    "What colour is it?",
    "Who is that, and what are they doing?",
    "Why does she do that?",
    "Where is it?",
  ],
};
/** How much nearer than to `during` a question must be to a side's examples. */
const SIDE_MARGIN = 0.03;
/** How much nearer than to any other example a question must be to one of an edge or of the whole. */
const KIND_MARGIN = 0.05;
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
  const [asked, variants, examples] = await Promise.all([question, [question, ...without], Object.values(EXAMPLES).flat()].map((texts) => embedSentences(texts)));
  if (!asked || !variants || !examples) return { phrase: null, side: null, edge: null, whole: false };

  const [[, ...remains]] = await similarities(asked, variants);
  const [first, last] = telling(remains.map((cosine) => 1 - cosine));
  const phrase = pieces.slice(first, last).join("").replace(/^[\s\p{P}]+|[\s\p{P}]+$/gu, "");
  const frame = [...pieces.slice(0, first), "it ", ...pieces.slice(last)].join("");
  // The subject would drown the rest, unless the rest is the subject.
  const rows = await similarities((await embedSentences([question, frame])) ?? asked, examples);
  const [full, bare] = rows.map(byKind);

  /** @param {"before" | "after"} side */
  const lean = (side) => Math.max(...[full, bare].map((row) => mean(row[side]) - mean(row.during)));
  const side = lean("after") >= lean("before") ? "after" : "before";
  const nearest = Object.entries(full).map(([kind, cosines]) => ({ kind, cosine: Math.max(...cosines) }));
  const [best, second] = nearest.toSorted((a, b) => b.cosine - a.cosine);
  const kind = best.cosine - second.cosine >= KIND_MARGIN ? best.kind : null;
  const edge = kind === "start" || kind === "end" ? kind : null;
  return { phrase: phrase || null, side: lean(side) >= SIDE_MARGIN && !edge ? side : null, edge, whole: kind === "whole" };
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
 * @param {readonly number[]} cosines One for each of the examples, in their order.
 * @returns {Record<string, number[]>}
 */
function byKind(cosines) {
  const left = [...cosines];
  return Object.fromEntries(Object.entries(EXAMPLES).map(([kind, texts]) => [kind, left.splice(0, texts.length)]));
}
