// The calls that reuse_and_batching.py times, in rounds: a question on new frames, another on
// the same frames, one long reply alone, and eight at once.

/* oxlint-disable no-await-in-loop -- calls are timed one at a time */

/** @import { Item, Video } from "vlrig" */
import { generate, limits } from "vlrig";
import { plain } from "vlrig/prompt";

const SUBJECTS = ["a cat", "a rocket", "the sea", "a garden", "a train", "winter", "a baker", "the moon"];
const OPTIONS = ["red", "green", "blue", "white"];
const ROUNDS = 3;

/** @param {string} subject */
const story = (subject) => generate(`Write a very long story about ${subject}.`);

/** @param {Item} item */
export async function answer(item) {
  const video = /** @type {Video} */ (item.media[0]);
  await generate("Hello", { maxTokens: 1 });
  for (let round = 0; round < ROUNDS; round++) {
    const frames = video.framesAt(Array.from({ length: limits.frames }, (_, i) => round + (i * video.duration) / limits.frames));
    for (const question of ["What color is the sky?", "What color is the saucer under the cup?"]) {
      await generate(plain(frames, { ...item, question, options: OPTIONS }));
    }
    await story(SUBJECTS[round]);
    await Promise.all(SUBJECTS.map(story));
  }
  return "";
}
