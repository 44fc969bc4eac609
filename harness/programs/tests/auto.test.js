// What `auto` shows, quotes and cites, given what the index finds.

import assert from "node:assert/strict";
import { test } from "node:test";
import { limits, run } from "./host.js";
import { series, video } from "./rig.js";

const auto = await import("../harnesses/auto/harness.js");
const { findMoments } = await import("../harnesses/auto/moments.js");
const { chooseViews } = await import("../harnesses/auto/views.js");

const HOUR = video(3600);
const said = (start, text, source = "speech") => ({ source, track: 0, start, end: start + 3, time: start + 1.5, cut: false, text });
const picture = { kind: "picture", width: 640, height: 360 };
const many = (length, medium) => Array.from({ length }, () => medium);
/** Only the shots that start at these times match. */
const shotsAt = (...starts) => ({ source, start }) => (source === "picture" && starts.includes(start) ? 5 : 0);

async function ask({ question = "What is it?", media = [HOUR], k = 4, relevance = () => 0, history = [], context }) {
  Object.assign(limits, { frames: k, maxTokens: 256, maxCalls: 1000 });
  Object.assign(run, { settings: {}, calls: [], made: 0, batches: 0, model: () => "A", relevance, context });
  const indexes = await Promise.all(media.filter(({ kind }) => kind === "video").map((medium) => auto.ingest(medium)));
  const result = await auto.answer({ question, options: [], media, history }, ...indexes);
  assert.equal(run.calls.length, 1);
  return { ...run.calls[0], ...result.details, indexes };
}

const within = (times, start, end) => times.length > 0 && times.every((time) => start <= time && time < end);
const spans = ({ citations }) => citations.map(({ start, end }) => [start, end]);

test("one clear match gets all the frames, with their times, and is cited", async () => {
  const asked = await ask({ relevance: shotsAt(1800) });
  assert(within(asked.times, 1800, 1805) && asked.times.length > 1, `${asked.times}`);
  assert.match(asked.text, /^\[30:00\]<frame>/);
  assert.deepEqual([spans(asked), asked.notice], [[[1800, 1805]], undefined]);
});

test("each appearance is a span of its own, and neighbouring shots join", async () => {
  assert.deepEqual(spans(await ask({ relevance: shotsAt(100, 105, 3000) })), [[100, 110], [3000, 3005]]);
});

test("a larger K also shows both sides of the match, and the rest of the video", async () => {
  const { times } = await ask({ k: 40, relevance: shotsAt(1800) });
  for (const [start, end] of [[1795, 1800], [1800, 1805], [1805, 1810], [3000, 3600]]) {
    assert(times.some((time) => start <= time && time < end), `${start}: ${times}`);
  }
});

test("a question about one side of a match gets mostly that side", async () => {
  const { indexes } = await ask({ relevance: shotsAt(1800) });
  const shown = async (side) => {
    const reading = { phrase: null, side, edge: null, whole: null };
    const found = await findMoments({ question: "?", options: [], media: [HOUR] }, indexes, reading);
    return chooseViews([HOUR], indexes, found, reading).map(({ time }) => 5 * Math.floor(time / 5));
  };
  assert.deepEqual(await shown("after"), [1805, 1800, 1805]);
  assert.deepEqual(await shown("before"), [1795, 1800, 1795]);
});

test("a stated time beats a match, and counts on the file's clock", async () => {
  assert(within((await ask({ question: "What is at 12:34?", relevance: shotsAt(1800) })).times, 754, 755));
  const stretch = await ask({ question: "Was ist bei 1:00:10 zu sehen?", media: [{ ...video(600), start: 3600 }] });
  assert(within(stretch.times, 10, 11));
  assert.match(stretch.text, /\[1:00:10\]/);
  assert(within((await ask({ question: "Qui parle à 90 secondes ?" })).times, 90, 91));
});

