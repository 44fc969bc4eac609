// Shows K evenly spaced frames, each with the subtitle that is on the screen at its time.

/** @import { Item, Part, Video } from "vlrig" */
import { generate, subtitles } from "vlrig";
import { plain, stamped } from "vlrig/prompt";
import { gather, pool } from "vlrig/video";

/** A cue counts as lasting at least this many seconds, as in LongVideoBench's loader. */
const MIN_SECONDS = 1;

/** @param {Item} item */
export async function answer(item) {
  /** @type {Map<Part, string[]>} */
  const lines = new Map();
  /** @type {(video: Video, k: number) => Promise<import("vlrig").Frame[]>} */
  const choose = async (video, k) => {
    const frames = pool(video, k);
    for (const { track, start, end, time, text } of await subtitles(video)) {
      const reach = Math.max(end - start, MIN_SECONDS) / 2;
      const frame = track === 0 && frames.find((it) => Math.abs(it.time - time) <= reach);
      if (frame) lines.set(frame, [...(lines.get(frame) ?? []), `\nSubtitle: "${text}"\n`]);
    }
    return frames;
  };
  const shown = stamped(await gather(item.media, choose));
  return generate(plain(shown.flatMap((part) => [part, lines.get(part) ?? []].flat()), item));
}
