// The forms, and the answer as it arrives.

/** @import { Chunk, Extras } from "./types" */
import { ask, health, models, Refusal, useKey } from "./api.js";
import { append, counted, find, fold, html, reason, warning } from "./dom.js";
import { resend, uploads } from "./media.js";
import { addToTrace, beginTrace } from "./trace.js";

const HEALTH_EVERY_MS = 5000;

const [form, unlock] = [find("form", "ask"), find("form", "unlock")];
const [harness, question, stop] = [find("select", "harness"), find("textarea", "question"), find("button", "stop")];
const [state, problem] = [find("p", "state"), find("p", "problem")];
const [answer, extras] = [find("div", "answer"), find("div", "extras")];

/** The question under way. @type {AbortController | null} */
let asking = null;

/** Shows how the server is, and asks for its key or lists its harnesses if that is still to do. */
async function refresh() {
  const found = await health().catch(() => null);
  const line = find("p", "health");
  line.dataset.status = found?.status ?? "unreachable";
  line.textContent = [found?.model, found?.problem ?? line.dataset.status].filter(Boolean).join(": ");
  if (!found) return;
  unlock.hidden = found.model !== undefined;
  if (unlock.hidden && harness.length === 0) await listHarnesses();
}

async function listHarnesses() {
  // The next refresh tries again.
  const all = await models().catch(() => []);
  const listed = all.filter(({ id, kind }) => kind === "harness" || ["default", "direct"].includes(id));
  harness.replaceChildren(...listed.map(({ id, description }) => html("option", { value: id, title: description }, id)));
  describeHarness();
}

function describeHarness() {
  find("p", "about").textContent = harness.selectedOptions.item(0)?.title ?? "";
}

async function submit() {
  asking?.abort();
  const mine = new AbortController();
  asking = mine;
  for (const part of [problem, answer, extras]) part.replaceChildren();
  beginTrace([]);
  stop.hidden = false;
  state.classList.add("busy");
  answer.ariaBusy = "true";
  const ending = await answerQuestion(mine.signal).catch((error) => {
    if (mine.signal.aborted) return "Stopped.";
    problem.textContent = reason(error);
    return "No answer.";
  });
  if (asking !== mine) return;
  state.textContent = ending;
  state.classList.remove("busy");
  answer.ariaBusy = "false";
  if (document.activeElement === stop) question.focus();
  stop.hidden = true;
}

/** Gives the line that sums the answer up. @param {AbortSignal} signal */
async function answerQuestion(signal) {
  const asked = { model: harness.value || "default", question: question.value };
  const began = window.performance.now();
  /** @type {string[]} */
  const facts = [];
  const receive = (/** @type {Chunk} */ { choices: [choice], usage, vlrig }) => {
    const isMidway = vlrig?.event === "working" && vlrig.done < vlrig.total;
    const doing = isMidway ? `${vlrig.task}… ${Math.floor((100 * vlrig.done) / vlrig.total)}%` : "Working…";
    // A screen reader would read it out again for each token.
    if (state.textContent !== doing) state.textContent = doing;
    if (vlrig?.event === "working") return;
    if (choice?.delta.content) answer.append(choice.delta.content);
    if (choice?.finish_reason === "length") facts.push("cut short at the token limit");
    if (vlrig?.event) addToTrace(vlrig);
    else if (vlrig) conclude(vlrig);
    if (usage) facts.push(`${counted(usage.prompt_tokens, "token")} in, ${usage.completion_tokens} out`);
  };
  const attempt = async () => {
    state.textContent = "Waiting for the server…";
    const stopped = new Promise((_, reject) => signal.addEventListener("abort", reject));
    const media = await Promise.race([uploads(), /** @type {Promise<never>} */ (stopped)]);
    beginTrace(media);
    await ask({ ...asked, media }, signal, receive);
  };
  await attempt().catch((error) => {
    if (!(error instanceof Refusal && error.code === "upload_not_found")) throw error;
    resend();
    return attempt();
  });
  const seconds = (window.performance.now() - began) / 1000;
  return `Answered in ${seconds.toFixed(1)} s: ${facts.join(", ")}.`;
}

/** @param {Extras} found */
function conclude({ options = [], answer: letter, details, notice, warnings }) {
  const reply = answer.textContent;
  if (letter) answer.textContent = `${letter}. ${options[letter.charCodeAt(0) - "A".charCodeAt(0)]}`;
  if (!answer.textContent) answer.textContent = "(an empty reply)";
  append(
    extras,
    notice && html("p", { class: "note warning" }, notice),
    options.length > 0 && !letter && warning("the reply chooses none of the options"),
    warnings.map(warning),
    letter && fold("Reply", reply),
    details !== undefined && details !== null && fold("Details", JSON.stringify(details, null, 2)),
  );
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  void submit();
});
question.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
harness.addEventListener("change", describeHarness);
stop.addEventListener("click", () => asking?.abort());
unlock.addEventListener("submit", async (event) => {
  event.preventDefault();
  useKey(find("input", "key").value);
  await refresh();
  find("p", "key-problem").textContent = unlock.hidden ? "" : "That is not the server's key.";
  if (!unlock.hidden) return;
  resend();
  find("input", "files").focus();
});

await refresh();
if (!unlock.hidden) find("input", "key").focus();
setInterval(refresh, HEALTH_EVERY_MS);
