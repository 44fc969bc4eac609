// The bare model: the media, then the question, as one message.

/** @import { Item, Params } from "vlrig" */
import { generate, settings } from "vlrig";
import { plain } from "vlrig/prompt";

/** @satisfies {Params} */
export const params = {
  temperature: { type: "number", default: 0, min: 0, max: 100, description: "0 is greedy" },
  topP: { type: "number", default: 1, min: 0, max: 1 },
  topK: { type: "integer", default: 0, min: 0 },
  presencePenalty: { type: "number", default: 0, min: -100, max: 100 },
  repetitionPenalty: { type: "number", default: 1, min: 0.01, max: 100 },
  stop: { type: "string", default: "", description: "End the reply before this text" },
  schema: { type: "string", default: "", description: "A JSON schema that the reply must follow" },
};

/** @param {Item} item */
export async function answer(item) {
  const { stop, schema, ...sampling } = settings(params);
  const shown = item.media.map((medium) => {
    if (medium.kind === "sound") throw new TypeError("this harness takes videos and pictures, not a sound");
    return medium;
  });
  return generate(plain(shown, item), { ...sampling, stop: stop ? [stop] : [], schema: schema ? JSON.parse(schema) : undefined });
}
