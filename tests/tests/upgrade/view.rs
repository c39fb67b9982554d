//! All that a node serves, to compare releases and replicas.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_tests::{Cluster, eventually};
use serde_json::{Value, json};

use crate::{
    api::{Api, items, text},
    release::{Release, data_dir, stop_all},
};

/// In the name of each topic and group that stays as it is until a test redeems its handles.
const KEPT: &str = "kept-";
const DIFFERENCES_SHOWN: usize = 12;

/// Replies, by their paths.
pub(crate) struct View(BTreeMap<String, Value>);

impl View {
    /// The users, and the topics and groups that are kept still, as release 0.1 shows them.
    pub(crate) async fn before(api: &Api) -> Result<Self> {
        let Self(mut replies) = Self::take(api, KEPT, Release::Old).await?;
        for (path, field) in CHANGED {
            leave_out(field, replies.get_mut(path).context(path)?);
        }
        // A group's filters are shown only while they are in use.
        replies.values_mut().for_each(|reply| leave_out("filters", reply));
        Ok(Self(replies))
    }

    /// Every node must serve all of this view. It may add fields.
    pub(crate) async fn is_served_by(&self, cluster: &Cluster) -> Result<()> {
        for node in cluster.nodes() {
            let now = Self::take(&Api::of(node), KEPT, Release::Old).await?;
            ensure!(now.0.keys().eq(self.0.keys()), "node {} has {:?}", node.id(), now.0.keys());
            now.covers(self).map_err(|error| error.context(format!("on node {}", node.id())))?;
        }
        Ok(())
    }

    async fn take(api: &Api, in_name: &str, release: Release) -> Result<Self> {
        let names = async |kind| -> Result<Vec<String>> {
            let listed = api.get(kind).await?;
            let names = items(&listed[kind])?.iter().filter_map(|it| it["name"].as_str());
            Ok(names.filter(|name| name.contains(in_name)).map(String::from).collect())
        };
        let (mut replies, mut paths) = (BTreeMap::new(), vec!["users".to_owned()]);
        for topic in names("topics").await? {
            replies.insert(format!("topics/{topic}/messages"), api.stored(&topic).await?.into());
            paths.push(format!("topics/{topic}"));
            if release == Release::New {
                paths.extend(["delayed", "half"].map(|list| format!("topics/{topic}/{list}")));
            }
        }
        for group in names("groups").await? {
            paths.extend([format!("groups/{group}"), format!("groups/{group}/dead-letters")]);
            if release == Release::New {
                for topic in items(&api.get(&format!("groups/{group}")).await?["topics"])? {
                    paths.push(format!("groups/{group}/leases?topic={}", text(&topic["topic"])?));
                }
            }
        }
        for path in paths {
            let reply = api.get(&path).await?;
            replies.insert(path, reply);
        }
        Ok(Self(replies))
    }

    fn covers(&self, other: &Self) -> Result<()> {
        // An age is read off the node's clock.
        let found = other.0.iter().flat_map(|(path, want)| {
            differences(path, want, self.0.get(path).unwrap_or(&Value::Null), &["lag_seconds"])
        });
        let found: Vec<_> = found.take(DIFFERENCES_SHOWN).collect();
        ensure!(found.is_empty(), "{}", found.join("\n"));
        Ok(())
    }
}

/// What the changelog says is different.
const CHANGED: [(&str, &str); 3] = [
    ("topics/kept-pending", "stored_bytes"),
    ("topics/%DLQ%kept-doomed", "retention_ms"),
    ("groups/kept-in-order", "lag"),
];

fn leave_out(field: &str, reply: &mut Value) {
    match reply {
        Value::Object(fields) => {
            fields.remove(field);
            fields.values_mut().for_each(|inner| leave_out(field, inner));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| leave_out(field, item)),
        _ => {}
    }
}

/// Where `got` lacks or changes something of `want`. Of an `unsteady` field only the type counts.
pub(crate) fn differences(at: &str, want: &Value, got: &Value, unsteady: &[&str]) -> Vec<String> {
    match (want, got) {
        (Value::Object(want), Value::Object(got)) => want
            .iter()
            .flat_map(|(key, want)| match got.get(key) {
                None => vec![format!("{at} lacks {key}")],
                Some(got) if unsteady.contains(&key.as_str()) && same_type(want, got) => Vec::new(),
                Some(got) => differences(&format!("{at}.{key}"), want, got, unsteady),
            })
            .collect(),
        (Value::Array(want), Value::Array(got)) if want.len() == got.len() => (0..want.len())
            .flat_map(|n| differences(&format!("{at}[{n}]"), &want[n], &got[n], unsteady))
            .collect(),
        _ if want == got => Vec::new(),
        _ => vec![format!("{at} is {:.300}, not {:.300}", got.to_string(), want.to_string())],
    }
}

fn same_type(one: &Value, other: &Value) -> bool {
    std::mem::discriminant(one) == std::mem::discriminant(other)
}

/// Compares all that the nodes serve. Then stops them, and has `inspect` check and compare their stores.
pub(crate) async fn replicas_are_equal(cluster: &Cluster) -> Result<()> {
    // Members that have gone are still being removed.
    eventually("all nodes serve the same", || async {
        let views = cluster
            .nodes()
            .iter()
            .map(async |node| View::take(&Api::of(node), "", Release::New).await);
        let views = try_join_all(views).await?;
        views[1..].iter().try_for_each(|view| view.covers(&views[0]).and(views[0].covers(view)))
    })
    .await?;

    stop_all(cluster).await?;
    let mut stores = Vec::new();
    for node in cluster.nodes() {
        // A node that had to be refilled would be equal too.
        for entry in fs::read_dir(node.spec().data_dir)? {
            let name = entry?.file_name().display().to_string();
            ensure!(!name.contains("damaged"), "node {} has set aside {name}", node.id());
        }
        let printed = Release::New.run(cluster, &["inspect", "--json", &data_dir(node)]).await?;
        let store: Value = serde_json::from_str(&printed)?;
        assert_eq!(store["directory_format"], 2);
        stores.push(json!([store["cluster"], store["members"], store["topics"]]));
    }
    ensure!(stores.iter().all(|store| *store == stores[0]), "the stores differ: {stores:#?}");
    Ok(())
}

#[test]
fn a_difference_is_what_was_lost_or_changed() {
    let want = json!({"list": [{"n": 1}], "age": 5});
    for (case, got, count) in [
        ("a new field", json!({"list": [{"n": 1, "more": 2}], "age": 5}), 0),
        ("an unsteady value", json!({"list": [{"n": 1}], "age": 6}), 0),
        ("its type", json!({"list": [{"n": 1}], "age": "5"}), 1),
        ("a value", json!({"list": [{"n": 2}], "age": 5}), 1),
        ("a lost field", json!({"list": [{}]}), 2),
        ("a lost item", json!({"list": [], "age": 5}), 1),
        ("an item more", json!({"list": [{"n": 1}, {"n": 1}], "age": 5}), 1),
    ] {
        assert_eq!(differences("", &want, &got, &["age"]).len(), count, "{case}");
    }
}
