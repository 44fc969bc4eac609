// Answers with tools: finds, zooms, reads, measures, searches and computes, one call a turn.

/** @import { Item } from "vlrig" */
/** @import { Options } from "./params.js" */
/** @import { Toolbox } from "./toolbox.js" */
import { limits, RequestError, settings, step } from "vlrig";
import { plain } from "vlrig/prompt";
import { fill } from "vlrig/template";
import { gather, uniform } from "vlrig/video";
import { answerIn, withBoxes } from "./answers.js";
import { Conversation } from "./conversation.js";
import { Memory } from "./memory.js";
import { params } from "./params.js";
import system from "./system.txt";
import { toolbox } from "./toolbox.js";

export { params };

/** It has no digit, letter or "no" that a scorer could take for an answer. */
const UNANSWERED = "Unanswered.";

/** @param {Item} item */
export async function answer(item) {
  const options = settings(params);
  // A video's frames leave half of K for the pictures that tools make.
  const memory = new Memory(await gather(item.media, (video, k) => uniform(video, Math.ceil(k / 2))));
  const tools = toolbox(options, memory);
  const advice = tools.offered.map((tool) => `- ${tool.name}: ${tool.advice}`).join("\n");
  const talk = new Conversation(advice && fill(system, { advice }), memory, plain([], item).join(""));

  const found = tools.offered.length > 0 ? await investigate(talk, tools, memory, options) : null;
  const reply = found ?? (await conclude(talk, memory, options));
  step({ title: "answer", text: reply });
  const offered = tools.offered.map((tool) => tool.name);
  return { reply, details: { tools: { offered, withheld: tools.withheld }, memory: memory.listing(), detections: memory.detections() } };
}

/**
 * Lets the model call tools until it answers. Null if the conversation outgrows the model.
 * @param {Conversation} talk
 * @param {Toolbox} tools
 * @param {Memory} memory
 * @param {Options} options
 */
async function investigate(talk, tools, memory, options) {
  for (let turn = 1; turn <= options.iterations + 1; turn++) {
    const left = options.iterations - turn;
    if (left === 0 && turn > 1) talk.tell("This is your last turn. Answer now if you can.");
    // A small model goes on calling unless the question is the last thing that it reads.
    if (left < 0) talk.tell(`No calls are left.\n\n${talk.question}`);
    // oxlint-disable-next-line no-await-in-loop -- each turn reads the last
    const reply = await next(talk, tools, options, turn);
    if (reply === null) return null;

    const called = reply.calls.length > 0 || reply.malformed !== null;
    const whole = left < 0 || (reply.finish === "stop" && !options.tagged);
    const given = called ? null : answerIn(reply.text, whole);
    if (!["", given].includes(reply.text.replace(/<\/?answer>/gi, "").trim())) step({ title: "thought", text: reply.text });
    const resolved = given === null ? null : withBoxes(given, memory);
    if (resolved !== null && (resolved.problem === null || left < 0)) return resolved.text;
    if (left < 0) break;

    const [call] = reply.calls;
    // oxlint-disable-next-line no-await-in-loop -- the next turn reads its result
    if (call) talk.observe(call, await tools.run(call));
    const problem = reply.malformed ?? resolved?.problem ?? (call ? null : complaint(reply));
    if (problem !== null) {
      step({ title: "reply", text: problem, failed: true });
      talk.tell(`Error: ${problem}`);
    }
  }
  return UNANSWERED;
}

/**
 * The model's next turn, or null if even a shortened conversation does not fit.
 * @param {Conversation} talk
 * @param {Toolbox} tools
 * @param {Options} options
 * @param {number} turn
 */
async function next(talk, { declarations: tools }, options, turn) {
  const room = await talk.fit(tools);
  if (room === null) return null;
  const forced = turn === 1 && (options.firstCall === "always" || (options.firstCall === "auto" && !room.native));
  const toolChoice = turn > options.iterations ? "none" : forced ? "required" : "auto";
  try {
    return await talk.ask({ ...sampling(options), tools, toolChoice, parallelCalls: false, maxTokens: room.tokens });
  } catch (error) {
    // A hosted model's context is only guessed. A refusal of the first turn has another cause.
    if (!(error instanceof RequestError) || turn === 1) throw error;
    step({ title: "reply", text: error.message, failed: true });
    return null;
  }
}

/**
 * Asks the bare question, without tools or their results.
 * @param {Conversation} talk
 * @param {Memory} memory
 * @param {Options} options
 */
async function conclude(talk, memory, options) {
  if (talk.hasTools) {
    const text = "The conversation does not fit the model, so the question is asked without tools.";
    step({ title: "context", text, failed: true });
    console.warn(text);
  }
  const reply = await talk.bare().ask({ ...sampling(options), maxTokens: limits.maxTokens });
  return withBoxes(answerIn(reply.text, true) ?? UNANSWERED, memory).text;
}

/** @param {import("vlrig").ChatReply} reply */
function complaint({ finish }) {
  if (finish === "length") return "your reply was cut off. Think less, then make one call or write <answer>…</answer>.";
  return "your reply has no call and no answer. Make one call, or write <answer>…</answer>.";
}

/** @param {Options} options */
function sampling({ temperature, topP, topK, presencePenalty }) {
  return { temperature, topP, topK, presencePenalty };
}
