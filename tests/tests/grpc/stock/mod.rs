//! One set of scenarios, run with each stock client at its default settings against three nodes.
//! The clients are driven by the programs in `tests/stock/grpc`.

mod access;
mod client;
mod driver;
mod failover;
mod features;
mod language;

pub(crate) use self::language::Language;

macro_rules! scenarios {
    ($($module:ident: $language:ident),*) => {$(
        mod $module {
            use anyhow::Result;
            use holdfast_tests::in_own_network;

            use super::{Language, failover, features};

            fn run(name: &str, scenario: impl Future<Output = Result<()>>) -> Result<()> {
                Language::$language.install()?;
                in_own_network(module_path!(), name, scenario)
            }

            #[test]
            fn has_each_feature() -> Result<()> {
                run("has_each_feature", features::all(Language::$language))
            }

            #[test]
            fn outlives_any_node() -> Result<()> {
                run("outlives_any_node", failover::kill_each_node(Language::$language))
            }

            #[test]
            #[ignore = "a measurement, which takes a minute"]
            fn measure_a_frozen_leader() -> Result<()> {
                run("measure_a_frozen_leader", failover::freeze_the_leader(Language::$language))
            }
        }
    )*};
}

scenarios!(java: Java, go: Go, python: Python, node: Node, rust: Rust);
