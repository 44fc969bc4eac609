// The module "vlrig", with a scripted model and embedder. It is as strict as the real host about
// arguments and limits; tests/cli/long_video.rs runs the same harnesses on the real one.

import assert from "node:assert/strict";

export const limits = {};
/** The test's script, and what has happened so far. */
export const run = {};

export class RequestError extends Error {}

export function settings(params) {
  return Object.fromEntries(Object.entries(params).map(([name, param]) => [name, run.settings[name] ?? param.default]));
}

export function video(duration, fps = 10) {
  const frameCount = Math.max(1, Math.round(duration * fps));
  const frame = (index, width = 640) => {
    assert(Number.isInteger(index) && index >= 0 && index < frameCount, `there is no frame ${index}`);
    return { kind: "frame", index, time: index / fps, width, height: (width * 9) / 16, resize: (side) => frame(index, Math.min(side, width)) };
  };
  const at = (time) => {
    assert(Number.isFinite(time), `${time} is not a time`);
    return frame(Math.min(Math.max(Math.floor(time * fps + 1e-6), 0), frameCount - 1));
  };
  return { kind: "video", start: 0, duration, fps, frameCount, frames: (indices) => indices.map((i) => frame(i)), framesAt: (times) => times.map(at) };
}

export function grid(frames, options) {
  assert(frames.length > 0 && frames.length === options.labels.length);
  const sheet = { kind: "sheet", width: 640, height: 400, frames, ...options, resize: () => sheet };
  return sheet;
}

export function chosen(reply, options) {
  const index = /^[A-Z]\b/.test(reply) ? reply.charCodeAt(0) - 65 : options.indexOf(reply);
  return index in options ? index : null;
}

export async function embed(inputs) {
  const items = [inputs].flat();
  assert(items.length > 0 && items.every((item) => typeof item === "string" || item.kind === "frame"));
  run.embedded.push(items);
  await batch();
  return { kind: "embeddings", length: items.length, items };
}

export async function similarities(queries, keys) {
  await batch();
  return queries.items.map((query) => keys.items.map((key) => run.likeness(key, query)));
}

export async function nearest(queries, keys, k) {
  assert(Number.isInteger(k) && k >= 0, `k is ${k}`);
  const rows = await similarities(queries, keys);
  return rows.map((row) => row.map((score, index) => ({ index, score })).toSorted((a, b) => b.score - a.score).slice(0, k));
}

export { indexOf as index };

/** A video has a shot every five seconds, and the `passages` that the test gave it. */
async function indexOf(media) {
  await batch();
  return [media].flat().map((medium) => {
    const shots = Array.from({ length: Math.ceil((medium.duration ?? 5) / 5) }, (_, i) => shot(5 * i, Math.min(5 * i + 5, medium.duration ?? 0)));
    const all = [...(medium.kind === "sound" ? [] : shots), ...(medium.passages ?? [])].toSorted((a, b) => a.start - b.start);
    const passages = all.filter(({ text }) => text !== "").length;
    return { kind: "index", frames: all.length - passages, passages, all };
  });
}

function shot(start, end) {
  return { source: "picture", track: 0, start, end, time: Math.min(start + 0.5, end), cut: true, text: "" };
}

export function entries({ all }, { start = -Infinity, end = Infinity } = {}) {
  return structuredClone(all.filter((entry) => entry.end >= start && entry.start <= end));
}

export async function find(indexes, query, { top }) {
  await batch();
  const scored = indexes.flatMap((it, i) => entries(it).map((entry) => Object.assign(entry, { index: i, score: run.relevance(entry, query, i) })));
  const ranked = scored.toSorted((a, b) => b.score - a.score);
  const best = ["picture", "speech", "subtitle"].flatMap((source) => ranked.filter((match) => match.source === source).slice(0, top));
  return best.toSorted((a, b) => b.score - a.score);
}

/** As with `--text-embedder none`. tests/cli/library.rs has the real model read questions. */
export async function embedSentences() {
  return null;
}

export async function measure(messages) {
  const parts = messages.flatMap(({ content }) => content);
  return { tokens: parts.reduce((sum, part) => sum + (part.length ?? 0), 0), context: run.context ?? Infinity };
}

export async function chat(messages) {
  return { text: await generate(messages.flatMap(({ content }) => content)) };
}

export async function generate(message, options = {}) {
  const parts = [message].flat();
  const images = parts.filter((part) => typeof part !== "string");
  assert(images.length <= limits.frames, `${images.length} images exceed K = ${limits.frames}`);
  const text = parts.map((part) => (typeof part === "string" ? part : `<${part.kind}>`)).join("");
  const times = images.filter((image) => image.kind === "frame").map((frame) => frame.time);
  const call = { text, images, times, ...options, batch: run.batches };
  run.calls.push(call);
  await batch();
  return run.model(call);
}

/** Waits until the script can do nothing more, as the real host does before it serves a batch. */
function batch() {
  assert(++run.made <= limits.maxCalls, `more than ${limits.maxCalls} calls`);
  run.pending ??= new Promise((resolve) => {
    setImmediate(() => {
      run.pending = null;
      run.batches++;
      resolve();
    });
  });
  return run.pending;
}
