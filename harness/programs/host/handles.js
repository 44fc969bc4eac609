// Handles to media, embeddings and indexes.

import { ask } from "vlrig/host/channel";
import { array, integer, mismatch } from "vlrig/host/check";
import { boxAt, pixelsOf, pointAt } from "vlrig/host/places";
import { Handle, adopt, idOf, register } from "vlrig/host/values";

export { adopt } from "vlrig/host/values";

class Video extends Handle {
  /** @param {unknown} indices */
  frames(indices) {
    const last = Number(Reflect.get(this, "frameCount")) - 1;
    const checked = array("frames: indices", indices).map((index) => integer("frames: an index", index, 0, last));
    return ask("frames", { video: idOf(this), indices: checked }).map(adopt);
  }

  /** @param {unknown} seconds */
  framesAt(seconds) {
    const times = array("framesAt: seconds", seconds);
    for (const time of times) {
      if (!Number.isFinite(time)) throw mismatch("framesAt: a time", "a finite number", time);
    }
    return ask("frames_at", { video: idOf(this), times }).map(adopt);
  }
}

class Image extends Handle {
  /** @param {unknown} longSide */
  resize(longSide) {
    return adopt(ask("resize", { image: idOf(this), long_side: integer("resize: longSide", longSide, 1) }));
  }

  /** @this {import("vlrig").Image} @param {unknown} place */
  box(place) {
    return boxAt(this, pixelsOf("box", this, place));
  }

  /** @this {import("vlrig").Image} @param {unknown} place */
  point(place) {
    return pointAt(this, pixelsOf("point", this, place));
  }
}

class Sound extends Handle {}
class Embeddings extends Handle {}
class Index extends Handle {}

register({ video: Video, frame: Image, picture: Image, sheet: Image, sound: Sound, embeddings: Embeddings, index: Index });

/**
 * @param {string} what
 * @param {unknown} value
 * @param {string} wanted
 */
export function imageId(what, value, wanted) {
  if (!(value instanceof Image)) throw mismatch(what, wanted, value);
  return idOf(value);
}

/**
 * An image that may go on a sheet.
 * @param {string} what
 * @param {unknown} value
 */
export function thumbnailId(what, value) {
  const id = imageId(what, value, "a frame or a picture");
  if (Reflect.get(Object(value), "kind") === "sheet") {
    throw new TypeError(`${what} must be a frame or a picture, not a sheet`);
  }
  return id;
}

/**
 * An image or a whole video, as a part of a message.
 * @param {string} what
 * @param {unknown} value
 */
export function shown(what, value) {
  if (value instanceof Video) return { video: idOf(value) };
  return { image: imageId(what, value, "a text, an image or a video") };
}

/**
 * @param {string} what
 * @param {unknown} value
 */
export function audibleId(what, value) {
  if (!(value instanceof Video || value instanceof Sound)) throw mismatch(what, "a video or a sound", value);
  return idOf(value);
}

/**
 * @param {string} what
 * @param {unknown} value
 */
export function embeddingsId(what, value) {
  if (!(value instanceof Embeddings)) throw mismatch(what, "a result of embed", value);
  return idOf(value);
}

/**
 * @param {string} what
 * @param {unknown} value
 */
export function mediumId(what, value) {
  const isPicture = value instanceof Image && Reflect.get(value, "kind") === "picture";
  if (!(isPicture || value instanceof Video || value instanceof Sound)) throw mismatch(what, "a video, a sound or a picture", value);
  return idOf(value);
}

/**
 * @param {string} what
 * @param {unknown} value
 */
export function indexId(what, value) {
  if (!(value instanceof Index)) throw mismatch(what, "one of the results of index", value);
  return idOf(value);
}
