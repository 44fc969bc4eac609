// The tools that look closely: ground, zoom and ocr.

/** @import { Box } from "vlrig" */
/** @import { Memory } from "./memory.js" */
/** @import { AgentTool } from "./toolbox.js" */
import { ground, ocr, overlay, perceptionTools, zoom } from "vlrig";
import { IMAGE, THOUSANDTHS, words } from "./schemas.js";
import { distanceOf } from "./space.js";

/** Longer lists are of no use to read; code and citations reach all of the objects. */
const MOST_LISTED = 100;

/** @type {AgentTool[]} */
export const sightTools = [
  {
    name: "ground",
    description: "Finds every instance of one kind of thing in a picture. Gives their count, their boxes and a numbered overlay.",
    advice:
      "to count more than three things, or to check whether and where something is. Leave out duplicates, fragments and what the question excludes. If it finds nothing, try another word.",
    required: { image: IMAGE, query: words(80, "A short noun phrase in the singular, such as red car") },
    lack: () => perceptionTools().ground.reason,
    async run(given, memory, { presence, tiling, numbers, citing }) {
      const [seen, query] = [memory.clean(given.image), given.query.trim()];
      const masks = perceptionTools().segment.available;
      const found = await ground(seen.image, query, { presence, tiles: tiling ? "auto" : 1, masks });
      const objects = found.objects.map((object, i) => ({ number: i + 1, ...object }));
      const count = `${found.truncated ? "more than " : ""}${objects.length}`;
      const name = memory.addResult(`found_${slug(query)}`, "objects", objects, `${count} of ${JSON.stringify(query)} in ${seen.id}`);
      const belief = numbers && found.presence !== null ? ` Probability that there is one at all: ${found.presence.toFixed(2)}.` : "";
      const heading = `Found ${count} of ${JSON.stringify(query)} in ${seen.id}.${belief}`;
      if (objects.length === 0) return { text: `${heading} Try a plainer or broader noun, zoom in first, or judge by eye.` };

      const rows = objects.slice(0, MOST_LISTED).map((object) => {
        const row = { number: object.number, bbox_2d: object.box.thousandths };
        if (!numbers) return JSON.stringify(row);
        return JSON.stringify({ ...row, ...inOriginal(object.box, seen.id, memory), score: Number(object.score.toFixed(2)), ...distanceOf(object, memory) });
      });
      const drawn = memory.addPicture(await overlay(seen.image, objects), `${seen.id} with ${name} numbered`, seen);
      const lines = [
        heading,
        ...rows,
        objects.length > rows.length && `… and ${objects.length - rows.length} more.`,
        citing && `If the answer is a list of boxes, write {{${name}}} for all of these, or {{${name}: 1, 3}} for some.`,
      ];
      return { text: lines.filter(Boolean).join("\n"), pictures: [drawn] };
    },
  },
  {
    name: "zoom",
    description: "Cuts out part of a picture at full resolution, as a new picture.",
    advice: "for small details, and to tell close options apart.",
    required: { image: IMAGE, box: { type: "array", items: THOUSANDTHS, minItems: 4, maxItems: 4, description: "[x1, y1, x2, y2] from 0 to 1000" } },
    optional: { padding: { ...THOUSANDTHS, description: "A wider margin on each side" } },
    async run(given, memory, options) {
      const seen = memory.clean(given.image);
      const padding = Math.round(Math.max(given.padding ?? 0, options.padding));
      const crop = zoom(seen.image.box({ thousandths: given.box }), { padding });
      const place = crop.box({ thousandths: [0, 0, 1000, 1000] }).on(seen.image).thousandths;
      const made = memory.addPicture(crop, `the part [${place.join(", ")}] of ${seen.id}`);
      return { text: `${made.id} is ${made.origin}.`, pictures: [made] };
    },
  },
  {
    name: "ocr",
    description: "Reads all the text in a picture.",
    advice: "for text that is small, long or must be exact. Zoom first to read one part.",
    required: { image: IMAGE },
    lack: () => perceptionTools().ocr.reason,
    async run(given, memory) {
      const seen = memory.clean(given.image);
      const { text, truncated } = await ocr(seen.image);
      memory.addResult(`text_of_${seen.id}`, "text", text, `${text.length} characters read in ${seen.id}`);
      if (text.trim() === "") return { text: `No text was read in ${seen.id}. If you see some, zoom in on it first.` };
      return { text: `The text in ${seen.id}:\n${text}${truncated ? "\n(It goes on; zoom in to read the rest.)" : ""}` };
    },
  },
];

/**
 * For a box in a crop, its place in the question's picture.
 * @param {Box} found
 * @param {string} seenId
 * @param {Memory} memory
 */
function inOriginal(found, seenId, memory) {
  const { id, box } = memory.original(found);
  return id === null || id === seenId ? {} : { [`in_${id}`]: box.thousandths };
}

/** @param {string} query */
function slug(query) {
  const joined = query.toLowerCase().replace(/[^a-z0-9]+/g, "_").slice(0, 30);
  return joined.replace(/^_|_$/g, "") || "objects";
}
