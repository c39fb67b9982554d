//! Holds the OpenAPI description against a running cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Http, Reply};
use http::Method;
use serde_json::{Value, json};

use crate::{
    SECRET,
    api::{Api, entries},
    basic, three_nodes,
};

/// Calls operations, checks each reply against the description, and remembers which it has called.
struct Tour {
    api: Api,
    http: Http,
    called: BTreeSet<&'static str>,
}

impl Tour {
    async fn attempt(&mut self, id: &'static str, changes: Value) -> Result<Reply> {
        self.called.insert(id);
        let operation = self.api.operations().find(|operation| operation.id == id).context(id)?;
        let reply = self.api.call(&self.http, &operation, &changes).await?;
        let responses = &operation.description["responses"];
        let response = self
            .api
            .resolved(responses.get(reply.status.to_string()).unwrap_or(&responses["default"]));
        let kind = reply.headers["content-type"].to_str()?.split(';').next().unwrap_or_default();
        let content =
            response["content"].get(kind).with_context(|| format!("{id} replies with {kind}"))?;
        let body = reply.json().unwrap_or_else(|_| reply.text().into());
        self.api.check(&content["schema"], &body).with_context(|| format!("the reply of {id}"))?;
        Ok(reply)
    }

    async fn call(&mut self, id: &'static str, changes: Value) -> Result<Value> {
        self.attempt(id, changes).await?.ok().context(id)
    }

    async fn example(&mut self, id: &'static str) -> Result<Value> {
        self.call(id, json!({})).await
    }

    async fn send(&mut self, message: Value) -> Result<Value> {
        Ok(self.call("send", json!({"messages": [message]})).await?["results"][0].take())
    }

    async fn messages(&mut self) -> Result<()> {
        self.example("putTopic").await?;
        assert_eq!(self.example("updateTopic").await?["retention_ms"], 86_400_000);
        assert_eq!(self.example("send").await?["results"][0]["offset"], 0);
        assert_eq!(self.example("listTopics").await?["topics"][0], self.example("getTopic").await?);
        assert_eq!(
            self.example("pull").await?["messages"],
            self.example("findMessages").await?["messages"]
        );
        assert_eq!(self.example("findOffset").await?["offset"], 1);
        assert_eq!(self.example("previewTopicDeletion").await?["messages"], 1);

        let delayed =
            self.send(json!({"id": "later", "body_base64": "/w==", "delay_ms": 600_000})).await?;
        let listed = self.example("listDelayed").await?;
        assert_eq!(listed["messages"][0]["recall_handle"], delayed["recall_handle"]);
        assert_eq!(
            self.call("recall", json!({"recall_handle": delayed["recall_handle"]})).await?["id"],
            "later"
        );

        let half = |first_check_ms| json!({"body": "half", "queue": 0, "transactional": {"producer_group": "shop", "first_check_ms": first_check_ms}});
        let (asked, dropped) = (self.send(half(1)).await?, self.send(half(600_000)).await?);
        let listed = self.example("listHalf").await?;
        assert_eq!(listed["messages"][1]["transaction_id"], dropped["transaction_id"]);
        let checks = self.call("checkTransactions", json!({"wait_ms": 50_000})).await?;
        assert_eq!(checks["checks"][0]["transaction_id"], asked["transaction_id"]);
        self.call("commit", json!({"transaction_id": asked["transaction_id"]})).await?;
        self.call("rollback", json!({"transaction_id": dropped["transaction_id"]})).await?;
        assert_eq!(self.example("findOffset").await?["offset"], 2);
        Ok(())
    }

