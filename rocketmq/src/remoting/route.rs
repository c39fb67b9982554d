//! The name server's answers. [`topology`](super::topology) gives the reasons for their shape.

use holdfast_broker::{Code, Layout, Need, Permission, Result, TopicName};
use serde_json::json;

use super::{
    blocks::{BROKER_NAME, Block, says_broker_names},
    dispatch::{Call, found},
    herding::{self, DECOYS_PER_BROKER},
    replies::REPLY_TOPIC,
    topology::{MASTER, Topology},
    wire::{Command, json::map, system::CLUSTER_NAME},
};

/// A producer that finds no route for its topic asks for this one, and uses it to create the topic by a send.
const TEMPLATE_TOPIC: &str = "TBW102";
/// The most queues that a send can create a topic with.
pub(super) const TEMPLATE_QUEUES: u32 = 8;

/// Older clients expect bare numbers as keys, and Go before 2.1.2 misreads quoted ones.
const FIRST_WITH_STANDARD_JSON: i32 = 401;

/// RocketMQ's number for a permission.
pub(super) fn perm(permission: Permission) -> u32 {
    4 * u32::from(permission.reads()) + 2 * u32::from(permission.writes())
}

/// Whether each broker name has a block of its queues. Clients themselves send to the others, which have too few
/// queues to fail over with, or whose count the client cuts down.
pub(super) fn has_blocks(topic: &TopicName) -> bool {
    topic.owner().is_none() && ![REPLY_TOPIC, TEMPLATE_TOPIC].contains(&topic.as_str())
}

pub(super) async fn of_topic(call: Call) -> Result<Command> {
    let (topic, node) = (call.topic()?, &call.client.node);
    let retries_of = topic.owner().filter(|group| group.retry_topic() == topic);
    let layout = match topic.as_str() {
        // Open to strangers: a producer shows why its send was refused, but not why its route was.
        TEMPLATE_TOPIC if node.broker.config().auto_create_topics => Layout::of(TEMPLATE_QUEUES),
        // These are asked for to find the brokers.
        CLUSTER_NAME | BROKER_NAME | REPLY_TOPIC => {
            call.session.authorize(Need::ANY).await?;
            call.session.layout(&topic).await.unwrap_or(Layout::of(1))
        }
        _ => match call.session.layout(&topic).await {
            // Consumers ask before their first heartbeat, which creates it.
            Err(error) if error.code == Code::TopicNotFound && retries_of.is_some() => {
                Layout::of(1)
            }
            layout => layout?,
        },
    };
    let has_decoys = match &retries_of {
        Some(group) => herding::wants_decoys(&call, group).await,
        None => false,
    };
    let topology = node.topologies.current();
    let mut shape = Shape::of(&call, &topology);
    // The client cuts down each name's count of the template's queues, but not the list that has the blocks.
    shape.blocks.take_if(|_| topic.as_str() == TEMPLATE_TOPIC);
    found(shape.route(layout, has_blocks(&topic), has_decoys))
}

pub(super) async fn of_cluster(call: Call) -> Result<Command> {
    call.session.authorize(Need::ANY).await?;
    found(Shape::of(&call, &call.client.node.topologies.current()).cluster())
}

/// How many broker names the caller's routes have. Tools ask each for its figures, and add them up.
pub(super) fn names(call: &Call) -> usize {
    Shape::of(call, &call.client.node.topologies.current()).masters().len()
}

struct Shape<'a> {
    /// The ids and addresses of those that take clients, from the next on.
    nodes: Vec<(u32, &'a str)>,
    /// How many, for a client that can be given them.
    blocks: Option<usize>,
    quoted_keys: bool,
}

impl<'a> Shape<'a> {
    fn of(call: &Call, topology: &'a Topology) -> Self {
        let quoted_keys = call.request.version >= FIRST_WITH_STANDARD_JSON
            || call.request.fields.boolean("acceptStandardJsonOnly") == Some(true);
        let blocks = says_broker_names(&call.request).then(|| topology.size());
        Self { blocks, ..Self::new(topology, call.client.connection.listener, quoted_keys) }
    }

