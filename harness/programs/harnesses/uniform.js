// Shows K evenly spaced frames, at most two a second.

/** @import { Item } from "vlrig" */
import { generate } from "vlrig";
import { compose, promptParams, questionFirst } from "vlrig/prompt";
import { gather, pool } from "vlrig/video";

export const params = promptParams;

/** @param {Item} item */
export async function answer(item) {
  const images = await gather(item.media, (video, k) => pool(video, k));
  return generate(compose(images, item, questionFirst));
}
