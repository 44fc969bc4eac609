// Arithmetic on plain lists of numbers.

/**
 * The nearest integer, with halves going to the even one as in Python. `Math.round` sends them up.
 * @param {number} value
 */
export function round(value) {
  const up = Math.round(value);
  return up - value === 0.5 && up % 2 !== 0 ? up - 1 : up;
}

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** @param {readonly number[]} values */
export function mean(values) {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

/**
 * Stretches the values to span 0 to 1. Equal values become zeros.
 * @param {readonly number[]} values
 */
export function minMax(values) {
  const low = values.reduce((a, b) => Math.min(a, b), Infinity);
  const high = values.reduce((a, b) => Math.max(a, b), -Infinity);
  return values.map((value) => (high > low ? (value - low) / (high - low) : 0));
}

/**
 * The positions of the scores, best first. Ties go to the earlier.
 * @param {readonly number[]} scores
 */
export function rank(scores) {
  return [...scores.keys()].toSorted((a, b) => scores[b] - scores[a] || a - b);
}
