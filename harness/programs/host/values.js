// The two kinds of typed object that a script gets, and their passage between contexts.

import { describe } from "vlrig/host/check";

/** @type {WeakMap<object, number>} Each handle's place in the host's table. */
const ids = new WeakMap();

/** @type {Record<string, new (fields: any) => object>} By their `kind`. */
const CLASSES = {};

/** Stands for something that the host holds. */
export class Handle {
  /** @param {{ $handle: number }} description */
  constructor({ $handle, ...fields }) {
    ids.set(this, $handle);
    Object.freeze(Object.assign(this, fields));
  }
}

/** Holds all its data itself. */
export class Value {
  /** @param {object} fields */
  constructor(fields) {
    Object.freeze(Object.assign(this, fields));
  }
}

/** @param {typeof CLASSES} classes */
export function register(classes) {
  Object.assign(CLASSES, classes);
}

/**
 * The object for a description that the host sent.
 * @param {{ kind: string, [field: string]: unknown }} description
 * @returns {any}
 */
export function adopt(description) {
  return new CLASSES[description.kind](description);
}

/** @param {object} handle */
export function idOf(handle) {
  return ids.get(handle);
}

/**
 * Values as JSON that keeps their types. What JSON would change in silence, such as a Map or NaN, is refused.
 * @param {unknown} values
 * @param {(found: string) => string} refusal Words the error for such a value.
 */
export function pack(values, refusal) {
  return JSON.stringify(values ?? null, function (key, value) {
    // Before any `toJSON`, which is for people to read.
    const own = this[key];
    if (own instanceof Handle) return { ...own, $handle: ids.get(own) };
    if (own instanceof Value) return { ...own, $typed: true };
    if (isJson(value)) return value;
    throw new TypeError(refusal(`${describe(value)}${key === "" ? "" : ` under "${key}"`}`));
  });
}

/**
 * What `pack` was given, deeply frozen unless `writable`.
 * @param {{ json: string, first_handle: number }} packed
 */
export function unpack({ json, first_handle }, writable = false) {
  return JSON.parse(json, (_key, value) => {
    if (value?.$handle !== undefined) return adopt({ ...value, $handle: first_handle + value.$handle });
    if (value?.$typed !== true) return writable ? value : Object.freeze(value);
    const { $typed: _, ...fields } = value;
    return adopt(fields);
  });
}

/** @param {unknown} value */
function isJson(value) {
  if (typeof value === "number") return Number.isFinite(value);
  if (value === null || ["undefined", "boolean", "string"].includes(typeof value)) return true;
  return [Object.prototype, Array.prototype, null].includes(Object.getPrototypeOf(value));
}
