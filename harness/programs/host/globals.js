// The globals that the sandbox adds or replaces.

import { ask } from "vlrig/host/channel";

const MAX_LINE_LENGTH = 4000;

/** Sends `console` to the trace. */
export function installConsole() {
  Reflect.set(globalThis, "console", { log, info: log, warn: log, error: log, debug: log });
}

/**
 * Makes `Math.random` repeatable, with Marsaglia's xorshift128.
 * @param {[number, number, number, number]} seed Four well-mixed 32-bit words.
 */
export function seedRandom([x, y, z, w]) {
  Math.random = () => {
    const t = x ^ (x << 11);
    [x, y, z] = [y, z, w];
    w = w ^ (w >>> 19) ^ t ^ (t >>> 8);
    return (w >>> 0) / 2 ** 32;
  };
}

/** @param {unknown[]} values */
function log(...values) {
  const line = values.map(show).join(" ");
  ask("log", line.length > MAX_LINE_LENGTH ? `${line.slice(0, MAX_LINE_LENGTH)}…` : line);
}

/** @param {unknown} value */
function show(value) {
  if (typeof value !== "object" || value === null || value instanceof Error) return String(value);
  try {
    return JSON.stringify(value, (_key, inner) => (inner instanceof Map || inner instanceof Set ? [...inner] : inner));
  } catch {
    // A cycle is no reason to lose the question.
    return Object.prototype.toString.call(value);
  }
}
