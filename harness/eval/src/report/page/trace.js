// The calls, logs and details of an answer or an ingest.

/** @import { Call, Child, Trace } from "./types" */
import { block, mediaOf, runs } from "./data.js";
import { faint, fold, html, note, table, verbatim } from "./dom.js";
import { costLine, decimal, dotted, percent, plural } from "./format.js";
import { toolRequests, trajectory } from "./steps.js";

/** @param {Call} call @param {number} index */
function callView(call, index) {
  const usage = dotted(
    call.frame_times.length > 0 && plural(call.frame_times.length, "frame"),
    call.quotes !== undefined && call.quotes.length > 0 && plural(call.quotes.length, "quote"),
    `${decimal(call.prompt_tokens)} tokens in, ${decimal(call.output_tokens)} out`,
    call.finish_reason === "length" && "cut off",
    call.cached ? "cached" : `${decimal(call.seconds, 2)} s`,
  );
  const scores = call.scores.map(([choice, score]) => [choice, score === null ? "−∞" : decimal(score, 3), percent(Math.exp(score ?? -Infinity))]);
  return fold([`Call ${index + 1}`, faint(usage), html("span", { class: "preview" }, call.reply.slice(0, 200))], () => [
    html("h4", {}, "Prompt"),
    verbatim(call.prompt),
    scores.length > 0 ? table(["Choice", "Log-probability", "Probability"], scores) : [html("h4", {}, "Reply"), verbatim(call.reply)],
    note(
      dotted(
        plural(call.visual_tokens, "visual token"),
        `${decimal(call.reused_tokens)} reused from the prefix cache`,
        `finish: ${call.finish_reason}`,
        `${decimal(call.seconds, 2)} s`,
      ),
    ),
  ]);
}

/** @param {Trace} trace @returns {Child} */
export function traceView(trace) {
  const { calls, logs, details } = trace;
  return [
    calls.map(callView),
    toolRequests(trace),
    logs && fold(["Logs", faint(plural(logs.length, "line"))], () => verbatim(logs.join("\n"))),
    details !== null && fold("Details", () => verbatim(JSON.stringify(details, null, 2))),
  ];
}

/** What the run did, and found amiss, when it opened the item's media. @param {number} run @param {Trace} trace */
export function ingestViews(run, trace) {
  return mediaOf(run, trace).map((medium) => [
    medium.warnings?.map((warning) => html("p", { class: "note warning" }, warning)),
    medium.cost &&
      fold([`Ingest of ${medium.name}`, faint(costLine(medium.cost))], () => {
        /** @type {Trace} */
        const ingest = block(`ingest-${run}-${runs[run].media.indexOf(medium)}`);
        return [note("Done once, for all questions about this file."), ingest.error !== null && verbatim(ingest.error, "error"), trajectory(ingest), traceView(ingest)];
      }),
  ]);
}