    fn new(topology: &'a Topology, listener: usize, quoted_keys: bool) -> Self {
        let listed = topology.listed_from_next().into_iter();
        let nodes = listed
            .filter_map(|node| Some((topology.broker_id(node.id), node.address(listener)?)))
            .collect();
        Self { nodes, blocks: None, quoted_keys }
    }

    /// Each broker name, with where it leads. A block whose node is lost goes to another, and so keeps its queues.
    fn masters(&self) -> Vec<(String, &'a str)> {
        let addresses = self.nodes.iter().map(|(_, address)| *address);
        let alias = |place| match place {
            0 => BROKER_NAME.to_owned(),
            _ => format!("{BROKER_NAME}-w{place}"),
        };
        match self.blocks {
            Some(count) => Block::all(count).map(Block::name).zip(addresses.cycle()).collect(),
            None => (0..).map(alias).zip(addresses).collect(),
        }
    }

    fn route(&self, layout: Layout, has_blocks: bool, has_decoys: bool) -> String {
        let masters = self.masters();
        let mut brokers = self.brokers(&masters, &self.nodes);
        for number in (0..DECOYS_PER_BROKER * masters.len()).filter(|_| has_decoys) {
            let name = format!("{BROKER_NAME}-none{number}");
            brokers.push(self.broker(&name, [(MASTER + 1, None)]));
        }
        let Layout { read_queues, write_queues, permission, .. } = layout;
        let queues_of = |name: &str, permission, read: u32, write: u32| {
            json!({
                "brokerName": name, "perm": perm(permission), "readQueueNums": read, "topicSysFlag": 0,
                "writeQueueNums": write,
            })
        };
        let (mut queue_sets, mut list) =
            (vec![queues_of(BROKER_NAME, permission, read_queues, write_queues)], String::new());
        // Tools look each name's queues up.
        let names = self.blocks.into_iter().flat_map(Block::all).skip(1).map(Block::name);
        queue_sets.extend(names.map(|name| queues_of(&name, permission, 0, 0)));
        match self.blocks {
            _ if !permission.writes() => {}
            // Producers go by this list if there is one, and consumers and tools never do.
            Some(count) => {
                let entries = Block::all(count).map(|block| match has_blocks {
                    true => format!("{}:{}", block.name(), block.queues(write_queues).len()),
                    false => format!("{}:{write_queues}", block.name()),
                });
                list = format!(r#","orderTopicConf":"{}""#, entries.collect::<Vec<_>>().join(";"));
            }
            None => queue_sets.extend(
                masters
                    .iter()
                    .skip(1)
                    .map(|(it, _)| queues_of(it, Permission::WriteOnly, read_queues, write_queues)),
            ),
        }
        let (brokers, queue_sets) = (brokers.join(","), json!(queue_sets));
        format!(
            r#"{{"brokerDatas":[{brokers}],"filterServerTable":{{}}{list},"queueDatas":{queue_sets}}}"#
        )
    }

    /// The cluster has one name and each node once, so that tools neither repeat a command nor count a thing three
    /// times. Whichever node answers, they get the same. The other names of routes are there to be looked up.
    fn cluster(mut self) -> String {
        self.nodes.sort_unstable();
        let masters = self.masters();
        let brokers = self.brokers(&masters, self.nodes.get(1..).unwrap_or_default());
        let brokers = map(masters.iter().map(|(name, _)| json!(name)).zip(brokers));
        let clusters = json!({CLUSTER_NAME: [BROKER_NAME]});
        format!(r#"{{"brokerAddrTable":{brokers},"clusterAddrTable":{clusters}}}"#)
    }

    /// The first name also has `others`, under their own ids.
    fn brokers(&self, masters: &[(String, &str)], others: &[(u32, &str)]) -> Vec<String> {
        let others = [others].into_iter().chain(std::iter::repeat(&[][..]));
        let brokers = masters.iter().zip(others).map(|((name, master), others)| {
            let nodes = [(MASTER, *master)].into_iter().chain(others.iter().copied());
            self.broker(name, nodes.map(|(id, address)| (id, Some(address))))
        });
        brokers.collect()
    }

    fn broker<'n>(
        &self,
        name: &str,
        nodes: impl IntoIterator<Item = (u32, Option<&'n str>)>,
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

    fn parsed(text: &str) -> Value {
        serde_json::from_str(text).unwrap()
    }

    fn with_blocks(topology: &Topology) -> Shape<'_> {
        Shape { blocks: Some(3), ..Shape::new(topology, 0, true) }
    }

    #[test]
    fn an_old_client_gets_bare_keys_and_no_white_space() {
        let want = r#"{"brokerDatas":[
            {"brokerAddrs":{0:"n2:1",2:"n2:1",1:"n1:1"},"brokerName":"holdfast","cluster":"DefaultCluster"},
            {"brokerAddrs":{0:"n1:1"},"brokerName":"holdfast-w1","cluster":"DefaultCluster"}],
            "filterServerTable":{},"queueDatas":[
            {"brokerName":"holdfast","perm":6,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4},
            {"brokerName":"holdfast-w1","perm":2,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4}]}"#;
        let route =
            Shape::new(&Topology::sketch(1, "++-"), 0, false).route(Layout::of(4), true, false);
        assert_eq!(route, want.split_whitespace().collect::<String>());
    }

