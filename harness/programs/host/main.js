// Runs one job: loads the harness, calls one of its exports and encodes the result.

import { run, serialise } from "vlrig/host/channel";
import { mismatch } from "vlrig/host/check";
import "vlrig/host/geometry";
import { installConsole, seedRandom } from "vlrig/host/globals";
import { adopt } from "vlrig/host/handles";
import { pack, unpack } from "vlrig/host/values";

export { flush } from "vlrig/host/channel";

/** @type {Record<string, (harness: any, task: any) => unknown>} */
const TASKS = {
  describe({ params = {}, editable, readsHistory = false, ingest, answer }) {
    if (typeof answer !== "function") throw mismatch("the export `answer`", "a function", answer);
    if (ingest !== undefined && typeof ingest !== "function") {
      throw mismatch("the export `ingest`", "a function", ingest);
    }
    if (typeof params !== "object" || params === null || Array.isArray(params)) {
      throw mismatch("the export `params`", "an object", params);
    }
    if (editable !== undefined && !(Array.isArray(editable) && editable.every((name) => typeof name === "string"))) {
      throw mismatch("the export `editable`", "a list of file names", editable);
    }
    if (typeof readsHistory !== "boolean") throw mismatch("the export `readsHistory`", "true or false", readsHistory);
    return { params, editable, ingests: ingest !== undefined, reads_history: readsHistory };
  },

  async ingest(harness, { video }) {
    const memory = await harness.ingest(adopt(video));
    return pack(memory, (found) => `ingest returned ${found}; a memory holds only JSON values and handles`);
  },

  async answer(harness, { question, options, labelling, history, media, memories }) {
    const item = Object.freeze({
      question,
      options: Object.freeze(options),
      media: Object.freeze(media.map(adopt)),
      history: unpack({ json: JSON.stringify(history), first_handle: 0 }),
      ...(labelling && { labelling: Object.freeze(labelling) }),
    });
    const result = await harness.answer(item, ...memories.map((/** @type {any} */ memory) => unpack(memory)));
    if (typeof result === "string") return { reply: result, details: null };
    if (typeof result?.reply === "string") return { reply: result.reply, details: result.details };
    if (result?.reply !== undefined) throw mismatch("the reply that answer returns", "a string", result.reply);
    throw mismatch("what answer returns", "a string or { reply: string, details }", result);
  },
};

/**
 * @param {string} entry The harness's first module.
 * @param {string} json The `Input` of `src/host/job.rs` in the runtime.
 * @returns {Promise<string>} The message that ends the job.
 */
export async function start(entry, json) {
  const { limits, settings, seed, task } = JSON.parse(json);
  Object.assign(run, { limits: limits ?? {}, settings });
  installConsole();
  seedRandom(seed);
  // Room for the harness's own lines below those of the library and the host.
  Reflect.set(Error, "stackTraceLimit", 24);
  if (task.kind === "code") {
    Object.assign(globalThis, unpack(task.bindings, true), { print: console.log });
    await import(entry);
    return serialise({ done: null });
  }
  return serialise({ done: await TASKS[task.kind](await import(entry), task) });
}
