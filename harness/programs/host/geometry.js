// Masks, depth maps, camera paths and positions in space.

/** @import * as Api from "vlrig" */
import { attempt, call } from "vlrig/host/channel";
import { mismatch } from "vlrig/host/check";
import { Box, Point, expect } from "vlrig/host/places";
import { Handle, Value, adopt, idOf, register } from "vlrig/host/values";

/** @typedef {{ ruler: Api.DepthMap | null }} Ruled The map whose arbitrary unit applies; null for metres. */

export class Mask extends Handle {
  /** @param {Api.Mask} other */
  iou(other) {
    const [ours, theirs, shared] = attempt("mask_areas", [idOf(this), idOf(expect("iou: the other", other, Mask))]);
    return shared && shared / (ours + theirs - shared);
  }

  /** @param {Api.Mask} other */
  overlap(other) {
    const [ours, theirs, shared] = attempt("mask_areas", [idOf(this), idOf(expect("overlap: the other", other, Mask))]);
    return shared && shared / Math.min(ours, theirs);
  }

  /** @this {Api.Mask} @param {Api.Point} point */
  contains(point) {
    const { pixels } = expect("contains: the point", point, Point).on(this.image);
    return attempt("mask_contains", { mask: idOf(this), point: pixels });
  }

  /** @this {Api.Mask} */
  toJSON() {
    return { area: this.area, box: this.box };
  }
}

export class DepthMap extends Handle {
  /** @this {Api.DepthMap} @param {Api.Region | Api.Point} place */
  at(place) {
    if (!(place instanceof Point)) return this.range(/** @type {Api.Region} */ (place)).median;
    return attempt("depth_at", { map: idOf(this), point: place.on(this.image).pixels });
  }

  /** @this {Api.DepthMap} @param {Api.Region} [place] */
  range(place = this.image.box({ thousandths: [0, 0, 1000, 1000] })) {
    const { box, mask } = region(place);
    return attempt("depth_range", { map: idOf(this), bounds: box.on(this.image).pixels, mask: mask && idOf(mask) });
  }

  /** @this {Api.DepthMap} @param {Api.Region | Api.Point} a @param {Api.Region | Api.Point} b */
  isNearer(a, b) {
    return this.unit === "inverse" ? this.at(a) > this.at(b) : this.at(a) < this.at(b);
  }

  /** @this {Api.DepthMap & Partial<Ruled>} @param {Api.Region | Api.Point} place @param {number} [z] */
  unproject(place, z = this.at(place)) {
    if (this.unit === "inverse" || this.intrinsics === null) {
      const lack = this.unit === "inverse" ? "only says what is nearer" : "has no camera intrinsics";
      throw new RangeError(`this depth map ${lack}, so it gives no positions; compare places with isNearer(a, b)`);
    }
    if (!Number.isFinite(z)) throw mismatch("unproject: the depth", "a finite number", z);
    const [u, v] = middle(place).on(this.image).pixels;
    const { fx, fy, cx, cy } = this.intrinsics;
    return position([((u - cx) * z) / fx, ((v - cy) * z) / fy, z], this.image, rulerOf(this));
  }

  /** @param {{ grey?: boolean }} [options] */
  async picture({ grey = false } = {}) {
    return adopt(await call("depth_picture", { map: idOf(this), grey: Boolean(grey) }));
  }

  /** @this {Api.DepthMap} */
  toJSON() {
    return { unit: this.unit, ...this.range(), intrinsics: this.intrinsics };
  }
}

class Trajectory extends Handle {
  /** @this {Api.Trajectory} @param {Api.Image} image */
  camera(image) {
    return position([0, 0, 0], viewOf(this, image).image, rulerOf(this.views[0].depth));
  }

  /** @this {Api.Trajectory} @param {Api.Position & Ruled} place @param {Api.Image} image */
  move(place, image) {
    sameUnit(expect("move: the position", place, Position).ruler, rulerOf(this.views[0].depth));
    const [from, to] = [viewOf(this, place.camera).pose, viewOf(this, image).pose];
    const shifted = [place.x, place.y, place.z].map((at, i) => at - from.translation[i]);
    const world = [0, 1, 2].map((i) => dot(from.rotation.map((row) => row[i]), shifted));
    return position(to.rotation.map((row, i) => dot(row, world) + to.translation[i]), image, place.ruler);
  }

  async plot() {
    return adopt(await call("plot", idOf(this)));
  }

  /** @this {Api.Trajectory} */
  toJSON() {
    return { unit: this.unit, motions: this.views.map((view) => view.motion) };
  }
}

class Position extends Value {
  get distance() {
    const { x, y, z } = /** @type {any} */ (this);
    return Math.hypot(x, y, z);
  }

  /** @this {Api.Position & Ruled} @param {Api.Position & Ruled} other */
  minus(other) {
    sameUnit(this.ruler, expect("the other", other, Position).ruler);
    if (idOf(this.camera) !== idOf(other.camera)) {
      throw new RangeError("these positions are in the frames of different cameras; bring one over with trajectory.move(position, image)");
    }
    return { right: this.x - other.x, down: this.y - other.y, forward: this.z - other.z };
  }

  /** @this {Api.Position} @param {Api.Position} other */
  distanceTo(other) {
    return Math.hypot(...Object.values(this.minus(other)));
  }

  /** @this {Api.Position} */
  toJSON() {
    return { x: this.x, y: this.y, z: this.z, unit: this.unit };
  }

  toString() {
    return JSON.stringify(this);
  }
}

register({ mask: Mask, depth: DepthMap, trajectory: Trajectory, position: Position });

/**
 * A box, a mask or a found object, as a box and perhaps a mask within it.
 * @param {any} place
 * @returns {{ box: Api.Box, mask: Api.Mask | null }}
 */
export function region(place) {
  if (place instanceof Box) return { box: /** @type {any} */ (place), mask: null };
  const mask = [place, place?.mask].find((candidate) => candidate instanceof Mask && Reflect.get(candidate, "area") > 0);
  if (place?.box instanceof Box) return { box: place.box, mask: mask ?? null };
  if (place instanceof Mask) throw new RangeError("the mask is empty");
  throw mismatch("a place", "a box, a mask or a found object", place);
}

/**
 * @param {any} place
 * @returns {Api.Point}
 */
function middle(place) {
  if (place instanceof Point) return /** @type {any} */ (place);
  const { box, mask } = region(place);
  return mask?.centre ?? box.centre;
}

/**
 * @param {number[]} coordinates
 * @param {Api.Image} camera
 * @param {Api.DepthMap | null} ruler
 * @returns {any}
 */
function position([x, y, z], camera, ruler) {
  return new Position({ kind: "position", x, y, z, unit: ruler ? "relative" : "metres", camera, ruler });
}

/** @param {Api.DepthMap & Partial<Ruled>} map */
function rulerOf(map) {
  return map.unit === "metres" ? null : (map.ruler ?? map);
}

/**
 * @param {Api.DepthMap | null} a
 * @param {Api.DepthMap | null} b
 */
function sameUnit(a, b) {
  if ((a && idOf(a)) !== (b && idOf(b))) {
    throw new RangeError("these are in different units: a relative depth has a scale of its own; use the depth maps of one trajectory's views");
  }
}

/**
 * @param {Api.Trajectory} trajectory
 * @param {Api.Image} image
 */
function viewOf({ views }, image) {
  const view = views.find((candidate) => idOf(candidate.image) === idOf(image));
  if (view === undefined) throw new RangeError("that image is not one of this trajectory's views");
  return view;
}

/**
 * @param {readonly number[]} a
 * @param {readonly number[]} b
 */
function dot(a, b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}
