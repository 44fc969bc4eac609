// A harness's trajectory, with its pictures, and the requests that its tools made.

/** @import { Child, Step, Trace } from "./types" */
/** @import { PerceptionCall } from "../../../../runtime/trace" */
import { thumbnailsOf } from "./data.js";
import { faint, fold, html, note, table, verbatim } from "./dom.js";
import { decimal, plural } from "./format.js";

/** @param {Step} step */
function stepView({ title, input, text, failed, pictures }) {
  const uris = pictures.flatMap((digest) => thumbnailsOf(digest).get(0) ?? []);
  const absent = pictures.length - uris.length;
  return html(
    "li",
    { class: failed && "failed" },
    html("p", {}, html("strong", {}, title), failed && html("span", { class: "verdict bad" }, "failed"), input !== null && html("code", {}, JSON.stringify(input))),
    html(
      "div",
      { class: "observed" },
      text !== "" && verbatim(text),
      uris.map((src, index) => html("img", { src, alt: `Picture ${index + 1} of this step` })),
    ),
    absent > 0 && note(`${plural(absent, "picture")} left out: raise --thumbnails, or restore the run's folder of pictures.`),
  );
}

/** @param {Trace} trace @returns {Child} */
export const trajectory = ({ steps }) => steps && html("ol", { class: "steps" }, steps.map(stepView));

/** @param {PerceptionCall} request */
const requestRow = ({ call, found, cached, seconds }) => [call, found, cached ? "cached" : `${decimal(seconds, 2)} s`];

/** @param {Trace} trace @returns {Child} */
export function toolRequests({ perceived, web }) {
  return [
    perceived && fold(["Perception", faint(plural(perceived.length, "request"))], () => table(["Request", "Found", "Time"], perceived.map(requestRow), "settings")),
    web && fold(["Web", faint(plural(web.length, "request"))], () => verbatim(JSON.stringify(web, null, 2))),
  ];
}
