/** @import { Params } from "vlrig" */

/** @satisfies {Params} */
export const params = {
  chance: {
    type: "number",
    default: 0.75,
    min: 0,
    max: 2,
    description: "A match among n entries must score this times the square root of 2 ln n",
  },
  rivals: {
    type: "number",
    default: 0.8,
    min: 0,
    max: 1,
    description: "A moment is shown beside the best if it has this share of its score",
  },
  reach: {
    type: "number",
    default: 12,
    min: 1,
    max: 300,
    description: "How many seconds before and after a moment to look and to quote",
  },
  quotes: {
    type: "integer",
    default: 400,
    min: 0,
    max: 4000,
    description: "Bytes of speech and subtitles to quote for each frame of K, and for at least six; twice that for a summary",
  },
};
