// The module "vlrig". Its documentation is vlrig.d.ts.

/** @import * as Api from "vlrig" */
import { ask, call, run } from "vlrig/host/channel";
import { array, checkOptions, integer, isRecord, listed, mismatch, texts } from "vlrig/host/check";
import { adopt, audibleId, embeddingsId, imageId, thumbnailId } from "vlrig/host/handles";
import { pack } from "vlrig/host/values";

export { RequestError } from "vlrig/host/channel";
export * from "vlrig/host/chat";
export * from "vlrig/host/perception";
export * from "vlrig/host/search";
export * from "vlrig/host/web";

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
  return ask("chosen", { reply, options: texts("chosen: options", options) });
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
  return adopt(ask("grid", layout, new Error().stack));
}

/** @type {typeof Api.step} */
export function step(account) {
  checkOptions("step", account, ["title", "input", "text", "images", "failed"], '{ title: "zoom", text: "…" }');
  const [title, text] = texts("step: title and text", [account.title, account.text ?? ""]);
  const images = array("step: images", account.images ?? []).map((image) => imageId("step: images", image, "images"));
  ask("step", { title, input: account.input ?? null, text, failed: Boolean(account.failed), images });
}

/** @type {typeof Api.runCode} */
export async function runCode(source, bindings = {}) {
  if (typeof source !== "string") throw mismatch("runCode: source", "a text", source);
  if (!isRecord(bindings)) throw mismatch("runCode: bindings", "an object", bindings);
  const packed = pack(bindings, (found) => `runCode: the bindings hold ${found}; they may hold only JSON values and vlrig's own`);
  return call("run_code", { source, bindings: packed });
}

/** @type {typeof Api.embed} */
export async function embed(inputs) {
  const list = listed(inputs);
  if (list.every((input) => typeof input === "string")) {
    return adopt(await call("embed_texts", { texts: list, truncate: run.settings.layout === "paper" }));
  }
  return adopt(await call("embed_images", list.map((input) => imageId("embed: the inputs", input, "all texts or all images"))));
}

/** @type {typeof Api.similarities} */
export async function similarities(queries, keys) {
  return call("similarities", pair("similarities", queries, keys));
}

/** @type {typeof Api.nearest} */
export async function nearest(queries, keys, k) {
  return call("nearest", { ...pair("nearest", queries, keys), k: integer("nearest: k", k, 0) });
}

/** @type {typeof Api.transcribe} */
export async function transcribe(medium) {
  return call("transcribe", audibleId("transcribe: medium", medium));
}

/** @type {typeof Api.prosody} */
export async function prosody(medium) {
  return call("prosody", audibleId("prosody: medium", medium));
}

/**
 * @param {string} caller
 * @param {unknown} queries
 * @param {unknown} keys
 */
function pair(caller, queries, keys) {
  return { queries: embeddingsId(`${caller}: queries`, queries), keys: embeddingsId(`${caller}: keys`, keys) };
}
