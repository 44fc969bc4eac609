// The functions of the module "vlrig" that index media and search them. Their documentation is vlrig.d.ts.

/** @import * as Api from "vlrig" */
import { ask, call } from "vlrig/host/channel";
import { array, checkOptions, integer, listed, mismatch, texts } from "vlrig/host/check";
import { adopt, audibleId, indexId, mediumId } from "vlrig/host/handles";

/** `src/host/index.rs` in the runtime has the same bound. */
const MAX_TOP = 1000;

/** @type {typeof Api.index} */
export async function index(media) {
  const ids = listed(media).map((medium, i) => mediumId(`index: media[${i}]`, medium));
  return (await call("index", ids)).map(adopt);
}

/** @type {typeof Api.entries} */
export function entries(of, stretch = {}) {
  const id = indexId("entries: index", of);
  checkOptions("entries", stretch, ["start", "end"], "{ start: 10, end: 20 }");
  const { start = -Infinity, end = Infinity } = stretch;
  for (const [name, time] of Object.entries({ start, end })) {
    if (typeof time !== "number" || Number.isNaN(time)) throw mismatch(`entries: ${name}`, "a time in seconds", time);
  }
  if (start > end) throw new RangeError(`entries: start, ${start}, is after end, ${end}`);
  return ask("entries", { index: id, start: finite(start), end: finite(end) }, new Error().stack);
}

/** @type {typeof Api.find} */
export async function find(indexes, query, options = {}) {
  const ids = array("find: indexes", indexes).map((one, i) => indexId(`find: indexes[${i}]`, one));
  if (typeof query !== "string") throw mismatch("find: query", "a text", query);
  checkOptions("find", options, ["top"], "{ top: 20 }");
  const { top = 20 } = options;
  return call("find", { indexes: ids, query, top: integer("find: top", top, 1, MAX_TOP) });
}

/** @type {typeof Api.subtitles} */
export async function subtitles(medium) {
  return call("subtitles", audibleId("subtitles: medium", medium));
}

/** @type {typeof Api.embedSentences} */
export async function embedSentences(sentences) {
  const embeddings = await call("embed_sentences", texts("embedSentences: texts", listed(sentences)));
  return embeddings && adopt(embeddings);
}

/**
 * JSON has no infinity.
 * @param {number} time
 */
function finite(time) {
  return Math.min(Math.max(time, -Number.MAX_SAFE_INTEGER), Number.MAX_SAFE_INTEGER);
}
