// What one question has gathered, by name: pictures, results and addresses.

/** @import { Box, Image, Mask } from "vlrig" */

/**
 * @typedef {object} Stored
 * @property {string} id
 * @property {Image} image
 * @property {string} origin How it came to be, for the inventory.
 * @property {Stored} [drawnOn] The picture that this one only marks up.
 *
 * @typedef {object} Result
 * @property {string} name A JavaScript identifier.
 * @property {"objects" | "depth" | "trajectory" | "text"} kind
 * @property {any} value
 * @property {string} about
 *
 * @typedef {{ number: number, label: string, score: number, box: Box, mask: Mask | null }} Found
 */

const LISTED_ADDRESSES = 20;

export class Memory {
  /** @type {Stored[]} */
  pictures = [];
  /** @type {Result[]} */
  results = [];
  /** @type {string[]} */
  addresses = [];

  /** @param {readonly Image[]} images The question's own. */
  constructor(images) {
    this.inputs = images.map((image) => this.addPicture(image, image.kind === "frame" ? `the video at ${image.time.toFixed(1)} s` : "given"));
  }

  /**
   * @param {Image} image
   * @param {string} origin
   * @param {Stored} [drawnOn]
   * @returns {Stored}
   */
  addPicture(image, origin, drawnOn) {
    const stored = { id: `image_${this.pictures.length + 1}`, image, origin, drawnOn };
    this.pictures.push(stored);
    return stored;
  }

  /**
   * A search result's picture, which keeps its name if it is found again. A page may show several,
   * so its origin alone does not tell.
   * @param {Image} image
   * @param {string} origin
   * @param {readonly Stored[]} others The pictures of the same search, which it cannot be.
   */
  addFound(image, origin, others) {
    const alike = this.pictures.filter((known) => known.origin === origin && known.image.width === image.width && known.image.height === image.height);
    return alike.find((known) => !others.includes(known)) ?? this.addPicture(image, origin);
  }

  /**
   * With only one picture there is no doubt which is meant, whatever the model calls it.
   * @param {string} id
   */
  picture(id) {
    const wanted = id.trim().toLowerCase().replace(/^image[ _-]?0*/, "image_");
    const found = this.pictures.length === 1 ? this.pictures[0] : this.pictures.find((stored) => stored.id === wanted);
    if (found) return found;
    throw new RangeError(`there is no picture ${JSON.stringify(id)}; use a name from the inventory`);
  }

  /**
   * The same without a tool's drawing, which would mislead another tool.
   * @param {string} id
   */
  clean(id) {
    const stored = this.picture(id);
    return stored.drawnOn ?? stored;
  }

  /**
   * @param {string} stem
   * @param {Result["kind"]} kind
   * @param {unknown} value
   * @param {string} about
   */
  addResult(stem, kind, value, about) {
    let name = stem;
    for (let repeat = 2; this.#has(name); repeat++) name = `${stem}_${repeat}`;
    this.results.push({ name, kind, value, about });
    return name;
  }

  /**
   * @param {string} name
   * @returns {Found[] | undefined}
   */
  objects(name) {
    return this.ofKind("objects").find((result) => result.name === name)?.value;
  }

  /** @param {Result["kind"]} kind */
  ofKind(kind) {
    return this.results.filter((result) => result.kind === kind);
  }

  /**
   * A short name for an address, with its site.
   * @param {string} url
   */
  addAddress(url) {
    if (!this.addresses.includes(url)) this.addresses.push(url);
    return `url_${this.addresses.indexOf(url) + 1} (${/^\w+:\/*([^/?#]*)/.exec(url)?.[1] ?? ""})`;
  }

  /** @param {string} given A name from `addAddress`, or an address. */
  address(given) {
    const number = /^\s*url[ _-]?(\d+)\b/i.exec(given)?.[1];
    const url = number === undefined ? given.trim() : this.addresses[Number(number) - 1];
    if (url) return url;
    throw new RangeError(`there is no address ${JSON.stringify(given)}; use a name from the inventory`);
  }

  /**
   * A box in the question's own picture, if it was found in that or in a crop of it.
   * @param {Box} box
   * @returns {{ id: string | null, box: Box }}
   */
  original(box) {
    const own = this.inputs.find(({ image }) => image === box.image);
    for (const { id, image } of own ? [own] : this.inputs) {
      const moved = unlessElsewhere(() => box.on(image));
      if (moved) return { id, box: moved };
    }
    return { id: null, box };
  }

  inventory() {
    const pictures = this.pictures.map(({ id, image, origin }) => `${id}: ${origin}, ${image.width} x ${image.height} pixels`);
    const results = this.results.map(({ name, about }) => `${name}: ${about}`);
    const addresses = this.addresses.slice(-LISTED_ADDRESSES).map((url) => this.addAddress(url));
    const lines = [...pictures, ...results, addresses.join(", ")].filter(Boolean);
    return lines.length > 0 ? `Inventory:\n${lines.join("\n")}` : "Inventory: empty";
  }

  /** The inventory, for the trace. */
  listing() {
    return [
      ...this.pictures.map(({ id, origin }) => ({ name: id, kind: "image", about: origin })),
      ...this.results.map(({ name, kind, about }) => ({ name, kind, about })),
      ...this.addresses.map((url, i) => ({ name: `url_${i + 1}`, kind: "url", about: url })),
    ];
  }

  /** All that was found in the question's pictures, from which a scorer can take confidences. */
  detections() {
    /** @type {Found[]} */
    const objects = this.ofKind("objects").flatMap((result) => result.value);
    return objects.flatMap(({ label, score, box: found }) => {
      const { id, box } = this.original(found);
      return id === null ? [] : [{ image: id, label, score, box: box.thousandths }];
    });
  }

  /** @param {string} name */
  #has(name) {
    return this.results.some((result) => result.name === name);
  }
}

/**
 * A measurement, or null if its place lies outside the picture that it is about.
 * @template T
 * @param {() => T} measure
 */
export function unlessElsewhere(measure) {
  try {
    return measure();
  } catch (error) {
    if (error instanceof RangeError) return null;
    throw error;
  }
}