test("speech that matches is quoted with what follows it, once, and its picture is shown", async () => {
  const passages = [said(50, "Hello."), said(900, "The budget."), said(900, "Le budget.", "subtitle"), said(920, "It is late.")];
  const asked = await ask({ media: [{ ...HOUR, passages }], relevance: ({ text }) => (text === "The budget." ? 8 : 0) });
  assert.deepEqual(asked.text.match(/\[[\d:]+\] \w+: ".*"/g), ['[15:00] Speech: "The budget."', '[15:20] Speech: "It is late."']);
  assert(within(asked.times, 900, 903));
});

test("a small K gets only what is said during a picture that matches", async () => {
  const media = [{ ...HOUR, passages: [said(1790, "Earlier."), said(1801, "Look."), said(1810, "Later.")] }];
  const quoted = async (k) => (await ask({ media, k, relevance: shotsAt(1800) })).text.match(/(?<=Speech: ")\w+/g);
  assert.deepEqual([await quoted(4), await quoted(8)], [["Look"], ["Earlier", "Look", "Later"]]);
});

test("a count keeps its matches, and a summary does not", async () => {
  const { indexes } = await ask({ relevance: shotsAt(1800) });
  const found = (whole) => findMoments({ question: "?", options: [], media: [HOUR] }, indexes, { phrase: null, side: null, edge: null, whole });
  const [count, summary] = await Promise.all([found("count"), found("summary")]);
  assert.deepEqual([count.moments.length, summary.moments.length, count.isBroad, summary.isBroad], [1, 0, true, true]);
});

test("without a match, sheets and quotes cover everything, and the user is told", async () => {
  const passages = series(0, 6, 600).map((start) => said(start, `Sentence number ${start}, which goes on for a while.`));
  const asked = await ask({ media: [{ ...HOUR, passages }] });
  const thumbnails = asked.images.flatMap((image) => image.frames ?? []).map(({ time }) => time);
  const quoted = [...asked.text.matchAll(/number (\d+)/g)].map(([, start]) => Number(start));
  for (const times of [thumbnails, quoted]) assert(times.length > 20 && times[0] < 200 && times.at(-1) > 3400, `${times}`);
  assert.match(asked.notice, /Nothing matches/);
  const { text } = await ask({ media: [{ ...HOUR, passages }], context: 1000 });
  assert(text.length < 750 && text.includes("Sentence"), text);
});

test("a follow-up stays at the moment, unless it has a clear subject of its own", async () => {
  const history = [{ question: "Where is the cat?", reply: "On the mat.", citations: [{ medium: 0, start: 600, end: 605 }] }];
  const followed = await ask({ history });
  assert(within(followed.times, 600, 605) && followed.text.startsWith("Where is the cat?On the mat."));
  assert(within((await ask({ history, relevance: shotsAt(1800) })).times, 1800, 1805));
  const found = [{ ...history[0], citations: [{ medium: 0, start: 600, end: 605, source: "picture" }] }];
  assert.deepEqual(spans(await ask({ history: found, relevance: (entry) => 0.7 * shotsAt(595, 600)(entry) })), [[600, 605]]);
});

test("any mix of media fits any K", async () => {
  const kinds = [video(0.1), video(20), HOUR, picture, { kind: "sound", start: 0, duration: 60, passages: [said(5, "Hello.")] }];
  const mixes = [[], ...kinds.map((kind) => [kind]), kinds, many(50, picture), many(50, video(100))];
  for (const [media, k, relevance] of mixes.flatMap((mix) => [1, 2, 4, 9, 40].flatMap((n) => [[mix, n, () => 0], [mix, n, () => 5]]))) {
    // oxlint-disable-next-line no-await-in-loop
    const { images } = await ask({ media, k, relevance });
    assert.equal(images.length > 0, media.some(({ kind }) => kind !== "sound"), `${media.length} media, K = ${k}`);
  }
});

test("among more pictures than K, the best are shown by their numbers", async () => {
  const { text } = await ask({ media: many(30, picture), relevance: (_entry, _query, i) => (i === 17 ? 5 : 0) });
  assert.match(text, /\[Picture 18\]<picture>/);
});
