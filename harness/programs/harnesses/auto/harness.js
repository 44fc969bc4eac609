// Finds the moments that a question is about, in pictures, speech and subtitles, and shows those.

/** @import { Index, Item, Media, Message, Part } from "vlrig" */
import { chat, generate, index, limits } from "vlrig";
import { plain } from "vlrig/prompt";
import { cite, findMoments } from "./moments.js";
import { read } from "./question.js";
import { chooseQuotes } from "./quotes.js";
import { chooseViews, clock, title } from "./views.js";

export { params } from "./params.js";
export const readsHistory = true;

/** How many earlier turns the model is given, and how much of each. */
const TURNS = 6;
const TURN_CHARACTERS = 600;

/** @param {Media} video */
export async function ingest(video) {
  return (await index(video))[0];
}

/**
 * @param {Item} item
 * @param {Index[]} ofVideos
 */
export async function answer(item, ...ofVideos) {
  const { media } = item;
  const pictures = media.filter((medium) => medium.kind === "picture");
  if (pictures.length === media.length && pictures.length <= limits.frames) return ask(pictures, item);

  const others = media.filter((medium) => medium.kind !== "video");
  const [ofOthers, reading] = await Promise.all([others.length > 0 ? index(others) : [], read(item.question)]);
  const unused = { videos: [...ofVideos], others: [...ofOthers] };
  const indexes = media.map(({ kind }) => /** @type {Index} */ (unused[kind === "video" ? "videos" : "others"].shift()));

  const found = await findMoments(item, indexes, reading);
  const views = chooseViews(media, indexes, found, reading);
  const quotes = chooseQuotes(media, indexes, found);
  const lines = [
    ...views.map(({ medium, time, label, image }) => ({ medium, time, parts: [label, image] })),
    ...quotes.map(({ medium, start, source, text }) => {
      const where = `${title(media, medium)}${clock(media[medium], start)}`;
      return { medium, time: start, parts: [`\n[${where}] ${source === "speech" ? "Speech" : "Subtitle"}: "${text}"\n`] };
    }),
  ];
  const shown = lines.toSorted((a, b) => a.medium - b.medium || a.time - b.time).flatMap(({ parts }) => parts);

  const isLost = found.moments.length === 0 && !reading.whole && !found.isShort;
  const details = {
    reading,
    citations: cite(media, found, views),
    ...(isLost && { notice: "Nothing matches the question closely, so the answer rests on a sample of everything." }),
  };
  return { reply: await ask(shown, item), details };
}

/**
 * @param {readonly Part[]} shown
 * @param {Item} item
 */
async function ask(shown, item) {
  const content = plain(shown, item);
  const earlier = (item.history ?? []).slice(-TURNS);
  if (earlier.length === 0) return generate(content);
  /** @type {Message[]} */
  const messages = earlier.flatMap(({ question, reply }) => [
    { role: "user", content: shortened(question) },
    { role: "assistant", content: shortened(reply) },
  ]);
  return (await chat([...messages, { role: "user", content }])).text;
}

/** @param {string} text */
function shortened(text) {
  return Array.from(text).slice(0, TURN_CHARACTERS).join("");
}
