//! The HTTP routes and metrics of release 0.1: the same requests go to both releases, and the new one may only add.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, Node};
use serde_json::{Value, json};

use crate::{
    api::{http_as, root},
    release::Release,
    upgrade_test,
    view::differences,
};

upgrade_test!(answer_as_they_did, compare());

/// A status, a method, a path and a body. `<name>` stands for the last value of that field in a reply.
const REQUESTS: &str = r#"
200 PUT topics/t {"queues":2,"retention_ms":86400000,"retention_bytes":1000000,"dedup_window_ms":60000}
200 PATCH topics/t {"queues":3}
404 PATCH topics/nope {"queues":3}
200 POST topics/t/messages {"messages":[{"id":"a","body":"1","queue":0,"tag":"x","keys":["k"],"properties":{"n":"5"}}]}
200 POST topics/t/messages {"messages":[{"id":"b","body_base64":"/wA=","queue":0,"keys":["k"]},{"id":"c","body":"3","queue":0}]}
200 POST topics/t/messages {"messages":[{"id":"c","body":"3","queue":0}]}
200 POST topics/t/messages?raw=true&id=d&queue=0&tag=y&key=r raw bytes
200 POST topics/keyed/messages {"messages":[{"id":"e","body":"5","order_key":"customer-4"},{"id":"f","body":"6"}]}
400 POST topics/t/messages {"messages":[{"boddy":"1"}]}
400 POST topics/a.b/messages {"messages":[{"body":"1"}]}
200 GET topics
200 GET topics/t
404 GET topics/nope
200 GET topics/t/messages?id=a
200 GET topics/t/messages?key=k
200 GET topics/t/messages?key=k&max=1
200 GET topics/t/queues/0/messages?offset=1&max=2
200 GET topics/t/queues/0/messages?tag=x
200 GET topics/t/queues/0/messages?sql=n%20%3E%204
200 GET topics/t/queues/0/messages?tag=none&wait_ms=0
200 GET topics/t/queues/0/messages?offset=4&wait_ms=0
200 GET topics/t/queues/0/messages?offset=99&wait_ms=0
400 GET topics/t/queues/0/messages?sql=(
404 GET topics/t/queues/9/messages
200 GET topics/t/queues/0/offset?at=latest
200 GET topics/t/queues/0/offset?at=2020-01-01T00:00:00Z
200 POST topics/later/messages {"messages":[{"id":"g","body":"7","delay_ms":3600000}]}
200 POST topics/later/recall {"recall_handle":"<recall_handle>"}
200 POST topics/later/messages {"messages":[{"id":"h","body":"8","transactional":{"producer_group":"p","first_check_ms":1}}]}
200 POST topics/later/transaction-checks {"producer_group":"p","wait_ms":50000}
200 POST transactions/<transaction_id>/commit
200 POST transactions/<transaction_id>/commit
409 POST transactions/<transaction_id>/rollback
200 PUT groups/g {"fifo":false,"max_attempts":2,"retry_delays_ms":[0]}
200 POST groups/g/receive {"topic":"t","max":1,"lease_ms":600000,"from":"earliest","request_id":"r1"}
200 POST groups/g/extend {"receipts":["<receipt>"],"lease_ms":600000}
200 POST groups/g/release {"receipts":["<receipt>"]}
200 POST groups/g/receive {"topic":"t","retries_only":true}
200 POST groups/g/nack {"receipts":["<receipt>"],"delay_ms":0}
200 POST groups/g/receive {"topic":"t","retries_only":true}
200 POST groups/g/nack {"receipts":["<receipt>"]}
200 GET groups/g/dead-letters?offset=0&max=5
200 GET topics/%DLQ%g/queues/0/messages
200 POST groups/g/dead-letters/replay {"max":5}
200 POST groups/g/receive {"topic":"t","retries_only":true}
200 POST groups/g/ack {"receipts":["<receipt>"]}
200 POST groups/g/retry {"topic":"t","queue":0,"offset":2,"attempts":1}
200 GET groups/g
404 GET groups/r/offsets/t/0
200 PUT groups/r/offsets/t/0 {"offset":2}
200 GET groups/r/offsets/t/0
200 POST groups/r/seek {"topic":"t","to":"latest","dry_run":true}
200 POST groups/r/seek {"topic":"t","to":1,"queue":0}
200 POST groups/new/seek {"topic":"t","to":99}
200 POST groups/r/heartbeat {"member":"m","topic":"t"}
200 POST groups/r/lock {"member":"m","topic":"t","queues":[0,1],"duration_ms":60000}
200 POST groups/r/unlock {"member":"m","topic":"t","queues":[0,1]}
200 POST groups/r/leave {"member":"m"}
200 GET groups
200 DELETE groups/r
404 GET groups/r
200 DELETE topics/keyed
200 GET cluster
201 POST users {"access_key":"root","secret":"the-secret-of-root","grants":[{"right":"administer","topics":"*","groups":"*"}]}
201 POST users {"access_key":"shop"}
200 POST users/shop/grant {"right":"produce","topics":"orders*"}
200 POST users/shop/grant {"right":"consume","topics":"payments","groups":"shop-*"}
200 POST users/shop/revoke {"right":"produce","topics":"orders*"}
200 GET users
200 DELETE users/shop
404 DELETE users/shop
"#;

const HANDLES: [&str; 3] = ["receipt", "recall_handle", "transaction_id"];
/// These differ from run to run.
const UNSTEADY: [&str; 7] =
    ["stored_at", "secret", "address", "peer_address", "version", "generation", "term"];

/// As the changelog says, a group that receives has an offset in an empty queue too.
const RETIRED: &str = ".offset is 0, not null";

async fn compare() -> Result<()> {
    let old = Cluster::builder(1).binary(Release::Old.binary()?).start().await?;
    let new = Cluster::start(1).await?;
    let (mut old, mut new) = (Caller::of(old.node(1)), Caller::of(new.node(1)));
    let (unsteady, mut found) = ([&HANDLES[..], &UNSTEADY].concat(), Vec::new());
    for line in REQUESTS.trim().lines() {
        let (status, request) = line.split_once(' ').context("no status")?;
        let (was, is) = (old.call(request).await?, new.call(request).await?);
        if was["status"] != status.parse::<u16>()? {
            found.push(format!("release 0.1 answers {line} with {was}"));
        }
        found.extend(differences(request, &was, &is, &unsteady));
    }
    found.retain(|it| !(it.starts_with("GET groups") && it.ends_with(RETIRED)));
    let (was, is) = (old.metrics().await?, new.metrics().await?);
    found.extend(was.difference(&is).map(|line| format!("/metrics lacks {line}")));
    ensure!(found.is_empty(), "{}", found.join("\n"));
    Ok(())
}

struct Caller<'a> {
    node: &'a Node,
    handles: BTreeMap<String, String>,
}

