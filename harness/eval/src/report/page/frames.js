// What the model was shown, against where the answer is.

/** @import { Child, Item, Medium, Trace } from "./types" */
import { colourOf, mediaOf, overview, pictureOf, runLabel, thumbnailsOf } from "./data.js";
import { html, note, svg } from "./dom.js";
import { clock, decimal, plural } from "./format.js";

const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];

/** @param {number[]} times */
const distinct = (times) => [...new Set(times)].toSorted((a, b) => a - b);

/** @param {Trace} trace */
const frameTimes = (trace) => distinct(trace.calls.flatMap((call) => call.frame_times));

/** @param {Trace} trace */
const sheetTimes = (trace) => distinct(trace.calls.flatMap((call) => call.sheet_times ?? []));

/** @param {Medium[]} media */
const videosIn = (media) => media.filter((medium) => medium.duration !== null);

/** @param {Item} item @param {number} time */
const isInside = (item, time) => item.windows.some(([start, end]) => start <= time && time <= end);

/** @param {string} uri @param {string} caption @param {boolean} inside */
function figure(uri, caption, inside) {
  const image = html("img", { src: uri, alt: caption });
  return html("figure", { class: inside && "inside" }, image, html("figcaption", {}, caption));
}

/** A lane for each run. @param {Item} item @param {(Trace | null)[]} traces */
export function timeline(item, traces) {
  const videos = traces.map((trace, run) => videosIn(mediaOf(run, trace)));
  if (videos.some((opened) => opened.length > 1)) {
    return note("This question has several videos, and a trace does not say which one a frame is from.");
  }
  const duration = Math.max(0, ...videos.flat().map((video) => video.duration ?? 0));
  if (duration === 0) return null;
  const at = (/** @type {number} */ time) => `${100 * Math.max(0, Math.min(time / duration, 1))}%`;

  const bands = () =>
    item.windows.map(([start, end]) =>
      svg("rect", { class: "window", x: at(start), width: at(Math.min(end, duration) - Math.max(start, 0)), height: "100%" }),
    );
  const tick = (/** @type {number} */ time, /** @type {string} */ kind, /** @type {number} */ inset) =>
    svg("line", { class: kind, x1: at(time), x2: at(time), y1: inset, y2: 26 - inset }, svg("title", {}, clock(time)));
  const lanes = traces.map(
    (trace, run) =>
      trace && [
        runLabel(run),
        svg(
          "svg",
          { class: `lane ${colourOf(run)}`, role: "img", "aria-label": plural(frameTimes(trace).length, "frame") },
          svg("line", { class: "grid", x2: "100%", y1: 13, y2: 13 }),
          bands(),
          sheetTimes(trace).map((time) => tick(time, "sheet-time", 9)),
          frameTimes(trace).map((time) => tick(time, "frame-time", 5)),
        ),
      ],
  );
  const step = TICK_SECONDS.find((seconds) => duration / seconds <= 5) ?? duration / 4;
  const labels = Array.from({ length: Math.ceil((0.94 * duration) / step) }, (_, index) =>
    svg("text", { x: at(index * step), y: 14, "text-anchor": index ? "middle" : "start" }, clock(index * step, 0)),
  );
  const hasSheets = traces.some((trace) => trace && sheetTimes(trace).length > 0);
  return [
    html("div", { class: "timeline" }, lanes, html("span"), svg("svg", { class: "axis", "aria-hidden": "true" }, labels)),
    note(
      `Each stroke is a frame of the ${clock(duration, 0)} video`,
      hasSheets && "; faint ones were on a contact sheet",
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

/** One run's frames, in the video's order. @param {Item} item @param {number} run @param {Trace} trace @returns {Child} */
export function filmstrip(item, run, trace) {
  const [videos, times] = [videosIn(mediaOf(run, trace)), frameTimes(trace)];
  if (videos.length !== 1 || times.length === 0) return null;
  const frames = thumbnailsOf(videos[0].digest);
  const figures = times.flatMap((time) => {
    const [uri, inside] = [frames.get(time), isInside(item, time)];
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
