// Shares the K images among the moments, their surroundings and an overview.

/** @import { Frame, Image, Index, Media, Picture } from "vlrig" */
/** @import { Found, Moment } from "./moments.js" */
/** @import { Reading } from "./question.js" */
import { grid, limits } from "vlrig";
import { chunks, spread } from "vlrig/math";
import { beside, duration } from "./moments.js";

/**
 * @typedef {object} View
 * @property {number} medium
 * @property {number} time
 * @property {string} label
 * @property {Image} image
 * @property {Moment} [stretch] What it was chosen for, unless that is the overview.
 */
/** @typedef {View & { image: Frame | Picture }} Still */

/** From this K on there is room for both sides of a moment, for weaker matches and for an overview. */
export const ROOMY = 8;
/** The index sees two samples a second, so an entry's end may hold this much of the next shot. */
const SLACK = 0.5;
/** Frames of one stretch that are nearer to one another add nothing. */
const MIN_GAP = 0.9;
/** In an overview, a picture counts as this many seconds of video. */
const PICTURE_SECONDS = 5;

/**
 * @param {readonly Media[]} media
 * @param {readonly Index[]} indexes
 * @param {Found} found
 * @param {Reading} reading
 * @returns {View[]} In the order of their importance.
 */
export function chooseViews(media, indexes, found, { side, whole }) {
  const k = limits.frames;
  /** @param {Moment} moment */
  const isVisible = ({ medium }) => media[medium].kind !== "sound";
  const [moments, spare] = [found.moments.filter(isVisible), found.spare.filter(isVisible)];
  const { isBroad, isShort } = found;

  /** @type {Map<string, Still>} */
  const chosen = new Map();
  /**
   * Takes a frame of each stretch in turn, for up to `rounds` rounds, until there are `most` images.
   * @param {readonly (Moment | null)[]} stretches
   * @param {number} rounds
   * @param {number} most
   */
  const take = (stretches, rounds, most) => {
    const queues = stretches.flatMap((stretch) => (stretch ? [{ stretch, times: timesIn(stretch, rounds) }] : []));
    for (let round = 0; round < rounds; round++) {
      for (const { stretch, times } of queues.filter((queue) => round < queue.times.length)) {
        if (chosen.size >= most) return;
        const view = still(media, stretch.medium, times[round]);
        if (!chosen.has(idOf(view))) chosen.set(idOf(view), { ...view, stretch });
      }
    }
  };
  /** @type {(some: readonly Moment[], way: "before" | "after") => (Moment | null)[]} */
  const neighbours = (some, way) => some.map((it) => beside(it, way, media[it.medium], indexes[it.medium]));

  // A few pictures or videos are each shown, since the question may compare them.
  const visible = media.flatMap((medium, i) => (medium.kind === "sound" ? [] : [i]));
  const absent = visible.length <= k ? visible.filter((i) => !moments.slice(0, 1).some(({ medium }) => medium === i)) : [];
  const isFew = visible.length > 1 && absent.length > 0 && (isBroad || visible.length <= Math.max(2, k / 4));
  const room = k - (isFew ? absent.length : 0);
  const focused = Math.min(room, isBroad ? Math.floor(k / 2) : k < ROOMY ? k : Math.ceil(0.8 * k));

  const leading = moments.slice(0, Math.ceil(focused / 2));
  if (side && !isBroad) {
    const asked = neighbours(leading, side);
    take(leading.flatMap((moment, i) => [asked[i], moment]), 1, focused);
    take(asked, Math.ceil(k / 4) + 1, focused);
  }
  take(moments, 1, focused);
  if (isBroad) {
    if (!whole) take(spare, 1, Math.min(focused, chosen.size + Math.floor(k / 4)));
  } else if (k >= ROOMY) {
    take(moments, 3, focused / 2);
    take([...neighbours(leading, "after"), ...neighbours(leading, "before")], 1, focused - k / 8);
    take(spare, 1, Math.min(focused, chosen.size + k / 4));
    take(moments, k, focused);
  } else if (!side) {
    take(moments, k, focused);
    // Among pictures there is nothing more to see of a match.
    take(spare.filter(({ medium }) => media[medium].kind === "picture"), 1, focused);
  }
  for (const medium of isFew ? absent : []) {
    const best = [...moments, ...spare].find((it) => it.medium === medium);
    const view = still(media, medium, best?.time ?? duration(media[medium]) / 2);
    if (![...chosen.values()].some((it) => it.medium === medium)) chosen.set(idOf(view), view);
  }

  const left = isBroad || k >= ROOMY ? k - chosen.size : 0;
  const kept = indexes.reduce((sum, { frames }) => sum + frames, 0);
  const columns = !isBroad || isShort || kept <= 2 * left ? 1 : k < 2 * ROOMY ? 3 : 2;
  const sample = overview(media, left * columns ** 2).filter((view) => !chosen.has(idOf(view)));
  return [...chosen.values(), ...chunks(sample, columns ** 2).map((views) => (views.length > 1 ? sheet(views, columns) : views[0]))];
}

