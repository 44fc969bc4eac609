// Boxes and points. Each knows its image and has no bare coordinates, so units cannot be mixed up.

/** @import * as Api from "vlrig" */
import { attempt } from "vlrig/host/channel";
import { mismatch } from "vlrig/host/check";
import { Handle, Value, idOf, register } from "vlrig/host/values";

/**
 * Not a private getter, which QuickJS cannot add to an object that `Value` has frozen.
 * @param {Place} place
 * @returns {{ kind: string, image: Api.Image, pixels: number[] }}
 */
function fieldsOf(place) {
  return /** @type {any} */ (place);
}

/** What boxes and points share. Their `pixels` alternate x and y. */
class Place extends Value {
  get thousandths() {
    const { image, pixels } = fieldsOf(this);
    return pixels.map((at, i) => Math.round((1000 * at) / side(image, i)));
  }

  /**
   * @param {Api.Image} image
   * @returns {any}
   */
  on(image) {
    const { kind, image: own, pixels } = fieldsOf(this);
    if (!(image instanceof Handle && "resize" in image)) throw mismatch("on: image", "an image", image);
    if (idOf(image) === idOf(own)) return this;
    const mapping = attempt("mapping", [idOf(own), idOf(image)]);
    if (mapping === null) throw new RangeError(`this ${kind} belongs to another picture, so it has no place in this one`);
    // Rounded, or an edge at pixel 50 would come back as 50.00000000000001.
    const moved = pixels.map((at, i) => Math.round((at * mapping.scale[i % 2] + mapping.offset[i % 2]) * 1e6) / 1e6);
    return kind === "box" ? boxAt(image, moved) : pointAt(image, moved);
  }

  toJSON() {
    return { pixels: fieldsOf(this).pixels.map((at) => Math.round(at * 10) / 10), thousandths: this.thousandths };
  }

  toString() {
    return JSON.stringify(this);
  }
}

// Reading these would otherwise give undefined, and then NaN far from the mistake.
for (const name of ["x", "y", "x1", "y1", "x2", "y2", 0, 1, 2, 3, Symbol.iterator]) {
  Object.defineProperty(Place.prototype, name, {
    get() {
      throw new TypeError(`a ${this.kind} has no bare coordinates; read the array ${this.kind}.pixels or ${this.kind}.thousandths`);
    },
  });
}

export class Point extends Place {
  /** @this {Api.Point} @param {Api.Point} other */
  distanceTo(other) {
    const [x, y] = expect("distanceTo: the point", other, Point).on(this.image).pixels;
    return Math.hypot(x - this.pixels[0], y - this.pixels[1]);
  }
}

export class Box extends Place {
  get width() {
    return fieldsOf(this).pixels[2] - fieldsOf(this).pixels[0];
  }

  get height() {
    return fieldsOf(this).pixels[3] - fieldsOf(this).pixels[1];
  }

  get area() {
    return this.width * this.height;
  }

  get centre() {
    const [x1, y1, x2, y2] = fieldsOf(this).pixels;
    return pointAt(fieldsOf(this).image, [(x1 + x2) / 2, (y1 + y2) / 2]);
  }

  /** @param {Api.Box} other */
  iou(other) {
    const [theirs, shared] = areas("iou", this, other);
    return shared && shared / (this.area + theirs - shared);
  }

  /** @param {Api.Box} other */
  overlap(other) {
    const [theirs, shared] = areas("overlap", this, other);
    return shared && shared / Math.min(this.area, theirs);
  }

  /** @param {Api.Point} point */
  contains(point) {
    const [x1, y1, x2, y2] = fieldsOf(this).pixels;
    const [x, y] = expect("contains: the point", point, Point).on(fieldsOf(this).image).pixels;
    return x >= x1 && x <= x2 && y >= y1 && y <= y2;
  }
}

/**
 * The other's area, and how much of it the two share.
 * @param {string} caller
 * @param {Box} box
 * @param {Api.Box} other
 */
function areas(caller, box, other) {
  const { image, pixels: a } = fieldsOf(box);
  const { pixels: b, area } = expect(`${caller}: the other`, other, Box).on(image);
  const length = (/** @type {number} */ i) => Math.max(0, Math.min(a[i + 2], b[i + 2]) - Math.max(a[i], b[i]));
  return [area, length(0) * length(1)];
}

register({ box: Box, point: Point });

/**
 * @param {Api.Image} image
 * @param {number[]} pixels
 * @returns {Api.Box}
 */
export function boxAt(image, pixels) {
  return /** @type {any} */ (new Box({ kind: "box", image, pixels: Object.freeze(pixels) }));
}

/**
 * @param {Api.Image} image
 * @param {number[]} pixels
 * @returns {Api.Point}
 */
export function pointAt(image, pixels) {
  return /** @type {any} */ (new Point({ kind: "point", image, pixels: Object.freeze(pixels) }));
}

/**
 * The pixels that a caller's `{ pixels }` or `{ thousandths }` means.
 * @param {"box" | "point"} kind
 * @param {Api.Image} image
 * @param {unknown} given
 */
export function pixelsOf(kind, image, given) {
  const form = kind === "box" ? "[x1, y1, x2, y2]" : "[x, y]";
  const [[unit, values] = [], ...others] = Object.entries(Object(given));
  if (others.length > 0 || (unit !== "pixels" && unit !== "thousandths")) {
    throw mismatch(`${kind}: the place`, `{ pixels: ${form} } or { thousandths: ${form} }`, given);
  }
  if (!Array.isArray(values) || values.length !== (kind === "box" ? 4 : 2) || ![...values].every(isCoordinate)) {
    throw mismatch(`${kind}: ${unit}`, `the numbers ${form}`, values);
  }
  if (unit === "thousandths" && values.some((at) => at < 0 || at > 1000)) {
    throw new RangeError(`the ${kind} [${values.join(", ")}] is not within 0 to 1000; are these pixels?`);
  }
  if (kind === "box" && !(values[0] < values[2] && values[1] < values[3])) {
    throw new RangeError(`the box [${values.join(", ")}] is empty or inverted; give x1 < x2 and y1 < y2`);
  }
  return values.map((at, i) => (unit === "pixels" ? at : (at * side(image, i)) / 1000));
}

/**
 * @template T
 * @param {string} what
 * @param {T} value
 * @param {Function} type
 */
export function expect(what, value, type) {
  if (!(value instanceof type)) throw mismatch(what, `a ${type.name}`, value);
  return /** @type {T} */ (value);
}

/** @param {unknown} value */
function isCoordinate(value) {
  return typeof value === "number" && Math.abs(value) < 1e9;
}

/**
 * @param {Api.Image} image
 * @param {number} index Even for x, odd for y.
 */
function side(image, index) {
  return index % 2 === 0 ? image.width : image.height;
}
