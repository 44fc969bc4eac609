// Seeded randomness for property tests.

/** The seeds of a property's cases. `make fuzz` sets the variables, as it does for proptest. */
export function seeds(count) {
  const { PROPTEST_CASES = count, PROPTEST_RNG_SEED = 0 } = process.env;
  return Array.from({ length: Number(PROPTEST_CASES) }, (_, i) => Number(PROPTEST_RNG_SEED) + i);
}

export function dice(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  const next = () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  const below = (count) => Math.floor(next() * count);
  const pick = (list) => list[below(list.length)];
  const some = (most, make) => Array.from({ length: below(most + 1) }, make);
  return { next, below, pick, some };
}
