// One entry for each thing that happens on the way to an answer.

/** @import { Called, Child, Showing, Step, Thumbnail, Upload } from "./types" */
import { clock, counted, faint, find, fold, html } from "./dom.js";
import { seek } from "./media.js";
import { beginTimeline, markFrames } from "./timeline.js";

const list = find("ol", "trace");

/** Each image's pixels by its id, as they come only once in an answer. @type {Map<string, string>} */
const urls = new Map();

/** The files of the question. @type {Upload[]} */
let asked = [];

/** @param {Upload[]} media */
export function beginTrace(media) {
  asked = media;
  list.replaceChildren();
  urls.clear();
  beginTimeline(media);
}

/** @param {Showing | Called | Step} progress */
export function addToTrace(progress) {
  if (progress.event === "showing") {
    list.append(showing(progress));
    markFrames(progress.images);
  } else {
    list.append(progress.event === "called" ? called(progress) : step(progress));
  }
}

/** @param {Showing} progress */
function showing({ images }) {
  const noun = images.every(({ time }) => time !== null) ? "frame" : "image";
  return item("showing", `Showing the model ${counted(images.length, noun)}`, "", gallery(images));
}

/** @param {Called} call */
function called({ phase, prompt, reply, scores, prompt_tokens: tokens, cached, seconds }) {
  const title = scores.length > 0 ? "The model scored the choices" : "The model replied";
  const facts = [counted(tokens, "prompt token"), cached ? "cached" : `${seconds.toFixed(1)} s`];
  if (phase === "ingest") facts.unshift("studying the video");
  const known = scores.map(([choice, score]) => ({ choice, score: score ?? -Infinity }));
  const ranked = known.toSorted((a, b) => b.score - a.score).map(({ choice, score }) => `${choice} ${score.toFixed(2)}`);
  return item("called", title, facts.join(", "), said(reply || ranked.join(", ")), fold("Prompt", prompt));
}

/** @param {Step} progress */
function step({ title, input, text, failed, images }) {
  const given = input !== null && html("pre", {}, typeof input === "string" ? input : JSON.stringify(input));
  return item(failed ? "step failed" : "step", title, failed ? "failed" : "", given, said(text), gallery(images));
}

/** @param {string} kind @param {string} title @param {string} facts @param {Child[]} content */
function item(kind, title, facts, ...content) {
  return html("li", { class: kind }, html("h2", {}, title, facts && faint(facts)), content);
}

/** @param {string} text */
const said = (text) => text && html("p", { class: "said" }, text);

/** @param {Thumbnail[]} images */
const gallery = (images) => images.length > 0 && html("div", { class: "images" }, images.map(thumbnail));

/** Pressing it shows it larger, and moves the player to a frame. @param {Thumbnail} image */
function thumbnail({ id, url, width, height, time, sheet, medium }) {
  if (url) urls.set(id, url);
  const src = urls.get(id);
  const still = sheet ? "Contact sheet" : `${width} × ${height}`;
  const videos = asked.filter(({ kind }) => kind === "video");
  const video = videos.length === 1 ? videos[0] : asked[medium ?? -1];
  const which = video && videos.length > 1 ? `Video ${videos.indexOf(video) + 1}, ` : "";
  const caption = time === null ? still : which + clock(time);
  const picture = src && html("img", { src, alt: time === null ? "Picture" : "Frame at" });
  const button = html("button", { type: "button", class: url ? "" : "again", "aria-pressed": "false" }, picture, caption);
  button.addEventListener("click", () => {
    button.ariaPressed = String(button.ariaPressed !== "true");
    if (video && time !== null) seek(video, time);
  });
  return button;
}
