// The perception functions of the module "vlrig". Their documentation is vlrig.d.ts.

/** @import * as Api from "vlrig" */
import { ask, attempt, call } from "vlrig/host/channel";
import { array, checkOptions, integer, listed, mismatch, texts } from "vlrig/host/check";
import { region } from "vlrig/host/geometry";
import { imageId } from "vlrig/host/handles";
import { Box, Point, boxAt, expect, pointAt } from "vlrig/host/places";
import { adopt, idOf } from "vlrig/host/values";

/** @type {typeof Api.perceptionTools} */
export function perceptionTools() {
  return ask("perception_tools");
}

/**
 * @param {Api.Image} image
 * @param {string | readonly string[]} query
 * @param {Api.GroundOptions} options
 */
export async function ground(image, query, options = {}) {
  checkOptions("ground", options, ["threshold", "overlap", "presence", "tiles", "masks"], "{ threshold: 0.3 }");
  const { threshold, overlap, presence = true, tiles = "auto", masks = true } = options;
  for (const [name, value] of Object.entries({ threshold, overlap })) {
    if (value !== undefined && !(typeof value === "number" && value >= 0 && value <= 1)) {
      throw mismatch(`ground: ${name}`, "a number from 0 to 1", value);
    }
  }
  const queries = texts("ground: query", listed(query));
  const settled = {
    threshold,
    overlap,
    presence: Boolean(presence),
    tiles: tiles === "auto" ? tiles : { grid: integer("ground: tiles", tiles, 1) },
    masks: Boolean(masks),
  };
  const request = { image: imageId("ground: image", image, "an image"), queries, options: settled };
  /** @type {any[]} */
  const results = await call("ground", request);
  const found = results.map((result, i) => {
    const objects = result.objects.map((/** @type {any} */ object) => ({ label: queries[i], ...objectOn(image, object) }));
    return Object.assign(result, { objects });
  });
  return Array.isArray(query) ? found : found[0];
}

/** @param {Api.Cue | readonly Api.Cue[]} cue */
export async function segment(cue) {
  const cues = listed(cue).map((/** @type {any} */ one) => {
    if (one instanceof Box) return { box: one, on: [], off: [] };
    if (one instanceof Point) return { on: [one], off: [] };
    checkOptions("segment", one, ["box", "on", "off"], "{ on: [image.point({ pixels: [40, 60] })] }");
    return { box: one.box, on: array("segment: on", one.on ?? []), off: array("segment: off", one.off ?? []) };
  });
  const first = cues[0]?.box ?? cues[0]?.on[0];
  if (!(first instanceof Box || first instanceof Point)) throw mismatch("segment: the cue", "a box or a point", first);
  const image = Reflect.get(first, "image");
  const pixels = (/** @type {any} */ place, /** @type {Function} */ type) => expect("segment: a cue", place, type).on(image).pixels;
  const encoded = cues.map(({ box, on, off }) => ({
    bounds: box && pixels(box, Box),
    on: on.map((point) => pixels(point, Point)),
    off: off.map((point) => pixels(point, Point)),
  }));
  const { objects } = await call("segment", { image: idOf(image), cues: encoded });
  const outlined = objects.map((/** @type {any} */ object) => objectOn(image, object));
  return Array.isArray(cue) ? outlined : outlined[0];
}

/** @type {typeof Api.overlay} */
export async function overlay(image, objects) {
  const id = imageId("overlay: image", image, "an image");
  const marks = array("overlay: objects", objects).map(region).map(({ box, mask }) => [box.on(image).pixels, mask && idOf(mask)]);
  return adopt(await call("overlay", { image: id, marks }));
}

/** @type {typeof Api.zoom} */
export function zoom(place, options = {}) {
  checkOptions("zoom", options, ["padding"], "{ padding: 50 }");
  const padding = integer("zoom: padding", options.padding ?? 0, 0, 1000);
  const { image, pixels } = region(place).box;
  const margins = [-image.width, -image.height, image.width, image.height].map((side) => (side * padding) / 1000);
  return adopt(attempt("crop", { image: idOf(image), bounds: pixels.map((at, i) => at + margins[i]) }));
}

/** @type {typeof Api.ocr} */
export async function ocr(image, options = {}) {
  checkOptions("ocr", options, ["maxTokens"], "{ maxTokens: 256 }");
  const max_tokens = integer("ocr: maxTokens", options.maxTokens ?? 2048, 1);
  return call("ocr", { image: imageId("ocr: image", image, "an image"), max_tokens });
}

/** @type {typeof Api.depth} */
export async function depth(image) {
  return adopt({ ...(await call("depth", imageId("depth: image", image, "an image"))), image });
}

/** @type {typeof Api.depthMap} */
export function depthMap(image, rows, options = {}) {
  checkOptions("depthMap", options, ["unit", "intrinsics"], '{ unit: "metres" }');
  const { unit = "metres", intrinsics } = options;
  const grid = array("depthMap: rows", rows).map((row) => array("depthMap: a row", row));
  const [values, width] = [grid.flat(), grid[0]?.length ?? 0];
  if (grid.some((row) => row.length !== width) || !values.every(isSingle)) throw mismatch("depthMap: rows", "equally long arrays of finite numbers", rows);
  if (!["metres", "relative", "inverse"].includes(unit)) throw mismatch("depthMap: unit", '"metres", "relative" or "inverse"', unit);
  const lens = intrinsics && { fx: intrinsics.fx, fy: intrinsics.fy, cx: intrinsics.cx, cy: intrinsics.cy };
  if (lens && !Object.values(lens).every(isSingle)) throw mismatch("depthMap: intrinsics", "the numbers { fx, fy, cx, cy }", intrinsics);
  const known = { image: imageId("depthMap: image", image, "an image"), values, size: [width, grid.length], unit, intrinsics: lens };
  return adopt({ ...attempt("depth_map", known), image });
}

/** @type {typeof Api.camera} */
export async function camera(images) {
  const ids = array("camera: images", images).map((image, i) => imageId(`camera: images[${i}]`, image, "an image"));
  const path = await call("camera", ids);
  const ruler = adopt({ ...path.views[0].depth, image: images[0] });
  const views = images.map((image, i) => {
    const view = path.views[i];
    return Object.freeze({ ...view, image, depth: adopt({ ...view.depth, image, ruler }) });
  });
  return adopt({ ...path, views: Object.freeze(views) });
}

/**
 * @param {Api.Image} image
 * @param {{ box: number[], score: number, mask: any }} object As the host describes it.
 */
function objectOn(image, { box, score, mask }) {
  const placed = mask && { ...mask, image, box: mask.box && boxAt(image, mask.box), centre: mask.centre && pointAt(image, mask.centre) };
  return { box: boxAt(image, box), score, mask: placed && adopt(placed) };
}

/** @param {unknown} value */
function isSingle(value) {
  return typeof value === "number" && Number.isFinite(Math.fround(value));
}
