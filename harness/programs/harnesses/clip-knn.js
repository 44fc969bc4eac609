// Shows the K frames whose embeddings are closest to the question's.

/** @import { Embeddings, Frame, Item, Video } from "vlrig" */
import { embed, generate, nearest } from "vlrig";
import { compose, promptParams, questionFirst } from "vlrig/prompt";
import { gather, pool } from "vlrig/video";

/** @typedef {{ frames: Frame[], embeddings: Embeddings }} Index */

export const params = promptParams;

/**
 * @param {Video} video
 * @returns {Promise<Index>}
 */
export async function ingest(video) {
  const frames = pool(video);
  return { frames, embeddings: await embed(frames) };
}

/**
 * @param {Item} item
 * @param {Index[]} indexes
 */
export async function answer(item, ...indexes) {
  const images = await gather(item.media, (_video, k, nth) => retrieve(indexes[nth], item.question, k));
  return generate(compose(images, item, questionFirst));
}

/**
 * The `k` indexed frames closest to `query`, best first.
 * @param {Index} index
 * @param {string} query
 * @param {number} k
 */
export async function retrieve({ frames, embeddings }, query, k) {
  const [neighbours] = await nearest(await embed(query), embeddings, k);
  return neighbours.map(({ index }) => frames[index]);
}
