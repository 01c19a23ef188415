//! Seeded property tests of the pure modules. `PROPTEST_RNG_SEED` tries another seed.

mod breaker;
mod budget;
mod wire;

use proptest::test_runner::{Config, RngSeed};

fn config(cases: u32) -> Config {
    let mut config = Config { cases, failure_persistence: None, ..Config::default() };
    if matches!(config.rng_seed, RngSeed::Random) {
        config.rng_seed = RngSeed::Fixed(0xf05e);
    }
    config
}
