//! Upgrades from release 0.1, with that release's own binary and programs.
//!
//! `make upgrade` builds it and runs these, which are ignored elsewhere.

mod api;
mod classic;
mod first_start;
mod holdings;
mod loaded;
mod mixed;
mod programs;
mod release;
mod rocketmq_5;
mod routes;
mod traffic;
mod view;

/// Declares a test that runs in a network of its own, where the default ports are free.
macro_rules! upgrade_test {
    ($name:ident, $test:expr) => {
        #[test]
        #[ignore = "it needs release 0.1: run `make upgrade`"]
        fn $name() -> anyhow::Result<()> {
            holdfast_tests::in_own_network(module_path!(), stringify!($name), $test)
        }
    };
}
use upgrade_test;
