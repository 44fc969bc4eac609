// Reading the final answer, and putting stored boxes where it names them.

/** @import { Memory } from "./memory.js" */

/** A template may have opened the first `<think>` itself. */
const THINKING = /^[^]*<\/think>|<thinking>[^]*?<\/thinking>|<think(?:ing)?>[^]*?(?:(?=<answer>)|$)/gi;
const CITATION = /\{\{\s*(found_\w+)\s*(?::([\d\s,]*))?\}\}/g;
/** Citations side by side, or in a list of their own, make one list. */
const CITATIONS = new RegExp(String.raw`(\[\s*)?((?:${CITATION.source})(?:[\s,]*${CITATION.source})*)(\s*\])?`, "g");

/**
 * What the last <answer> tag holds; null if there is no answer.
 * @param {string} text
 * @param {boolean} whole Whether text without the tag counts.
 */
export function answerIn(text, whole) {
  const said = text.replace(THINKING, "");
  const tagged = [...said.matchAll(/<answer>([^]*?)(?:<\/answer>|(?=<answer>)|$)/gi)].at(-1)?.[1];
  return (tagged ?? (whole ? said : "")).trim() || null;
}

/**
 * Replaces `{{found_car}}` and `{{found_car: 1, 3}}` by those objects' boxes, so that the model need
 * not retype them. A citation of nothing gives no box, and a `problem`.
 * @param {string} answer
 * @param {Memory} memory
 */
export function withBoxes(answer, memory) {
  /** @type {string | null} */
  let problem = null;
  const cited = (/** @type {string[]} */ [, name, list]) => {
    const objects = memory.objects(name);
    if (objects === undefined) problem = `there is no result named ${name}; use a name from the inventory`;
    const numbers = list?.match(/\d+/g)?.map(Number) ?? objects?.map(({ number }) => number) ?? [];
    return [...new Set(numbers)].flatMap((number) => {
      const object = objects?.[number - 1];
      if (object === undefined) problem ??= `${name} has no object ${number}; it has ${objects?.length}`;
      return object ? [{ bbox_2d: memory.original(object.box).box.thousandths, label: object.label }] : [];
    });
  };
  const text = answer.replace(CITATIONS, (run) => {
    const boxes = JSON.stringify([...run.matchAll(CITATION)].flatMap(cited));
    const [opens, closes] = [run.startsWith("["), run.endsWith("]")];
    // Within a longer list, the boxes join it.
    return opens === closes ? boxes : opens ? boxes.slice(0, -1) : boxes.slice(1);
  });
  return { text, problem: /** @type {string | null} */ (problem) };
}
