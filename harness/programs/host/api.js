// The module "vlrig". Its documentation is vlrig.d.ts.

/** @import * as Api from "vlrig" */
import { call, run } from "vlrig/host/channel";
import { integer, mismatch } from "vlrig/host/check";
import { adopt, embeddingsId, imageId } from "vlrig/host/handles";

export { RequestError } from "vlrig/host/channel";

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

/** @type {typeof Api.generate} */
export async function generate(parts, options = {}) {
  if (!isRecord(options)) throw mismatch("generate: options", "an object such as { maxTokens: 16 }", options);
  const { maxTokens, ...others } = options;
  const [unknown] = Object.keys(others);
  if (unknown !== undefined) throw new TypeError(`generate: there is no option "${unknown}"; there is maxTokens`);

  const encoded = listed(parts).map((part) =>
    typeof part === "string" ? { text: part } : { image: imageId("generate: a part", part, "a text or an image") },
  );
  if (encoded.length === 0) throw new RangeError("generate: there must be at least one part");
  const max_tokens = maxTokens === undefined ? null : integer("generate: maxTokens", maxTokens, 1);
  return call({ generate: { parts: encoded, max_tokens } });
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
