// The tools' arguments: their schemas, and a check for models that are not held to them.

/**
 * @typedef {object} Schema
 * @property {"string" | "integer" | "array"} type
 * @property {string} [description]
 * @property {string} [pattern]
 * @property {readonly string[]} [enum]
 * @property {number} [minLength]
 * @property {number} [maxLength] Only stops a small model that would not stop itself.
 * @property {number} [minimum]
 * @property {number} [maximum]
 * @property {Schema} [items]
 * @property {number} [minItems]
 * @property {number} [maxItems]
 */

/**
 * A pattern and not a list of names, which would change the prompt's start with each new picture.
 * @type {Schema}
 */
export const IMAGE = { type: "string", pattern: "^image_[1-9][0-9]{0,2}$", description: "Such as image_1" };

/** @type {Schema} */
export const THOUSANDTHS = { type: "integer", minimum: 0, maximum: 1000 };

/**
 * @param {number} maxLength
 * @param {string} description
 * @returns {Schema}
 */
export function words(maxLength, description) {
  return { type: "string", minLength: 1, maxLength, description };
}

/**
 * Throws a `RangeError` that says what to send instead.
 * @param {{ name: string, required: Record<string, Schema>, optional?: Record<string, Schema> }} tool
 * @param {Record<string, unknown>} given
 */
export function checkArguments({ name, required, optional }, given) {
  const schemas = { ...required, ...optional };
  const usage = `its arguments are ${Object.keys(schemas).join(", ")}`;
  for (const key of Object.keys(required)) {
    if ((given[key] ?? null) === null) throw new RangeError(`${name} needs "${key}"; ${usage}`);
  }
  for (const [key, value] of Object.entries(given)) {
    if (!Object.hasOwn(schemas, key)) throw new RangeError(`${name} has no argument ${JSON.stringify(key)}; ${usage}`);
    if (value !== null && !follows(schemas[key], value)) {
      throw new RangeError(`"${key}" must be ${wanted(schemas[key])}, not ${JSON.stringify(value).slice(0, 100)}`);
    }
  }
}

/**
 * @param {Schema} schema
 * @param {unknown} value
 * @returns {boolean}
 */
function follows(schema, value) {
  const { type, items = schema, minItems = 0, maxItems = Infinity, minimum = -Infinity, maximum = Infinity } = schema;
  if (type === "array") return Array.isArray(value) && value.length >= minItems && value.length <= maxItems && value.every((item) => follows(items, item));
  if (type === "integer") return typeof value === "number" && value >= minimum && value <= maximum;
  return typeof value === "string" && value.trim() !== "" && (schema.enum?.includes(value) ?? true);
}

/**
 * @param {Schema} schema
 * @returns {string}
 */
function wanted(schema) {
  const { type, items = schema, minItems, maxItems, minimum, maximum } = schema;
  if (type === "array") return `a list of ${minItems === maxItems ? minItems : `${minItems} to ${maxItems}`} values, each ${wanted(items)}`;
  if (type === "integer") return `an integer from ${minimum} to ${maximum}`;
  return schema.enum ? `one of ${schema.enum.join(", ")}` : "a text";
}
