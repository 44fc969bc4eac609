// Which tools are offered, and running one call.

/** @import { ToolCall } from "vlrig" */
/** @import { Memory, Stored } from "./memory.js" */
/** @import { Options } from "./params.js" */
/** @import { Schema } from "./schemas.js" */
import { RequestError, step } from "vlrig";
import { codeTool } from "./code.js";
import { checkArguments } from "./schemas.js";
import { sightTools } from "./sight.js";
import { spaceTools } from "./space.js";
import { webTools } from "./web.js";

/**
 * @typedef {{ text: string, pictures?: Stored[], failed?: boolean }} Observation
 *
 * @typedef {object} AgentTool
 * @property {keyof Options} name The param of the same name turns it off.
 * @property {string} description
 * @property {string} advice When to use it, for the system prompt.
 * @property {Record<string, Schema>} required
 * @property {Record<string, Schema>} [optional]
 * @property {() => string | undefined} [lack] Why it cannot be offered.
 * @property {boolean} [varies] Whether the same call can give another result later.
 * @property {(given: any, memory: Memory, options: Options) => Promise<Observation>} run
 *
 * @typedef {ReturnType<typeof toolbox>} Toolbox
 */

/**
 * @param {Options} options
 * @param {Memory} memory
 */
export function toolbox(options, memory) {
  /** @type {Record<string, string>} */
  const withheld = {};
  const offered = [...sightTools, ...spaceTools, ...webTools(), codeTool].filter(({ name, lack }) => {
    const reason = options[name] ? lack?.() : "its param is false";
    if (reason !== undefined) withheld[name] = reason;
    return reason === undefined;
  });
  const declarations = offered.map(({ name, description, required, optional }) => {
    const parameters = { type: "object", properties: { ...required, ...optional }, required: Object.keys(required), additionalProperties: false };
    return { name, description, parameters };
  });
  /** @type {Map<string, Observation>} */
  const earlier = new Map();

  /**
   * @param {ToolCall} call
   * @returns {Promise<Observation>}
   */
  async function attempt({ name, arguments: given }) {
    const tool = offered.find((candidate) => candidate.name === name);
    if (!tool) throw new RangeError(`there is no tool ${JSON.stringify(name)}; there are ${offered.map((other) => other.name).join(", ")}`);
    checkArguments(tool, given);
    const key = JSON.stringify([name, Object.keys(given).toSorted().map((field) => [field, given[field]])]);
    const known = earlier.get(key);
    if (known) return { ...known, text: `You have made this call before. Answer, or try another.\n${known.text}` };
    const observation = await tool.run(given, memory, options);
    if (!tool.varies && !observation.failed) earlier.set(key, observation);
    return observation;
  }

  /**
   * A mistake that the model can mend goes back to it. A service that is down ends the question in the host.
   * @param {ToolCall} call
   */
  async function run(call) {
    const observation = await attempt(call).catch((error) => {
      if (!(error instanceof RangeError || error instanceof RequestError)) throw error;
      return { text: `Error: ${error.message}`, pictures: [], failed: true };
    });
    const { text, pictures = [], failed } = observation;
    step({ title: call.name, input: call.arguments, text, images: pictures.map(({ image }) => image), failed });
    return observation;
  }

  return { offered, withheld, declarations, run };
}
