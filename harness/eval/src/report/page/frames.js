// What the model was shown, against where the answer is.

/** @import { Child, Item, Medium, Shown, Trace } from "./types" */
import { colourOf, mediaOf, overview, pictureOf, runLabel, runs, thumbnailsOf } from "./data.js";
import { html, note, svg } from "./dom.js";
import { clock, decimal, plural } from "./format.js";

const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];

/** @param {number[]} times */
const distinct = (times) => [...new Set(times)].toSorted((a, b) => a - b);

/** @param {Medium[]} media */
const videosIn = (media) => media.filter((medium) => medium.duration !== null);

/**
 * One for each of the question's videos. Null if there are several, and the release that made the run did not record
 * which one a frame is from.
 * @param {number} run @param {Trace | null} trace @returns {Shown[] | null}
 */
function shownOf(run, trace) {
  const [calls, keys] = [trace?.calls ?? [], trace?.media ?? []];
  const videos = keys.flatMap((key, place) => videosIn(runs[run].media.filter((medium) => medium.key === key)).map((video) => ({ video, place })));
  if (videos.length > 1 && calls.some((call) => !call.frame_media)) return null;
  return videos.map(({ video, place }) => {
    const own = (/** @type {number[]} */ times, /** @type {number[]} */ media) => times.filter((_, index) => (media[index] ?? place) === place);
    return {
      video,
      frames: distinct(calls.flatMap((call) => own(call.frame_times, call.frame_media ?? []))),
      thumbnails: distinct(calls.flatMap((call) => own(call.sheet_times ?? [], call.sheet_media ?? []))),
      quotes: calls.flatMap((call) => call.quotes ?? []).filter(({ medium }) => medium === place),
    };
  });
}

/** @param {string} uri @param {string} caption @param {boolean} inside */
function figure(uri, caption, inside) {
  const image = html("img", { src: uri, alt: caption });
  return html("figure", { class: inside && "inside" }, image, html("figcaption", {}, caption));
}

/** A lane for each run, over the first video, which has the evidence. @param {Item} item @param {(Trace | null)[]} traces */
export function timeline(item, traces) {
  const videos = traces.map((trace, run) => shownOf(run, trace));
  if (videos.includes(null)) return note("This question has several videos, and a trace does not say which one a frame is from.");
  const firsts = videos.map((all) => all?.at(0));
  const duration = Math.max(0, ...firsts.map((shown) => shown?.video.duration ?? 0));
  if (duration === 0) return null;
  const at = (/** @type {number} */ time) => `${100 * Math.max(0, Math.min(time / duration, 1))}%`;

  const bands = () =>
    item.windows.map(([start, end]) =>
      svg("rect", { class: "window", x: at(start), width: at(Math.min(end, duration) - Math.max(start, 0)), height: "100%" }),
    );
  const tick = (/** @type {number} */ time, /** @type {string} */ kind, /** @type {number} */ inset) =>
    svg("line", { class: kind, x1: at(time), x2: at(time), y1: inset, y2: 26 - inset }, svg("title", {}, clock(time)));
  const quote = (/** @type {Shown["quotes"][number]} */ { source, start, end }) =>
    svg("line", { class: "frame-time", x1: at(start), x2: at(end), y1: 23, y2: 23 }, svg("title", {}, `${source}, ${clock(start)} to ${clock(end)}`));
  const lanes = traces.map(
    (trace, run) =>
      trace && [
        runLabel(run),
        svg(
          "svg",
          { class: `lane ${colourOf(run)}`, role: "img", "aria-label": plural(firsts[run]?.frames.length ?? 0, "frame") },
          svg("line", { class: "grid", x2: "100%", y1: 13, y2: 13 }),
          bands(),
          firsts[run]?.thumbnails.map((time) => tick(time, "sheet-time", 9)),
          firsts[run]?.frames.map((time) => tick(time, "frame-time", 5)),
          firsts[run]?.quotes.map(quote),
        ),
      ],
  );
  const step = TICK_SECONDS.find((seconds) => duration / seconds <= 5) ?? duration / 4;
  const labels = Array.from({ length: Math.ceil((0.94 * duration) / step) }, (_, index) =>
    svg("text", { x: at(index * step), y: 14, "text-anchor": index ? "middle" : "start" }, clock(index * step, 0)),
  );
  const which = videos.some((all) => all && all.length > 1) ? "first video" : "video";
  return [
    html("div", { class: "timeline" }, lanes, html("span"), svg("svg", { class: "axis", "aria-hidden": "true" }, labels)),
    note(
      `Each stroke is a frame of the ${clock(duration, 0)} ${which}`,
      firsts.some((shown) => shown?.thumbnails.length) && "; faint ones were on a contact sheet",
      firsts.some((shown) => shown?.quotes.length) && "; a line below marks quoted speech or subtitles",
      item.windows.length > 0 ? ". Green is the evidence." : ".",
    ),
  ];
}

/** The question's pictures, and the middle of each window. @param {Item} item @param {(Trace | null)[]} traces */
export function keyFrames(item, traces) {
  const media = traces.map((trace, run) => mediaOf(run, trace)).find((opened) => opened.length > 0) ?? [];
  const pictures = media.flatMap((medium) => {
    const uri = medium.duration === null && pictureOf(medium);
    return uri ? [figure(uri, medium.name, false)] : [];
  });
  const frames = thumbnailsOf(videosIn(media)[0]?.digest ?? "");
  const evidence = item.windows.map(([start, end]) => {
    const [uri, caption] = [frames.get((start + end) / 2), `Evidence, ${clock(start)} to ${clock(end)}`];
    return uri ? figure(uri, caption, true) : note(caption);
  });
  return pictures.length + evidence.length > 0 && html("div", { class: "key-frames" }, pictures, evidence);
}

/** One run's frames, by video and time. @param {Item} item @param {number} run @param {Trace} trace @returns {Child} */
export function filmstrip(item, run, trace) {
  const videos = shownOf(run, trace) ?? [];
  return videos.map((shown, nth) => shown.frames.length > 0 && [videos.length > 1 && note(shown.video.name), strip(shown, nth === 0 ? item.windows : [])]);
}

/** @param {Shown} shown @param {Item["windows"]} windows @returns {Child} */
function strip({ video, frames: times }, windows) {
  const frames = thumbnailsOf(video.digest);
  const figures = times.flatMap((time) => {
    const [uri, inside] = [frames.get(time), windows.some(([start, end]) => start <= time && time <= end)];
    return uri ? [figure(uri, inside ? `${clock(time)} inside` : clock(time), inside)] : [];
  });
  const { left_out: leftOut, warnings } = overview.thumbnails;
  const reasons = [leftOut > 0 && "the report reached its --thumbnails limit", frames.size === 0 && warnings.length > 0 && "the video has moved or changed"];
  return [
    figures.length > 0 && html("div", { class: "filmstrip" }, figures),
    figures.length < times.length &&
      note(`No thumbnail for ${decimal(times.length - figures.length)} of ${plural(times.length, "frame")}: ${reasons.filter(Boolean).join(", or ")}.`),
  ];
}
