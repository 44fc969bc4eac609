// The tools that measure space: depth and camera.

/** @import { DepthMap } from "vlrig" */
/** @import { Found, Memory } from "./memory.js" */
/** @import { AgentTool } from "./toolbox.js" */
import { camera, depth, perceptionTools } from "vlrig";
import { unlessElsewhere } from "./memory.js";
import { IMAGE } from "./schemas.js";

const MOST_RANKED = 40;

export const UNITS = {
  metres: "in metres",
  relative: "relative: larger is farther, and the numbers are not metres",
  inverse: "relative and inverse: larger is NEARER, and the numbers only give the order",
};

/** @type {AgentTool[]} */
export const spaceTools = [
  {
    name: "depth",
    description: "Estimates how far from the camera each part of a picture is, and each object found in it.",
    advice: "for what is nearer or farther, and for distances and sizes.",
    required: { image: IMAGE },
    optional: { colormap: { type: "string", enum: ["inferno", "grayscale"] } },
    lack: () => perceptionTools().depth.reason,
    async run(given, memory, { numbers }) {
      const seen = memory.clean(given.image);
      const map = await depth(seen.image);
      const name = memory.addResult(`depth_of_${seen.id}`, "depth", map, `the depth of ${seen.id}, ${UNITS[map.unit]}`);
      const picture = memory.addPicture(await map.picture({ grey: given.colormap === "grayscale" }), `${name} as a picture`, seen);
      const heading = `In ${picture.id}, brighter is nearer.`;
      return { text: numbers ? [heading, ...figures(map, seen.id, memory)].join("\n") : heading, pictures: [picture] };
    },
  },
  {
    name: "camera",
    description: "Estimates how the camera moved and turned over ordered views of one scene. Gives the motion and a plot from above.",
    advice: "for the motion between views, and for directions that take several views to see.",
    required: { images: { type: "array", items: IMAGE, minItems: 2, maxItems: 32, description: "The views, in order" } },
    lack: () => perceptionTools().camera.reason,
    async run(given, memory) {
      const views = /** @type {string[]} */ (given.images).map((id) => memory.clean(id));
      if (new Set(views).size < views.length) throw new RangeError("camera needs different views of one scene, each once");
      const path = await camera(views.map(({ image }) => image));
      const ids = views.map(({ id }) => id).join(", ");
      const name = memory.addResult("cameras", "trajectory", path, `the poses and depths of ${ids}, ${UNITS[path.unit]}`);
      const plot = memory.addPicture(await path.plot(), `${name} seen from above`);
      return { text: `The views are numbered from 1 in this order: ${ids}.\n${path.words}`, pictures: [plot] };
    },
  },
];

/**
 * An object's depth in the newest map that covers it, as a field that names its unit.
 * @param {Found} object
 * @param {Memory} memory
 */
export function distanceOf(object, memory) {
  for (const { value: map } of memory.ofKind("depth").toReversed()) {
    const value = depthOf(object, map);
    const field = { metres: "depth_in_metres", relative: "relative_depth", inverse: "nearness" }[/** @type {DepthMap} */ (map).unit];
    if (value !== null) return { [field]: rounded(value) };
  }
  return {};
}

/**
 * @param {DepthMap} map
 * @param {string} id
 * @param {Memory} memory
 */
function figures(map, id, memory) {
  const { min, median, max } = map.range();
  const ninth = (/** @type {number} */ x, /** @type {number} */ y) => map.image.box({ thousandths: [x, y, x + 1, y + 1].map((at) => (at * 1000) / 3) });
  const rows = ["top", "middle", "bottom"].map((row, y) => `${row}: ${[0, 1, 2].map((x) => rounded(map.at(ninth(x, y)))).join(", ")}`);
  const objects = memory.ofKind("objects").flatMap(({ name, value }) =>
    /** @type {Found[]} */ (value).flatMap((object) => {
      const at = depthOf(object, map);
      return at === null ? [] : [{ at, line: `${name} number ${object.number}: ${rounded(at)}` }];
    }),
  );
  const ranked = objects.toSorted((a, b) => (map.unit === "inverse" ? b.at - a.at : a.at - b.at)).map(({ line }) => line);
  if (ranked.length > MOST_RANKED) ranked.splice(MOST_RANKED / 2, ranked.length - MOST_RANKED, "…");
  return [
    `The depth of ${id} is ${UNITS[map.unit]}. It runs from ${rounded(min)} to ${rounded(max)}, with median ${rounded(median)}.`,
    `Medians at the left, centre and right. ${rows.join("; ")}.`,
    ...(ranked.length > 0 ? ["The objects found so far, nearest first:", ...ranked] : []),
  ];
}

/**
 * @param {Found} object
 * @param {DepthMap} map
 */
function depthOf(object, map) {
  return unlessElsewhere(() => map.at(object));
}

/** @param {number} value */
function rounded(value) {
  return Number(value.toPrecision(3));
}
