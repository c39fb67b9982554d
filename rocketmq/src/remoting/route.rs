//! The name server's answers. [`topology`](super::topology) gives the reasons for their shape.

use holdfast_broker::{Code, Need, Result};
use serde_json::json;

use super::{
    dispatch::{Call, found},
    topology::{MASTER, Topology},
    wire::{Command, json::map},
};

/// The broker name that consumers see. Broadcast consumers file their offsets under it, so it never changes.
pub(super) const BROKER_NAME: &str = "holdfast";
const CLUSTER_NAME: &str = "DefaultCluster";

/// A producer that finds no route for its topic asks for this one, and uses it to create the topic by a send.
const TEMPLATE_TOPIC: &str = "TBW102";
/// The most queues that a send can create a topic with.
pub(super) const TEMPLATE_QUEUES: u32 = 8;

pub(super) const READ_WRITE: u32 = 6;
const WRITE_ONLY: u32 = 2;

/// Older clients expect bare numbers as keys, and Go before 2.1.2 misreads quoted ones.
const FIRST_WITH_STANDARD_JSON: i32 = 401;

pub(super) async fn of_topic(call: Call) -> Result<Command> {
    let (topic, node) = (call.topic()?, &call.client.node);
    let queues = if topic.as_str() == TEMPLATE_TOPIC && node.broker.config().auto_create_topics {
        // Open to strangers: a producer shows why its send was refused, but not why its route was.
        TEMPLATE_QUEUES
    } else {
        match call.session.queue_count(&topic).await {
            // Consumers ask before their first heartbeat, which creates it.
            Err(error)
                if error.code == Code::TopicNotFound
                    && topic.owner().is_some_and(|group| group.retry_topic() == topic) =>
            {
                1
            }
            queues => queues?,
        }
    };
    found(Shape::of(&call, &node.topologies.current()).route(queues))
}

pub(super) async fn of_cluster(call: Call) -> Result<Command> {
    call.session.authorize(Need::ANY).await?;
    found(Shape::of(&call, &call.client.node.topologies.current()).cluster())
}

struct Shape<'a> {
    /// Ids and addresses. The first is the master.
    nodes: Vec<(u32, &'a str)>,
    quoted_keys: bool,
}

impl<'a> Shape<'a> {
    fn of(call: &Call, topology: &'a Topology) -> Self {
        let quoted_keys = call.request.version >= FIRST_WITH_STANDARD_JSON
            || call.request.fields.boolean("acceptStandardJsonOnly") == Some(true);
        Self::new(topology, call.client.connection.listener, quoted_keys)
    }

    fn new(topology: &'a Topology, listener: usize, quoted_keys: bool) -> Self {
        let listed = topology.listed_from_here().into_iter();
        let nodes = listed.filter_map(|node| Some((node.id, node.address(listener)?))).collect();
        Self { nodes, quoted_keys }
    }

    fn route(&self, queues: u32) -> String {
        let queues_of = |name: &str, perm| json!({"brokerName": name, "perm": perm, "readQueueNums": queues, "topicSysFlag": 0, "writeQueueNums": queues});
        let master = self.nodes.first().map(|&(_, address)| (MASTER, address));
        let mut brokers = vec![self.broker(BROKER_NAME, master.iter().chain(&self.nodes))];
        let mut queue_sets = vec![queues_of(BROKER_NAME, READ_WRITE)];
        for (place, &(_, address)) in self.nodes.iter().enumerate().skip(1) {
            let name = format!("{BROKER_NAME}-w{place}");
            brokers.push(self.broker(&name, &[(MASTER, address)]));
            queue_sets.push(queues_of(&name, WRITE_ONLY));
        }
        let (brokers, queue_sets) = (brokers.join(","), json!(queue_sets));
        format!(
            r#"{{"brokerDatas":[{brokers}],"filterServerTable":{{}},"queueDatas":{queue_sets}}}"#
        )
    }

    /// One name and each node once, so that tools neither repeat a command nor count a thing three times.
    fn cluster(&self) -> String {
        let mut nodes = self.nodes.clone();
        nodes.iter_mut().take(1).for_each(|(id, _)| *id = MASTER);
        let brokers = map([(json!(BROKER_NAME), self.broker(BROKER_NAME, &nodes))]);
        let clusters = json!({CLUSTER_NAME: [BROKER_NAME]});
        format!(r#"{{"brokerAddrTable":{brokers},"clusterAddrTable":{clusters}}}"#)
    }

    fn broker<'n>(
        &self,
        name: &str,
        nodes: impl IntoIterator<Item = &'n (u32, &'n str)>,
    ) -> String {
        let quote = if self.quoted_keys { "\"" } else { "" };
        let addresses = map(nodes
            .into_iter()
            .map(|(id, address)| (format!("{quote}{id}{quote}"), json!(address))));
        format!(r#"{{"brokerAddrs":{addresses},"brokerName":"{name}","cluster":"{CLUSTER_NAME}"}}"#)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn an_old_client_gets_bare_keys_and_no_white_space() {
        let want = r#"{"brokerDatas":[
            {"brokerAddrs":{0:"n2:1",2:"n2:1",1:"n1:1"},"brokerName":"holdfast","cluster":"DefaultCluster"},
            {"brokerAddrs":{0:"n1:1"},"brokerName":"holdfast-w1","cluster":"DefaultCluster"}],
            "filterServerTable":{},"queueDatas":[
            {"brokerName":"holdfast","perm":6,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4},
            {"brokerName":"holdfast-w1","perm":2,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4}]}"#;
        let route = Shape::new(&Topology::sketch(2, "++-"), 0, false).route(4);
        assert_eq!(route, want.split_whitespace().collect::<String>());
    }

    #[test]
    fn a_draining_node_names_the_others_at_the_listener_that_was_asked() {
        let route = Shape::new(&Topology::sketch(2, "+-+"), 1, true).route(4);
        let route: Value = serde_json::from_str(&route).unwrap();
        assert_eq!(
            route["brokerDatas"][0]["brokerAddrs"],
            json!({"0": "host:3", "1": "host:1", "3": "host:3"})
        );
    }
}
