// What the parsers of clocks and replies do with any text. A failure names the seed of its case.

import assert from "node:assert/strict";
import test from "node:test";
import { dice, seeds } from "./dice.js";
import "./rig.js";

const { clock, clocks, covers, merged, spanText, statedSpans } = await import("vlrig/clocks");
const { jsonIn, numberIn } = await import("vlrig/replies");

const PIECES = [
  "1", "05", "59", "60", "103", "99999", ":", ":", "：", ".", " ", "\n", "-", "–", " to ", "between ", " and ", " pm", "1:05", "1:43:05.5",
  "{", "}", "[", "]", '"', "\\", ",", '"a":', "null", "1e999", "__proto__", "é", "\ud800", "```json",
];
const PROSE = ["", "See ", "Well, (", "at\n", "在", "```json\n"];

/** Calls `check` with the dice of each case, and adds the seed to a failure. */
function property(name, check) {
  test(name, () => {
    for (const seed of seeds(500)) {
      try {
        check(dice(seed));
      } catch (cause) {
        throw new Error(`seed ${seed}`, { cause });
      }
    }
  });
}

const soup = ({ some, pick }) => some(30, () => pick(PIECES)).join("");
const two = (number) => String(number).padStart(2, "0");

function value(die, depth = 3) {
  const plain = [() => soup(die), () => die.below(1000) / 8, () => null, () => true];
  const nested = [() => die.some(3, () => value(die, depth - 1)), () => record(die, depth - 1)];
  return die.pick(depth > 0 ? [...plain, ...nested] : plain)();
}

function record(die, depth = 3) {
  return Object.fromEntries(die.some(3, () => [soup(die), value(die, depth)]));
}

property("clocks are read back from prose, in either form", ({ some, below, pick }) => {
  const times = some(5, () => below(100 * 3600));
  const long = (time) => `${Math.floor(time / 3600)}:${two(Math.floor(time / 60) % 60)}:${two(time % 60)}`;
  const text = times.map((time) => pick(PROSE) + pick([clock, long])(time) + pick([". ", ", ", "? ", ") "])).join("");
  assert.deepEqual(clocks(text), times);
});

property("a span is read back from its text", ({ below, pick }) => {
  const start = below(36_000);
  const span = [start, start + pick([0, below(5000)])];
  assert.deepEqual(statedSpans(`${pick(PROSE)}${spanText(span)}?`, Infinity), [span]);
});

property("any text gives spans within the video, which merge without loss", (die) => {
  const [text, latest] = [soup(die), die.below(8000)];
  const spans = statedSpans(text, latest);
  const union = merged(spans);
  assert(spans.every(([start, end]) => start >= 0 && start <= end && end <= latest));
  assert(clocks(text).every((time) => Number.isFinite(time) && covers(union, time) === time <= latest));
  assert(union.every(([start], i) => i === 0 || union[i - 1][1] < start));
});

property("the last object is found whatever it holds, and however it is laid out", (die) => {
  const [draft, last] = [record(die), record(die)];
  const written = (object) => JSON.stringify(object, null, die.pick([0, 2]));
  const text = die.pick(PROSE) + die.pick(["", `${written(draft)} No: `]) + written(last) + die.pick(["", "\n```", " Done."]);
  assert.deepEqual(jsonIn(text), last);
});

property("any text, or any damaged object, gives an object and finite numbers", (die) => {
  const whole = JSON.stringify(record(die));
  const at = die.below(whole.length);
  const found = jsonIn(die.pick([soup(die), whole.slice(0, at), whole.slice(0, at) + die.pick(PIECES) + whole.slice(at + die.below(3))]));
  assert.equal(Object.getPrototypeOf(found), Object.prototype);
  assert([...Object.values(found), soup(die)].every((field) => Math.abs(numberIn(field)) !== Infinity));
});
