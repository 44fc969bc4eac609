// The coding tool: the same model, in a fresh context, writes JavaScript over the stored results.

/** @import { Message } from "vlrig" */
/** @import { Found, Memory, Result } from "./memory.js" */
/** @import { AgentTool, Observation } from "./toolbox.js" */
import { chat, runCode } from "vlrig";
import rules from "./coder.txt";
import { words } from "./schemas.js";

const PREVIEW = 120;
const MOST_TOKENS = 4096;

/** @type {AgentTool} */
export const codeTool = {
  name: "code",
  description: "Has a programmer compute something from the results in the inventory. The programmer sees neither the question nor the pictures.",
  advice: "to combine, filter or compare results, such as overlaps, distances in space and arithmetic.",
  required: { objective: words(600, "What to compute, with the names of the results to use and any numbers needed") },
  varies: true,
  run(given, memory, { retries }) {
    /** @type {Message[]} */
    const messages = [
      { role: "system", content: rules.trim() },
      { role: "user", content: `Variables:\n${catalogue(memory)}\n\nCompute: ${given.objective}` },
    ];
    const pictures = memory.pictures.map(({ id, image }) => [id, image]);
    return write(messages, Object.fromEntries([...pictures, ...memory.results.map(({ name, value }) => [name, value])]), retries);
  },
};

/**
 * @param {Message[]} messages
 * @param {Record<string, unknown>} bindings
 * @param {number} retries
 * @returns {Promise<Observation>}
 */
async function write(messages, bindings, retries) {
  const { text } = await chat(messages, { maxTokens: MOST_TOKENS });
  const source = ([...text.matchAll(/```\w*[^\S\n]*\n([^]*?)(?:```|$)/g)].at(-1)?.[1] ?? text).trim();
  const { output, error } = await runCode(source, bindings);
  const problem = error ?? (output.trim() === "" ? "the code printed nothing; show the result with print()" : null);
  const listing = `\`\`\`js\n${source}\n\`\`\``;
  if (problem === null) return { text: `${listing}\nOutput:\n${output}` };
  if (retries === 0) return { text: `${listing}\n${output && `Output:\n${output}\n`}Error: ${problem}`, failed: true };
  const again = `That failed: ${problem}\nWrite the whole program again.`;
  return write([...messages, { role: "assistant", content: listing }, { role: "user", content: again }], bindings, retries - 1);
}

/** @param {Memory} memory */
function catalogue({ pictures, results }) {
  const images = pictures.map(({ id, image, origin }) => `${id}: Image; ${origin}, ${image.width} x ${image.height} pixels`);
  return [...images, ...results.map((result) => `${result.name}: ${typeOf(result)}; ${result.about}`)].join("\n") || "(none)";
}

/** @param {Result} result */
function typeOf({ kind, value }) {
  if (kind === "text") return `string that begins ${JSON.stringify(value.slice(0, PREVIEW))}`;
  if (kind === "trajectory") return "Trajectory";
  if (kind === "depth") return value.intrinsics && value.unit !== "inverse" ? "DepthMap" : "DepthMap without unproject";
  const masked = /** @type {Found[]} */ (value).some(({ mask }) => mask !== null);
  return `array of found objects { number, label, score, box: Box${masked ? ", mask: Mask" : ""} }, from left to right`;
}
