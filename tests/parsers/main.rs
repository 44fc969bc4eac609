//! Properties of the parsers of replies and datasets, on generated and on mutated input.
//!
//! The seed is fixed, so that CI repeats. `make fuzz` runs them for longer with fresh seeds.

mod mutation;
mod replies;
mod rows;

use proptest::test_runner::{Config, RngSeed};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override these.
fn seeded() -> Config {
    Config {
        cases: 256,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
