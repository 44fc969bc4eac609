// The bare model: the media, then the question, as one message.

/** @import { Item } from "vlrig" */
import { generate } from "vlrig";
import { plain } from "vlrig/prompt";
import { gather, uniform } from "vlrig/video";

/** @param {Item} item */
export async function answer(item) {
  return generate(plain(await gather(item.media, uniform), item));
}
