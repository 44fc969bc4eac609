// clip-knn over the very frames that peer_pipeline.py indexes: the first at or after the middle
// of each of `pool` equal slices.

/** @import { Video } from "vlrig" */
import { embed, limits } from "vlrig";
export { answer } from "vlrig/harnesses/clip-knn";

/** @param {Video} video */
export async function ingest(video) {
  const middles = Array.from({ length: limits.pool }, (_, i) => ((i + 0.5) * video.duration) / limits.pool);
  const indices = video.framesAt(middles).map((frame, i) => frame.index + (frame.time < middles[i] - 1e-6 ? 1 : 0));
  const frames = video.frames(indices);
  return { frames, embeddings: await embed(frames) };
}
