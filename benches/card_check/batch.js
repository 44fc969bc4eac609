// Writes a batch of replies at once. The question is the length of each prompt, in characters.

/** @import { Item } from "vlrig" */
import { generate, limits } from "vlrig";

/** @param {Item} item */
export async function answer(item) {
  const options = { maxTokens: limits.maxTokens, repetitionPenalty: 1.1, presencePenalty: 1.5 };
  const lengths = item.question.split(" ").map(Number);
  await Promise.all(lengths.map((length, nth) => generate([`${nth}${"~".repeat(length)}`], options)));
  return "done";
}
