// Adaptive keyframe sampling: shows frames that match the question and also cover the video.

/** @import { Item, Params } from "vlrig" */
/** @import { Index } from "vlrig/harnesses/clip-knn" */
import { embed, generate, settings, similarities } from "vlrig";
import { mean, minMax, rank } from "vlrig/math";
import { compose, framesFirst, promptParams } from "vlrig/prompt";
import { gather } from "vlrig/video";

export { ingest } from "vlrig/harnesses/clip-knn";

/** @satisfies {Params} */
export const params = {
  ...promptParams,
  threshold: {
    type: "number",
    default: 0.8,
    min: 0,
    max: 1,
    description: "A segment stays whole when its best frames beat its mean score by more than this",
  },
  depth: { type: "integer", default: 5, min: 0, max: 10, description: "How often a segment may be halved" },
};

/**
 * @param {Item} item
 * @param {Index[]} indexes
 */
export async function answer(item, ...indexes) {
  const images = await gather(item.media, (_video, k, nth) => retrieve(indexes[nth], item.question, k));
  return generate(compose(images, item, framesFirst));
}

/**
 * `k` indexed frames for `query`, in time order.
 * @param {Index} index
 * @param {string} query
 * @param {number} k
 * @param {number} [deepest] In place of the param `depth`.
 */
export async function retrieve({ frames, embeddings }, query, k, deepest) {
  if (frames.length <= k) return frames;
  const [scores] = await similarities(await embed(query), embeddings);
  return keyframes(scores, k, deepest).map((position) => frames[position]);
}

/**
 * The positions of `k` scores, ascending. Segments without a clear peak are halved, each half
 * taking half of the budget; what rounding leaves over goes to the best scores not yet chosen.
 * @param {readonly number[]} rawScores
 * @param {number} k
 * @param {number} [deepest] In place of the param `depth`.
 */
export function keyframes(rawScores, k, deepest = settings(params).depth) {
  const { threshold } = settings(params);
  const scores = minMax(rawScores);

  /** @type {(start: number, end: number, depth: number) => number[]} */
  const pick = (start, end, depth) => {
    const segment = scores.slice(start, end);
    const best = rank(segment);
    const peak = mean(best.slice(0, k).map((i) => segment[i])) - mean(segment);
    if (peak > threshold || depth === deepest || segment.length < 2) {
      return best.slice(0, Math.floor(k / 2 ** depth)).map((i) => start + i);
    }
    const middle = start + Math.floor(segment.length / 2);
    return [...pick(start, middle, depth + 1), ...pick(middle, end, depth + 1)];
  };

  const preferred = new Set([...pick(0, scores.length, 0), ...rank(scores)]);
  return [...preferred].slice(0, k).toSorted((a, b) => a - b);
}
