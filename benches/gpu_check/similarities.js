// Gives the question's cosine with each frame of the pool, to compare devices by.

/** @import { Item, Video } from "vlrig" */
import { embed, similarities } from "vlrig";
import { pool } from "vlrig/video";

/** @param {Item} item */
export async function answer(item) {
  const frames = pool(/** @type {Video} */ (item.media[0]));
  const [details] = await similarities(await embed(item.question), await embed(frames));
  return { reply: "", details };
}
