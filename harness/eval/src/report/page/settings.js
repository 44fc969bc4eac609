// What each run's results depend on.

/** @import { Run } from "./types" */
import { block, overview, runLabel, runs } from "./data.js";
import { faint, fold, html, note, section, table, verbatim } from "./dom.js";
import { DASH, plural } from "./format.js";

/** @param {(run: Run) => (string | null)[][]} pairsOf names and values */
function sideBySide(pairsOf) {
  const named = runs.map((run) => new Map(pairsOf(run).flatMap(([name, value]) => (value === null ? [] : [[name, value]]))));
  const cell = (/** @type {string | null} */ name, /** @type {string | undefined} */ value) =>
    value === undefined ? faint(DASH) : html(value === named[0].get(name) ? "span" : "mark", {}, value);
  const names = new Set(named.flatMap((values) => Array.from(values.keys())));
  const rows = Array.from(names, (name) => [name, ...named.map((values) => cell(name, values.get(name)))]);
  return rows.length > 0 && table(["", ...runs.map((_, run) => runLabel(run))], rows, "settings");
}

/** @param {Run} run */
const modelRows = (run) =>
  Object.entries({ ...run.models, ...(run.judge && { judge: run.judge }) }).flatMap(([role, { name, revision, address }]) => [
    [role, name],
    [`${role} revision`, revision ?? (name.startsWith("openai:") ? "hosted" : "not used")],
    [`${role} address`, address ?? null],
  ]);

/** @param {Run} run */
const originRows = ({ folder, dataset, canary, shard, vlrig }) => [
  ["run", folder],
  ["dataset", dataset.path],
  ["format", dataset.format],
  ["questions' digest", dataset.digest],
  ["canary", canary],
  ["shard", shard],
  ["vlrig", vlrig],
];

/** @param {number} run */
function sourceFiles(run) {
  /** @type {[string, string][]} */
  const sources = block(`sources-${run}`);
  const files = sources.map(([name, text]) =>
    fold([name, faint(plural(text.trimEnd().split("\n").length, "line"))], () => verbatim(text, "source")),
  );
  return [html("h3", {}, runLabel(run)), files.length > 0 ? files : note("Its replies came from elsewhere.")];
}

export function settingsView() {
  const models = sideBySide(modelRows);
  const element = html(
    "main",
    { class: "sheet" },
    section("Settings", sideBySide((run) => run.settings), runs.length > 1 && note("Marked values differ from the first run's.")),
    models && section("Models", models),
    section("Data", sideBySide(originRows)),
    section("Harness source", runs.map((_, run) => sourceFiles(run))),
    note(`Written by vlrig ${overview.vlrig}.`),
  );
  return { element, update() {} };
}