    #[test]
    fn a_draining_node_names_the_others_at_the_listener_that_was_asked() {
        let route =
            Shape::new(&Topology::sketch(2, "+-+"), 1, true).route(Layout::of(4), true, false);
        assert_eq!(
            parsed(&route)["brokerDatas"][0]["brokerAddrs"],
            json!({"0": "host:3", "1": "host:1", "3": "host:3"})
        );
    }

    #[test]
    fn a_block_outlives_its_node() {
        let route =
            parsed(&with_blocks(&Topology::sketch(1, "++-")).route(Layout::of(8), true, false));
        assert_eq!(route["orderTopicConf"], "holdfast:3;holdfast-2of3:3;holdfast-3of3:2");
        let masters =
            [0, 1, 2].map(|place| route["brokerDatas"][place]["brokerAddrs"]["0"].clone());
        assert_eq!(masters, ["n2:1", "n1:1", "n2:1"]);
    }

    #[test]
    fn no_producer_is_led_to_a_topic_that_is_not_written() {
        let topology = Topology::sketch(1, "+++");
        let layout = Layout { permission: Permission::ReadOnly, ..Layout::of(8) };
        for shape in [with_blocks(&topology), Shape::new(&topology, 0, true)] {
            let route = parsed(&shape.route(layout, true, false));
            let sets = route["queueDatas"].as_array().unwrap();
            assert!(
                route["orderTopicConf"].is_null() && sets.iter().all(|it| it["perm"] == 4),
                "{route}"
            );
        }
    }

    #[test]
    fn each_name_in_a_route_has_queues_and_is_in_the_cluster() {
        let topology = Topology::sketch(1, "+++");
        for shape in [with_blocks(&topology), Shape::new(&topology, 0, true)] {
            let route = parsed(&shape.route(Layout::of(8), true, false));
            let names = |list: &str| [0, 1, 2].map(|place| &route[list][place]["brokerName"]);
            assert_eq!(names("brokerDatas"), names("queueDatas"));
            let known = &parsed(&shape.cluster())["brokerAddrTable"];
            assert!(names("brokerDatas").iter().all(|it| known[it.as_str().unwrap()].is_object()));
        }
    }

    #[test]
    fn every_node_describes_the_cluster_alike() {
        let [one, other] = [1, 3].map(|id| with_blocks(&Topology::sketch(id, "+++")).cluster());
        assert_eq!(one, other);
        assert_eq!(
            parsed(&one)["brokerAddrTable"]["holdfast"]["brokerAddrs"],
            json!({"0": "n1:1", "2": "n2:1", "3": "n3:1"})
        );
    }
}
