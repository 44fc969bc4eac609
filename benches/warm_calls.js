// Three calls: one that loads and warms the model, one token on K new frames, and a long reply.

/** @import { Item, Video } from "vlrig" */
import { generate, limits } from "vlrig";

/** @param {Item} item */
export async function answer(item) {
  const video = /** @type {Video} */ (item.media[0]);
  /** @param {number} first */
  const frames = (first) => video.frames(Array.from({ length: limits.frames }, (_, i) => first + i));
  await generate([...frames(0), "Warm up."], { maxTokens: 2 });
  await generate([...frames(limits.frames), "Describe them."], { maxTokens: 1 });
  return generate("Hello");
}
