//! Within each crate, modules depend one way. Cargo sees to that between crates.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::Result;
use holdfast_tests::repository;
use syn::{
    Item, ItemMod, ItemUse, UseTree,
    visit::{self, Visit},
};

const CRATES: &[&str] = &[
    "model", "storage", "host", "raft", "queue", "meta", "client", "broker", "rocketmq", "node",
    "mirror", "cli", "bench", "jepsen",
];

/// For each top-level module, the others that it names.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<Vec<String>> {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![with(&name.ident)],
        UseTree::Rename(name) => vec![with(&name.ident)],
        UseTree::Glob(_) => Vec::new(),
        UseTree::Group(group) => group.items.iter().flat_map(|it| flatten(it, prefix)).collect(),
    }
}

/// What one file names. Tests may name anything.
#[derive(Default)]
struct Mentions {
    paths: Vec<Vec<String>>,
}

impl Visit<'_> for Mentions {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.paths.extend(flatten(&item.tree, &[]));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }
}

/// The source of each file below `folder`, with its module's path.
fn sources(folder: &Path, module: &[String]) -> Result<Vec<(Vec<String>, String)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let inner = match name.as_str() {
            "tests" | "frozen" | "fuzz" => continue,
            "mod" | "lib" | "main" => module.to_vec(),
            _ => [module, &[name]].concat(),
        };
        if path.is_dir() {
            found.extend(sources(&path, &inner)?);
        } else if path.extension().is_some_and(|it| it == "rs") {
            found.push((inner, fs::read_to_string(path)?));
        }
    }
    Ok(found)
}

fn graph(sources: &[(Vec<String>, String)]) -> Result<Graph> {
    let mut homes = BTreeMap::new();
    for (module, text) in sources {
        homes.extend(module.first().map(|top| (top.clone(), top.clone())));
        for item in syn::parse_file(text)?.items.iter().filter(|_| module.is_empty()) {
            let Item::Use(export) = item else { continue };
            for path in flatten(&export.tree, &[]) {
                let home = &path[usize::from(matches!(path[0].as_str(), "self" | "crate"))];
                homes.insert(path[path.len() - 1].clone(), home.clone());
            }
        }
    }
    let mut graph = Graph::new();
    for (module, text) in sources {
        let Some(top) = module.first() else { continue };
        let mut mentions = Mentions::default();
        mentions.visit_file(&syn::parse_file(text)?);
        for path in &mentions.paths {
            let ups = path.iter().take_while(|it| *it == "super").count();
            let from_root = if path[0] == "crate" {
                path.get(1)
            } else {
                path.get(ups).filter(|_| ups == module.len())
            };
            let Some(other) = from_root.and_then(|it| homes.get(it)).filter(|it| *it != top) else {
                continue;
            };
            graph.entry(top.clone()).or_default().insert(other.clone());
        }
    }
    Ok(graph)
}

/// What is left once every module that is on no cycle has been taken out.
fn cycles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.values_mut().for_each(|named| named.retain(|it| before.contains_key(it)));
        graph.retain(|module, named| {
            !named.is_empty() && before.values().any(|it| it.contains(module))
        });
        if graph == before {
            return graph;
        }
    }
}

#[test]
fn no_crate_has_a_cycle_of_modules() -> Result<()> {
    let mut found = BTreeMap::new();
    for name in CRATES {
        let cycles = cycles(graph(&sources(&repository().join(name).join("src"), &[])?)?);
        found.extend((!cycles.is_empty()).then_some((name, cycles)));
    }
    assert!(found.is_empty(), "{found:?}");
    Ok(())
}

#[test]
fn each_way_to_make_a_cycle_is_seen() -> Result<()> {
    for (a, b, want) in [
        ("use crate::b::B;", "", 0),
        ("use crate::b::B;", "use super::a::A;", 2),
        ("fn f() { crate::b::g() }", "use crate::A;", 2),
        ("use crate::b::B;", "mod tests { use crate::A; }", 0),
    ] {
        let files = [(vec![], "pub use a::A;"), (vec!["a".into()], a), (vec!["b".into()], b)];
        let graph = graph(&files.map(|(module, text)| (module, text.to_owned())))?;
        assert_eq!(cycles(graph).len(), want, "{a} | {b}");
    }
    Ok(())
}