    async fn groups(&mut self) -> Result<()> {
        assert_eq!(self.example("putGroup").await?["max_attempts"], 2);
        assert_eq!(self.attempt("getOffset", json!({})).await?.status, 404);
        assert_eq!(self.example("commitOffset").await?, self.example("getOffset").await?);
        assert_eq!(
            self.example("seek").await?["moves"][0],
            json!({"queue": 0, "before": 1, "after": 0})
        );
        assert_eq!(self.example("heartbeat").await?["queues"][3]["queue"], 3);
        assert_eq!(self.example("lockQueues").await?["locked"], json!([0]));
        self.example("unlockQueues").await?;
        assert_eq!(self.example("getGroup").await?["topics"][0]["queues"][0]["lag"], 2);
        self.example("leave").await?;
        assert_eq!(self.example("listGroups").await?["groups"][0]["members"], json!([]));

        for (settlements, attempt) in
            [(["extend", "release"], 1), (["extend", "nack"], 1), (["extend", "ack"], 2)]
        {
            let delivery = self.example("receive").await?["messages"][0].take();
            assert_eq!(
                (&delivery["body"], &delivery["attempt"]),
                (&json!("hello"), &json!(attempt))
            );
            assert_eq!(self.example("listLeases").await?["leases"][0]["attempts"], attempt);
            assert_eq!(self.example("skipMessage").await?["state"], "in_flight");
            for id in settlements {
                let results = self
                    .call(id, json!({"receipts": ["junk", delivery["receipt"]]}))
                    .await?["results"]
                    .take();
                assert_eq!(
                    (&results[0]["error"]["code"], &results[1]),
                    (&json!("invalid_receipt"), &json!({"ok": true}))
                );
            }
        }
        self.example("retry").await?;
        assert_eq!(self.example("listDeadLetters").await?["messages"][0]["topic"], "orders");
        assert_eq!(self.http.get("/v1/topics/%DLQ%billing").await?.ok()?["name"], "%DLQ%billing");
        assert_eq!(
            self.example("replayDeadLetters").await?,
            json!({"replayed": 1, "remaining": 0})
        );
        assert_eq!(self.example("dropDeadLetters").await?, json!({"dropped": 0, "remaining": 0}));
        let traced = self.example("traceMessages").await?;
        assert_eq!(traced["messages"][0]["groups"][0]["events"][7]["event"], "acked", "{traced}");
        assert_eq!(self.example("updateGroup").await?["paused"], false);
        assert_eq!(self.example("purgeTopic").await?["messages"], 0);
        assert_eq!(self.example("getUsage").await?["topics"][0]["name"], "orders");
        assert_eq!(self.example("listMirrors").await?["mirrors"], json!([]));
        assert_eq!(self.example("getRights").await?["administer"], true);
        assert_eq!(self.example("listClients").await?["clients"][0]["protocol"], "http");
        assert_eq!(self.attempt("disconnectClient", json!({})).await?.status, 404);
        assert_eq!(self.example("previewTopicChange").await?["messages"], 0);
        self.example("deleteGroup").await?;
        self.example("deleteTopic").await?;
        assert_eq!(self.attempt("updateTopic", json!({})).await?.status, 404);
        Ok(())
    }

    async fn users(&mut self) -> Result<()> {
        let everything = json!([{"right": "administer", "topics": "*", "groups": "*"}]);
        self.call(
            "createUser",
            json!({"access_key": "root", "secret": SECRET, "grants": everything}),
        )
        .await?;
        self.http = self.http.clone().header("authorization", &basic("root", SECRET));
        assert_ne!(self.example("createUser").await?["secret"], "");
        assert_eq!(self.example("grant").await?["grants"][0]["right"], "produce");
        assert_eq!(self.example("revoke").await?["grants"], json!([]));
        assert!(self.example("rotateSecret").await?["old_secret_until"].is_string());
        assert_eq!(self.example("setQuota").await?["quota"]["messages_per_second"], 1000);
        self.example("deleteUser").await?;
        assert_eq!(self.example("listAuditEvents").await?["events"][0]["action"], "user.delete");
        let users = self.example("listUsers").await?["users"].take();
        assert_eq!((&users[0]["grants"], &users[1]), (&everything, &Value::Null));
        Ok(())
    }
}

#[tokio::test]
async fn every_operation_answers_as_described() -> Result<()> {
    let cluster = three_nodes().start().await?;
    let http = cluster.node(1).http();
    let mut tour = Tour { api: Api::of(&http).await?, http, called: BTreeSet::new() };
    for id in ["alive", "ready", "metrics", "describe"] {
        assert_eq!(tour.attempt(id, json!({})).await?.status, 200, "{id}");
    }
    assert_eq!(
        tour.example("getCluster").await?["nodes"][2]["address"],
        cluster.node(3).address().to_string()
    );
    tour.messages().await?;
    tour.groups().await?;
    tour.users().await?;
    assert_eq!(tour.example("updateCluster").await?["replicas"], 3);
    tour.call("transferLeader", json!({"to": 1})).await?;
    tour.call(
        "addNode",
        json!({"node": 3, "peer_address": cluster.node(3).spec().peer.to_string()}),
    )
    .await?;
    tour.call("removeNode", json!({"node": 3})).await?;
    assert_eq!(tour.called, tour.api.operations().map(|operation| operation.id).collect());

    for (path, item) in entries(&tour.api.0["paths"]) {
        for method in [Method::GET, Method::PUT, Method::POST, Method::PATCH, Method::DELETE] {
            if item.get(method.as_str().to_lowercase()).is_none() {
                let reply =
                    tour.http.request(method.clone(), &path.replace(['{', '}'], ""), "").await?;
                ensure!(reply.status == 405, "{method} {path} is served, and not described");
            }
        }
    }
    Ok(())
}

#[test]
fn the_check_catches_each_kind_of_drift() {
    let properties = json!({"role": {"type": "string", "enum": ["leader"]}, "lags": {"type": "array", "items": {"type": ["integer", "null"]}}});
    let check = |value| {
        Api(Value::Null).check(
            &json!({"type": "object", "required": ["role"], "properties": properties}),
            &value,
        )
    };
    assert!(check(json!({"role": "leader", "lags": [1, null]})).is_ok());
    for drifted in [
        json!({}),
        json!({"role": "king"}),
        json!({"role": "leader", "new": 1}),
        json!({"role": "leader", "lags": ["1"]}),
    ] {
        assert!(check(drifted.clone()).is_err(), "{drifted}");
    }
}
