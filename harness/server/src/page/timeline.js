// Where in the video the frames lie that the model has been shown.

/** @import { Thumbnail, Upload } from "./types" */
import { clock, find, html } from "./dom.js";

const [figure, track] = [find("figure", "timeline"), find("div", "track")];

/** Null unless there is exactly one video. @type {number | null} */
let duration = null;

/** @param {Upload[]} media */
export function beginTimeline(media) {
  const videos = media.filter(({ kind }) => kind === "video");
  duration = videos.length === 1 ? videos[0].duration : null;
  find("span", "length").textContent = clock(duration ?? 0);
  track.replaceChildren();
  figure.hidden = true;
}

/** Marks the frames of the latest request, and fades those of earlier ones. @param {Thumbnail[]} images */
export function markFrames(images) {
  const times = images.flatMap(({ time }) => time ?? []);
  if (!duration || times.length === 0) return;
  for (const mark of track.querySelectorAll(".latest")) mark.classList.remove("latest");
  for (const time of times) {
    const mark = html("span", { class: "latest", title: clock(time) });
    mark.style.left = `${(100 * time) / duration}%`;
    track.append(mark);
  }
  figure.hidden = false;
}
