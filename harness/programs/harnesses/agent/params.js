/** @import { Params, Settings } from "vlrig" */

/** @typedef {Settings<typeof params>} Options */

/** @param {string} what */
const offer = (what) => /** @type {const} */ ({ type: "boolean", default: true, description: `Offer the tool that ${what}` });

/** @satisfies {Params} */
export const params = {
  ground: offer("finds objects"),
  zoom: offer("crops"),
  ocr: offer("reads text"),
  depth: offer("estimates depth"),
  camera: offer("estimates camera motion"),
  text_search: offer("searches by words"),
  image_search: offer("searches by picture"),
  visit: offer("reads pages"),
  code: offer("computes over earlier results"),

  iterations: { type: "integer", default: 15, min: 1, max: 100, description: "Turns with tools, before an answer is forced" },
  firstCall: {
    type: "string",
    default: "auto",
    choices: ["auto", "always", "never"],
    description: "Force a call in the first turn; auto does for a model without a tool format of its own",
  },
  tagged: { type: "boolean", default: false, description: "Count only text within <answer> tags as an answer" },
  temperature: { type: "number", default: 0, min: 0, max: 2, description: "Of the agent's turns; 0 is greedy" },
  topP: { type: "number", default: 1, min: 0, max: 1 },
  topK: { type: "integer", default: 0, min: 0 },
  presencePenalty: { type: "number", default: 0, min: -2, max: 2 },

  presence: { type: "boolean", default: true, description: "Scale scores by the grounder's belief that the thing is there at all" },
  tiling: { type: "boolean", default: true, description: "Search a crowd of small objects in tiles too" },
  numbers: { type: "boolean", default: true, description: "Show scores, distances and a crop's boxes in its parent" },
  citing: { type: "boolean", default: true, description: "Offer to answer with stored boxes by their name" },
  padding: { type: "integer", default: 50, min: 0, max: 1000, description: "The least margin of a zoom, in thousandths" },
  retries: { type: "integer", default: 1, min: 0, max: 5, description: "How often the coder may mend its code" },
};
