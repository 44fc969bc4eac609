// Decodes the interval that a question states and tops it up with AKS; without one, plain AKS.

/** @import { Frame, Item, Params, Video } from "vlrig" */
/** @import { Index } from "vlrig/harnesses/clip-knn" */
import { settings } from "vlrig";
import { clocks, hull, padded, width } from "vlrig/clocks";
import * as aks from "vlrig/harnesses/aks";
import { share } from "vlrig/math";
import { framesFirst, published } from "vlrig/prompt";
import { chronological } from "vlrig/video";
import { closeUp, respond, timed } from "vlrig/views";

export { ingest } from "vlrig/harnesses/aks";

/**
 * The settings that `stated` and `toppedUp` read.
 * @satisfies {Params}
 */
export const routerParams = {
  ...aks.params,
  margin: { type: "number", default: 6, min: 0, max: 600, description: "Seconds shown before and after a single moment" },
  topUp: {
    type: "string",
    default: "auto",
    choices: ["auto", "global", "published"],
    description: "A global top-up covers the video; a published one is mostly top-k. auto follows the layout",
  },
};

/** @satisfies {Params} */
export const params = {
  ...routerParams,
  focus: { type: "number", default: 0.5, min: 0, max: 1, description: "The share of K spent on the interval" },
  wideFocus: { type: "number", default: 0.25, min: 0, max: 1, description: "The share spent on a wide one" },
  wide: { type: "number", default: 300, min: 0, max: 36000, description: "An interval of more seconds than this is wide" },
};

/**
 * @param {Item} item
 * @param {Index[]} indexes
 */
export function answer(item, ...indexes) {
  const { focus, wideFocus, wide } = settings(params);
  return respond(item, framesFirst, async (video, k, nth) => {
    const { interval, moments } = stated(video, item.question) ?? {};
    if (!interval) return { route: "aks", frames: await aks.retrieve(indexes[nth], item.question, k) };
    const close = closeUp(video, interval, share(width(interval) > wide ? wideFocus : focus, k), moments);
    return toppedUp("stated", close, indexes[nth], item, k, { interval });
  });
}

/**
 * The interval from the question's earliest clock to its latest, or around its only one; null if
 * there is none in the video.
 * @param {Video} video
 * @param {string} question
 */
export function stated(video, question) {
  const span = hull(clocks(question));
  if (span[0] > video.duration) return null;
  const instant = width(span) === 0;
  return { interval: padded(span, instant ? settings(routerParams).margin : 0, video), moments: instant ? [span[0]] : [] };
}

/**
 * A stamped view of some close frames, and of AKS for what they leave of `k`.
 * @param {string} route
 * @param {readonly Frame[]} close
 * @param {Index} index
 * @param {Item} item
 * @param {number} k
 * @param {Record<string, unknown>} decisions
 */
export async function toppedUp(route, close, index, item, k, decisions) {
  const { topUp, depth } = settings(routerParams);
  const decoded = chronological(close).length;
  const left = k - decoded;
  // With more segments than frames each segment's share is none, and AKS is no more than top-k.
  const global = topUp === "global" || (topUp === "auto" && !published());
  const rest = left > 0 ? await aks.retrieve(index, item.question, left, global ? Math.min(depth, Math.floor(Math.log2(left))) : depth) : [];
  const frames = [...close, ...rest];
  return { route, frames, parts: timed(frames), decisions: { ...decisions, decoded } };
}
