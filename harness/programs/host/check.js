// Argument checks whose messages say what was wanted and what came.

/**
 * A few words on a value, for a message.
 * @param {any} value
 */
export function describe(value) {
  if (typeof value === "string") return JSON.stringify(value.length > 40 ? `${value.slice(0, 40)}…` : value);
  if (typeof value === "function") return "a function";
  if (value === null || typeof value !== "object") return String(value);
  if (value instanceof Promise) return "a promise (is an await missing?)";
  if (Array.isArray(value)) return "an array";
  const name = value.constructor?.name ?? "Object";
  return name === "Object" ? `an object with keys [${Object.keys(value).slice(0, 8)}]` : `an instance of ${name}`;
}

/**
 * @param {string} what
 * @param {string} wanted
 * @param {unknown} value
 */
export function mismatch(what, wanted, value) {
  return new TypeError(`${what} must be ${wanted}, not ${describe(value)}`);
}

/**
 * @param {string} what
 * @param {unknown} value
 * @param {number} min
 * @param {number} [max]
 */
export function integer(what, value, min, max = 2 ** 32 - 1) {
  if (typeof value !== "number" || !Number.isInteger(value)) throw mismatch(what, "an integer", value);
  if (value < min || value > max) throw new RangeError(`${what} must be from ${min} to ${max}, not ${value}`);
  return value;
}

/**
 * A copy without holes.
 * @param {string} what
 * @param {unknown} value
 * @returns {unknown[]}
 */
export function array(what, value) {
  if (!Array.isArray(value)) throw mismatch(what, "an array", value);
  return [...value];
}

/**
 * @param {string} caller
 * @param {object} options
 * @param {string[]} names
 * @param {string} example
 */
export function checkOptions(caller, options, names, example) {
  if (!isRecord(options)) throw mismatch(`${caller}: options`, `an object such as ${example}`, options);
  const unknown = Object.keys(options).find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new TypeError(`${caller}: there is no option "${unknown}"; there are ${names.join(", ")}`);
  }
}

/**
 * @param {string} what
 * @param {unknown} values
 */
export function texts(what, values) {
  const list = array(what, values);
  const index = list.findIndex((value) => typeof value !== "string");
  if (index >= 0) throw mismatch(`${what}[${index}]`, "a text", list[index]);
  return list;
}

/**
 * @param {unknown} oneOrMany
 * @returns {unknown[]}
 */
export function listed(oneOrMany) {
  return Array.isArray(oneOrMany) ? [...oneOrMany] : [oneOrMany];
}

/** @param {unknown} value */
export function isRecord(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
