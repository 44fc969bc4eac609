// The module "vlrig". Its documentation is vlrig.d.ts.

/** @import * as Api from "vlrig" */
import { ask, call, run } from "vlrig/host/channel";
import { array, integer, mismatch } from "vlrig/host/check";
import { adopt, audibleId, embeddingsId, imageId, shown, thumbnailId } from "vlrig/host/handles";

export { RequestError } from "vlrig/host/channel";
export { imageSearch, textSearch, visit, webServices } from "vlrig/host/web";

/** @type {typeof Api.limits} */
export const limits = Object.freeze(run.limits);

/** @type {typeof Api.settings} */
export function settings(params) {
  if (!isRecord(params)) throw mismatch("settings: params", "the harness's params", params);
  const values = Object.entries(params).map(([name, param]) => [
    name,
    Object.hasOwn(run.settings, name) ? run.settings[name] : param.default,
  ]);
  return Object.freeze(Object.fromEntries(values));
}

/** @type {typeof Api.chosen} */
export function chosen(reply, options) {
  if (typeof reply !== "string") throw mismatch("chosen: reply", "a text", reply);
  return ask({ chosen: { reply, options: texts("chosen: options", options) } });
}

/** @type {typeof Api.grid} */
export function grid(frames, options = {}) {
  checkOptions("grid", options, ["columns", "cell", "labels"], "{ columns: 4 }");
  const { columns = 4, cell = 168, labels } = options;
  const images = array("grid: frames", frames).map((frame, i) => thumbnailId(`grid: frames[${i}]`, frame));
  if (images.length === 0) throw new RangeError("grid: there must be at least one frame");
  const layout = {
    images,
    columns: integer("grid: columns", columns, 1),
    cell: integer("grid: cell", cell, 1),
    labels: labels === undefined ? [] : texts("grid: labels", labels),
  };
  if (labels !== undefined && layout.labels.length !== images.length) {
    throw new RangeError(`grid: there are ${images.length} frames but ${layout.labels.length} labels`);
  }
  return adopt(ask({ grid: { layout, stack: new Error().stack } }));
}

/** @type {typeof Api.embed} */
export async function embed(inputs) {
  const list = listed(inputs);
  const request = list.every((input) => typeof input === "string")
    ? { embed_texts: list }
    : { embed_images: list.map((input) => imageId("embed: the inputs", input, "all texts or all images")) };
  return adopt(await call(request));
}

/** @type {typeof Api.similarities} */
export async function similarities(queries, keys) {
  return call({ similarities: pair("similarities", queries, keys) });
}

/** @type {typeof Api.nearest} */
export async function nearest(queries, keys, k) {
  return call({ nearest: { ...pair("nearest", queries, keys), k: integer("nearest: k", k, 0) } });
}

/** @type {typeof Api.transcribe} */
export async function transcribe(medium) {
  return call({ transcribe: audibleId("transcribe: medium", medium) });
}

/** @type {typeof Api.prosody} */
export async function prosody(medium) {
  return call({ prosody: audibleId("prosody: medium", medium) });
}

/** The options of `generate` that are plain numbers, with the engine's names for them. */
const NUMBERS = {
  temperature: "temperature",
  topP: "top_p",
  presencePenalty: "presence_penalty",
  repetitionPenalty: "repetition_penalty",
};
const OPTIONS = ["maxTokens", ...Object.keys(NUMBERS), "topK", "seed", "stop", "schema"];

/** @type {typeof Api.generate} */
export async function generate(parts, options = {}) {
  checkOptions("generate", options, OPTIONS, "{ maxTokens: 16 }");
  const { maxTokens, topK = 0, stop = [], schema, temperature = 0 } = options;
  // Drawn from the seeded stream, so that two samples differ and two runs agree.
  const { seed = temperature > 0 ? Math.floor(Math.random() * 2 ** 32) : 0 } = options;
  if (schema !== undefined && !isRecord(schema)) throw mismatch("generate: schema", "an object", schema);
  const sampling = {
    top_k: integer("generate: topK", topK, 0),
    seed: integer("generate: seed", seed, 0),
    stop: texts("generate: stop", listed(stop)),
    schema,
  };
  for (const [name, key] of Object.entries(NUMBERS)) {
    const value = Reflect.get(options, name);
    if (value !== undefined && !Number.isFinite(Math.fround(typeof value === "number" ? value : NaN))) {
      throw mismatch(`generate: ${name}`, "a finite number", value);
    }
    Reflect.set(sampling, key, value);
  }
  const max_tokens = maxTokens === undefined ? null : integer("generate: maxTokens", maxTokens, 1);
  return call({ generate: { parts: message("generate", parts), max_tokens, sampling } });
}

/** @type {typeof Api.summarise} */
export const summarise = generate;

/** @type {typeof Api.score} */
export async function score(parts, choices) {
  return call({ score: { parts: message("score", parts), choices: texts("score: choices", choices) } });
}

/**
 * @param {string} caller
 * @param {object} options
 * @param {string[]} names
 * @param {string} example
 */
function checkOptions(caller, options, names, example) {
  if (!isRecord(options)) throw mismatch(`${caller}: options`, `an object such as ${example}`, options);
  const unknown = Object.keys(options).find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new TypeError(`${caller}: there is no option "${unknown}"; there are ${names.join(", ")}`);
  }
}

/**
 * @param {string} caller
 * @param {unknown} parts
 */
function message(caller, parts) {
  const encoded = listed(parts).map((part) => (typeof part === "string" ? { text: part } : shown(`${caller}: a part`, part)));
  if (encoded.length === 0) throw new RangeError(`${caller}: there must be at least one part`);
  return encoded;
}

/**
 * @param {string} what
 * @param {unknown} values
 */
function texts(what, values) {
  const list = array(what, values);
  const index = list.findIndex((value) => typeof value !== "string");
  if (index >= 0) throw mismatch(`${what}[${index}]`, "a text", list[index]);
  return list;
}

/**
 * @param {unknown} oneOrMany
 * @returns {unknown[]}
 */
function listed(oneOrMany) {
  return Array.isArray(oneOrMany) ? [...oneOrMany] : [oneOrMany];
}

/** @param {unknown} value */
function isRecord(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * @param {string} caller
 * @param {unknown} queries
 * @param {unknown} keys
 */
function pair(caller, queries, keys) {
  return { queries: embeddingsId(`${caller}: queries`, queries), keys: embeddingsId(`${caller}: keys`, keys) };
}
