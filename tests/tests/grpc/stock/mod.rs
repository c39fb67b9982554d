//! One set of scenarios, run with each stock client at its default settings against three nodes.
//! The clients are driven by the programs in `tests/stock/grpc`.

mod access;
mod failover;
mod features;
mod stage;

use anyhow::Result;
use holdfast_tests::{in_own_network, stock::Language};

macro_rules! scenarios {
    ($($module:ident: $language:ident),*) => {$(
        mod $module {
            use super::*;

            fn run(name: &str, scenario: impl Future<Output = Result<()>>) -> Result<()> {
                Language::$language.install()?;
                in_own_network(module_path!(), name, scenario)
            }

            #[test]
            fn has_each_feature() -> Result<()> {
                run("has_each_feature", features::all(Language::$language, 3))
            }

            #[test]
            fn outlives_any_node() -> Result<()> {
                run("outlives_any_node", failover::kill_each_node(Language::$language))
            }
        }
    )*};
}

scenarios!(java: Java, go: Go, python: Python, node: Node, rust: Rust);

#[test]
fn each_feature_works_through_nodes_without_a_replica() -> Result<()> {
    Language::Java.install()?;
    let name = "each_feature_works_through_nodes_without_a_replica";
    in_own_network(module_path!(), name, features::all(Language::Java, 1))
}
