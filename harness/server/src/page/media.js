// The files to ask about: taken by dropping, choosing or pasting, uploaded at once, and previewed.

/** @import { Upload } from "./types" */
import { upload } from "./api.js";
import { append, clock, faint, find, html, reason, warning } from "./dom.js";

/** @typedef {{ file: File, row: HTMLElement, uploaded: Promise<Upload>, leaving: AbortController }} Entry */

const list = find("ul", "media");
const picker = find("input", "files");

/** @type {Set<Entry>} */
const entries = new Set();

/** @type {WeakMap<Upload, HTMLElement>} */
const rows = new WeakMap();

/** Waits for the uploads, and tries again those that failed, as for want of the key. */
export async function uploads() {
  const retry = async (/** @type {Entry} */ entry) => (entries.has(entry) ? [await (entry.uploaded = send(entry))] : []);
  return (await Promise.all(Array.from(entries, (entry) => entry.uploaded.catch(() => retry(entry))))).flat();
}

/** Sends every file again, for a server that has restarted or made room for others. */
export function resend() {
  for (const entry of entries) entry.uploaded = send(entry);
}

/** Moves a video's player, if it still has one. @param {Upload} video @param {number} time */
export function seek(video, time) {
  const player = rows.get(video)?.querySelector("video");
  if (player) player.currentTime = time;
}

/** @param {Iterable<File>} files */
function add(files) {
  for (const file of files) {
    const begun = { file, row: html("li"), leaving: new AbortController() };
    entries.add({ ...begun, uploaded: send(begun) });
    list.append(begun.row);
  }
}

/** @param {Omit<Entry, "uploaded">} entry */
function send({ file, row, leaving }) {
  const remove = html("button", { type: "button", "aria-label": `Remove ${file.name}` }, "Remove");
  remove.addEventListener("click", () => {
    leaving.abort();
    for (const entry of entries) if (entry.row === row) entries.delete(entry);
    row.remove();
    picker.focus();
  });
  const state = faint(" uploading…");
  row.replaceChildren(html("div", { class: "row" }, html("span", {}, file.name, state), remove));

  const uploaded = upload(file, leaving.signal);
  uploaded.then(
    (found) => {
      rows.set(found, row);
      state.textContent = ` ${found.duration === null ? found.kind : clock(found.duration)}`;
      row.prepend(preview(file, found, leaving.signal));
      append(row, found.warnings.map(warning));
      return found;
    },
    (error) => {
      state.remove();
      row.append(html("p", { class: "problem", role: "alert" }, reason(error)));
    },
  );
  return uploaded;
}

/** @param {File} file @param {Upload} found @param {AbortSignal} left */
function preview(file, { kind, preview: still }, left) {
  if (!still?.url) return "";
  const picture = html("img", { src: still.url, alt: file.name });
  if (kind !== "video") return picture;
  const src = URL.createObjectURL(file);
  left.addEventListener("abort", () => URL.revokeObjectURL(src));
  const player = html("video", { src, poster: still.url, controls: "", "aria-label": file.name });
  // The server reads many more formats than a browser plays.
  player.addEventListener("error", () => player.replaceWith(picture));
  return player;
}

picker.addEventListener("change", () => {
  add(Array.from(picker.files ?? []));
  picker.value = "";
});
document.addEventListener("paste", (event) => add(Array.from(event.clipboardData?.files ?? [])));
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  add(Array.from(event.dataTransfer.files));
});
