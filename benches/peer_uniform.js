// Shows the very frames that peer_pipeline.py does with --mode uniform.

/** @import { Item, Video } from "vlrig" */
import { generate, limits } from "vlrig";
import { plain } from "vlrig/prompt";
import { spread } from "./peer_frames.js";

/** @param {Item} item */
export async function answer(item) {
  return generate(plain(spread(/** @type {Video} */ (item.media[0]), limits.frames), item));
}
