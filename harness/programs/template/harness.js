// Shows evenly spaced frames with their times, after the words in prompt.txt.
// vlrig.d.ts describes all that a harness can call.

/** @import { Item, Params } from "vlrig" */
import { generate, settings } from "vlrig";
import { plain, stamped } from "vlrig/prompt";
import { gather, uniform } from "vlrig/video";
import preamble from "./prompt.txt";

/**
 * What `--param NAME=VALUE` and a search may change.
 * @satisfies {Params}
 */
export const params = {
  timestamps: { type: "boolean", default: true, description: "Put each frame's time before it" },
};

/** @param {Item} item */
export async function answer(item) {
  // `k` is this video's share of --frames. Pictures are shown as they are.
  const images = await gather(item.media, (video, k) => uniform(video, k));
  const shown = settings(params).timestamps ? stamped(images) : images;
  const reply = await generate([preamble, ...plain(shown, item)]);
  return { reply, details: { images: images.length } };
}
