// The tools that look things up: text_search, image_search and visit.

/** @import { Hit, Image, Page, Part } from "vlrig" */
/** @import { Memory, Stored } from "./memory.js" */
/** @import { AgentTool, Observation } from "./toolbox.js" */
import { imageSearch, limits, RequestError, summarise, textSearch, visit, webServices } from "vlrig";
import { bm25 } from "vlrig/lexical";
import { jsonIn, objectSchema, textSchema } from "vlrig/replies";
import { fill } from "vlrig/template";
import extract from "./extract.txt";
import { IMAGE, words } from "./schemas.js";
import summary from "./summary.txt";

const KEPT_HITS = 3;
const PASSAGE = /[^]{1,600}(?:\n|$)|[^]{1,600}\s|[^]{1,600}/g;
/** The characters of a page that the agent is shown if the model extracts nothing from it. */
const EXCERPT = 3000;

/** @returns {AgentTool[]} */
export function webTools() {
  const services = webServices();
  return [
    {
      name: "text_search",
      description: "Searches by words. Gives the best results and a summary of all.",
      advice: "for names, dates and other facts that the pictures do not show.",
      required: { query: words(200, "A few specific words") },
      optional: { type: { type: "string", enum: services.searchTypes, description: "By default, search" } },
      lack: () => services.textSearch.reason,
      async run(given, memory) {
        const { hits } = await textSearch(given.query, { type: given.type ?? "search" });
        return digest(hits, `the words ${JSON.stringify(given.query)}`, [], memory);
      },
    },
    {
      name: "image_search",
      description: "Finds pages with pictures like this one. Gives the best matches and a summary of all.",
      advice: "to learn who or what a picture shows. Zoom first if it shows several things.",
      required: { image: IMAGE },
      lack: () => services.imageSearch.reason,
      async run(given, memory) {
        const { image } = memory.clean(given.image);
        return digest((await imageSearch(image)).hits, "the first picture", [image], memory);
      },
    },
    {
      name: "visit",
      description: "Reads pages, and gives what each says about a goal.",
      advice: "when a search result looks right but lacks the detail that you need.",
      required: {
        urls: { type: "array", items: words(500, "A name such as url_1, or a full address"), minItems: 1, maxItems: 5 },
        goal: words(300, "What to find out"),
      },
      lack: () => services.visit.reason,
      async run(given, memory) {
        const urls = [...new Set(/** @type {string[]} */ (given.urls).map((url) => memory.address(url)))];
        const reports = await Promise.all(urls.map((url) => report(url, given.goal, memory)));
        return { text: reports.map(({ text }) => text).join("\n\n"), failed: reports.every(({ failed }) => failed) };
      },
    },
  ];
}

/**
 * The hits that the summariser picks, unchanged, and its summary of all.
 * @param {Hit[]} hits
 * @param {string} sought
 * @param {Image[]} examples What was searched for, if it was a picture.
 * @param {Memory} memory
 * @returns {Promise<Observation>}
 */
async function digest(hits, sought, examples, memory) {
  if (hits.length === 0) return { text: "Nothing was found. Try other words, or another picture." };
  const shown = new Set(hits.filter((hit) => hit.image).slice(0, limits.frames - examples.length));
  const listing = hits.flatMap((hit, i) => [`\n\n${i + 1}. ${entry(hit)}\n`, ...(hit.image && shown.has(hit) ? [hit.image] : [])]);
  const ranks = { type: "array", items: { type: "integer", minimum: 1, maximum: hits.length }, maxItems: KEPT_HITS };
  const schema = objectSchema({ best: ranks, summary: textSchema(1500) });
  const fields = await fieldsOf([...examples, ...listing, `\n${fill(summary, { sought })}`], schema);

  const usable = Array.isArray(fields?.best) && typeof fields.summary === "string" && fields.summary.trim() !== "";
  const best = usable ? [...new Set(/** @type {number[]} */ (fields.best))].flatMap((rank) => hits[rank - 1] ?? []) : hits;
  /** @type {Stored[]} */
  const pictures = [];
  const kept = best.slice(0, KEPT_HITS).map((hit) => {
    const origin = `found with ${JSON.stringify(hit.title.slice(0, 80))}${hit.url && ` at ${memory.addAddress(hit.url)}`}`;
    const picture = hit.image && memory.addFound(hit.image, origin, pictures);
    if (picture) pictures.push(picture);
    const names = [hit.url && `Page: ${memory.addAddress(hit.url)}`, picture && `Picture: ${picture.id}`];
    return [entry(hit), ...names].filter(Boolean).join("\n");
  });
  const closing = usable ? `Summary: ${fields.summary}` : "No summary could be made, so these are the first results.";
  return { text: [...kept, closing].join("\n\n"), pictures };
}

/** @param {Hit} hit */
function entry({ title, source, snippet, facts = {} }) {
  const lines = [source ? `${title} (${source})` : title, snippet, ...Object.entries(facts).map(([name, value]) => `${name}: ${value}`)];
  return lines.filter(Boolean).join("\n");
}

/**
 * @param {string} url
 * @param {string} goal
 * @param {Memory} memory
 * @returns {Promise<Observation>}
 */
async function report(url, goal, memory) {
  try {
    const page = await visit(url);
    const note = page.truncated ? " (only its start was read)" : "";
    return { text: `${memory.addAddress(url)}: ${page.title}${note}\n${await findings(page, goal)}` };
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    return { text: `Error: ${error.message}`, failed: true };
  }
}

/**
 * Reads as much of the page as the summariser's context holds.
 * @param {Page} page
 * @param {string} goal
 * @param {number} [length]
 * @returns {Promise<string>}
 */
async function findings(page, goal, length = page.text.length) {
  if (page.text.trim() === "") return "The page has no text.";
  const schema = objectSchema({ evidence: textSchema(4000), summary: textSchema(1000) });
  const fields = await fieldsOf(fill(extract, { page: passages(page.text, goal, length), goal }), schema);
  if (fields === null && length > EXCERPT) return findings(page, goal, length / 2);
  if (typeof fields?.evidence !== "string" || fields.evidence.trim() === "") {
    return `No evidence could be extracted. These passages are the closest to the goal:\n${passages(page.text, goal, EXCERPT)}`;
  }
  const note = length < page.text.length ? "\n(The page is long, so only the passages closest to the goal were read.)" : "";
  return `Evidence: ${fields.evidence}\nSummary: ${fields.summary ?? ""}${note}`;
}

/**
 * About `length` characters of a text: the passages that share most with the goal, in their order.
 * @param {string} text
 * @param {string} goal
 * @param {number} length
 */
function passages(text, goal, length) {
  if (text.length <= length) return text;
  const all = text.match(PASSAGE) ?? [];
  const scores = bm25(all, goal);
  let room = length;
  const best = [...all.keys()].toSorted((a, b) => scores[b] - scores[a]).filter((i) => (room -= all[i].length) >= 0);
  return best.toSorted((a, b) => a - b).map((i) => all[i].trim()).join("\n");
}

/**
 * The summariser's JSON; null if it refuses the request.
 * @param {Part | Part[]} parts
 * @param {object} schema
 */
async function fieldsOf(parts, schema) {
  try {
    return jsonIn(await summarise(parts, { schema }));
  } catch (error) {
    if (error instanceof RequestError) return null;
    throw error;
  }
}
