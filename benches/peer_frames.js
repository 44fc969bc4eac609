// clip-knn over the very frames that peer_pipeline.py indexes.

/** @import { Video } from "vlrig" */
import { embed, limits } from "vlrig";
export { answer } from "vlrig/harnesses/clip-knn";

/**
 * The first frame at or after the middle of each of `count` equal slices.
 * @param {Video} video
 * @param {number} count
 */
export function spread(video, count) {
  const middles = Array.from({ length: count }, (_, i) => ((i + 0.5) * video.duration) / count);
  return video.frames(video.framesAt(middles).map((frame, i) => frame.index + (frame.time < middles[i] - 1e-6 ? 1 : 0)));
}

/** @param {Video} video */
export async function ingest(video) {
  const frames = spread(video, limits.pool);
  return { frames, embeddings: await embed(frames) };
}