impl<'a> Caller<'a> {
    fn of(node: &'a Node) -> Self {
        Self { node, handles: BTreeMap::new() }
    }

    async fn call(&mut self, request: &str) -> Result<Value> {
        let request = self.handles.iter().fold(request.to_owned(), |request, (name, value)| {
            request.replace(&format!("<{name}>"), value)
        });
        let mut words = request.splitn(3, ' ');
        let [method, path, body] = [(); 3].map(|()| words.next().unwrap_or_default());
        let http = http_as(&root(), self.node);
        let reply = http.request(method.parse()?, &format!("/v1/{path}"), body.to_owned()).await?;
        let mut json = reply.json()?;
        for name in HANDLES {
            let holders = [&json["results"][0], &json["messages"][0]];
            if let Some(value) = holders.iter().find_map(|it| it[name].as_str()) {
                self.handles.insert(name.into(), value.into());
            }
        }
        // Of an error, only the code is stable.
        if let Some(words) = json.pointer_mut("/error/message") {
            words.take();
        }
        Ok(json!({"status": reply.status, "reply": json}))
    }

    /// Each metric's name and type.
    async fn metrics(&self) -> Result<BTreeSet<String>> {
        let page = http_as(&root(), self.node).get("/metrics").await?.text();
        let types: BTreeSet<_> = page
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE "))
            .map(String::from)
            .collect();
        ensure!(!types.is_empty(), "no metrics: {page}");
        Ok(types)
    }
}
