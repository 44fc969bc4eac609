// The messages so far. They only grow, so that the model reads each once, until they must be cut to fit.

/** @import { ChatOptions, Message, Tool, ToolCall } from "vlrig" */
/** @import { Memory, Stored } from "./memory.js" */
/** @import { Observation } from "./toolbox.js" */
import { chat, limits, measure } from "vlrig";

/**
 * @typedef {object} Entry
 * @property {"user" | "assistant" | "tool"} role
 * @property {string} text
 * @property {string} [footer] What stays when the text is cut short.
 * @property {Stored[]} [pictures]
 * @property {readonly ToolCall[]} [calls] An assistant's calls, or the one that a tool answers.
 */

const REMOVED = "(Removed to save room.)";
/** Cutting a text that is shorter than this saves too little. */
const SHORT = 100;

export class Conversation {
  /** @type {Entry[]} All after the question. */
  #entries = [];
  #system;
  #memory;
  #opening;

  /**
   * @param {string} system Empty if there are no tools.
   * @param {Memory} memory
   * @param {string} question
   */
  constructor(system, memory, question) {
    this.#system = system;
    this.#memory = memory;
    this.question = question;
    this.#opening = system ? [...labelled(memory.inputs), `${memory.inventory()}\n\n${question}`] : [...memory.inputs.map(({ image }) => image), question];
  }

  get hasTools() {
    return this.#system !== "";
  }

  /** The question alone. */
  bare() {
    return new Conversation("", this.#memory, this.question);
  }

  /** @param {ChatOptions} options */
  async ask(options) {
    const reply = await chat(this.#messages(), options);
    this.#entries.push({ role: "assistant", text: reply.text || (reply.calls.length > 0 ? "" : "…"), calls: reply.calls });
    return reply;
  }

  /**
   * @param {ToolCall} call
   * @param {Observation} observation
   */
  observe(call, { text, pictures = [] }) {
    this.#entries.push({ role: "tool", calls: [call], text, pictures: [...pictures], footer: this.#memory.inventory() });
  }

  /**
   * Joins the last message if that is still unsent, since some templates insist that speakers alternate.
   * @param {string} text
   */
  tell(text) {
    const last = this.#entries.at(-1);
    if (last === undefined || last.role === "assistant") this.#entries.push({ role: "user", text });
    else last.footer = paragraphs(last.footer, text);
  }

  /**
   * Cuts the oldest first until a reply has room, and says how much; null if it cannot have enough.
   * @param {readonly Tool[]} tools
   */
  async fit(tools) {
    this.#keepPictures(limits.frames - this.#memory.inputs.length);
    do {
      // oxlint-disable-next-line no-await-in-loop -- each cut changes the count
      const { tokens, context, native } = await measure(this.#messages(), { tools });
      if (context - tokens >= Math.min(limits.maxTokens, context / 4)) return { tokens: context - tokens, native };
    } while (this.#cut());
    return null;
  }

  /**
   * Keeps the newest results' pictures, and of one result's the first.
   * @param {number} most
   */
  #keepPictures(most) {
    let room = Math.max(0, most);
    for (const entry of this.#entries.toReversed()) {
      hide(entry, room);
      room -= entry.pictures?.length ?? 0;
    }
  }

  /** Shortens one entry. False if none is left to shorten. */
  #cut() {
    const isLong = (/** @type {Entry} */ { text, footer = "", pictures = [] }) => pictures.length > 0 || text.length + footer.length > SHORT;
    const lastTurn = this.#entries.findLastIndex(({ role }) => role === "assistant");
    const old = this.#entries.slice(0, Math.max(0, lastTurn)).find(isLong);
    if (old) return Boolean(Object.assign(old, { text: REMOVED, footer: "", pictures: [] }));

    const newest = this.#entries.at(-1);
    if (newest?.role !== "tool") return false;
    if (newest.text.length > 10 * SHORT) newest.text = `${newest.text.slice(0, newest.text.length / 2)}… (cut to save room)`;
    else if (newest.pictures?.length) hide(newest, newest.pictures.length - 1);
    else return false;
    return true;
  }

  /** @returns {Message[]} */
  #messages() {
    /** @type {Message[]} */
    const opening = [{ role: "user", content: this.#opening }];
    if (this.hasTools) opening.unshift({ role: "system", content: this.#system });
    return [...opening, ...this.#entries.map(message)];
  }
}

/**
 * @param {Entry} entry
 * @returns {Message}
 */
function message({ role, text, footer, pictures = [], calls = [] }) {
  if (role === "assistant") return { role, content: text, calls };
  if (role === "user") return { role, content: paragraphs(text, footer) };
  return { role, call: calls[0], content: [`${text}\n`, ...labelled(pictures), footer ? `\n${footer}` : ""].filter(Boolean) };
}

/**
 * @param {Entry} entry
 * @param {number} kept
 */
function hide(entry, kept) {
  const hidden = entry.pictures?.splice(kept) ?? [];
  if (hidden.length > 0) entry.text += `\n(There is no room to show ${hidden.map(({ id }) => id).join(", ")}.)`;
}

/** @param {readonly Stored[]} pictures */
function labelled(pictures) {
  return pictures.flatMap(({ id, image }) => [`${id}:`, image, "\n"]);
}

/** @param {(string | undefined)[]} texts */
function paragraphs(...texts) {
  return texts.filter(Boolean).join("\n\n");
}