/**
 * Such as "Video 2, ", where there are several media.
 * @param {readonly Media[]} media
 * @param {number} medium
 */
export function title(media, medium) {
  const { kind } = media[medium];
  const noun = { video: "Video", picture: "Picture", sound: "Recording" }[kind];
  return media.length > 1 ? `${noun} ${medium + 1}${kind === "picture" ? "" : ", "}` : "";
}

/**
 * A time as a player shows it, on the clock of the whole file.
 * @param {Media} medium
 * @param {number} time
 */
export function clock(medium, time) {
  if (medium.kind === "picture") return "";
  const seconds = medium.start + time;
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const parts = hours > 0 ? [hours, minutes, rest] : [minutes, rest];
  return parts.map((part, i) => String(part).padStart(i > 0 ? 2 : 1, "0")).join(":");
}

/**
 * Up to `most` times in a stretch: its own first, and then each as far from the others as can be.
 * @param {Moment} stretch
 * @param {number} most
 */
function timesIn({ start, end, time }, most) {
  const count = Math.min(Math.floor((end - SLACK - start) / MIN_GAP), 4 * most);
  const candidates = Array.from({ length: count }, (_, i) => start + ((i + 0.5) * (end - SLACK - start)) / count);
  const times = [time];
  while (times.length < most) {
    const gaps = candidates.map((candidate) => Math.min(...times.map((other) => Math.abs(candidate - other))));
    const widest = Math.max(...gaps);
    if (widest < MIN_GAP) break;
    times.push(candidates[gaps.indexOf(widest)]);
  }
  return times;
}

/**
 * Up to `count` different images, evenly spaced over all the media laid end to end.
 * @param {readonly Media[]} media
 * @param {number} count
 */
function overview(media, count) {
  const lengths = media.map((medium) => (medium.kind === "video" ? medium.duration : medium.kind === "picture" ? PICTURE_SECONDS : 0));
  const step = lengths.reduce((a, b) => a + b, 0) / count;
  let passed = 0;
  const views = lengths.flatMap((length, medium) => {
    const [first, last] = [passed, (passed += length)].map((time) => Math.ceil(time / step - 0.5));
    return Array.from({ length: length > 0 ? last - first : 0 }, (_, i) => still(media, medium, (first + i + 0.5) * step - passed + length));
  });
  return spread([...new Map(views.map((view) => [idOf(view), view])).values()], count);
}

/**
 * @param {readonly Media[]} media
 * @param {number} medium A video or a picture.
 * @param {number} time
 * @returns {Still}
 */
function still(media, medium, time) {
  const it = media[medium];
  const image = it.kind === "video" ? it.framesAt([time])[0] : /** @type {Picture} */ (it);
  const shown = image.kind === "frame" ? image.time : 0;
  return { medium, time: shown, label: `[${title(media, medium)}${clock(it, shown)}]`, image };
}

/**
 * A contact sheet that is no larger than its first image, and so takes no more tokens.
 * @param {readonly Still[]} views
 * @param {number} columns
 * @returns {View}
 */
function sheet(views, columns) {
  const [{ medium, time, image, label }] = views;
  const side = Math.min(Math.max(image.width, image.height), 1024);
  const labels = views.map((view) => view.label.slice(1, -1));
  const whole = grid(views.map((view) => view.image), { columns, cell: Math.ceil(side / columns), labels });
  const scale = Math.sqrt((image.width * image.height) / (whole.width * whole.height));
  const resized = whole.resize(Math.max(1, Math.floor(scale * Math.max(whole.width, whole.height))));
  return { medium, time, label: `${label.slice(0, -1)} to ${labels.at(-1)}]`, image: resized };
}

/** @param {View} view */
function idOf({ medium, time }) {
  return `${medium} ${time}`;
}
