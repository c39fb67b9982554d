//! Which cluster a client talks to, and which of its addresses lead elsewhere.
//!
//! A node that starts empty and without its peers founds a cluster of its own, and looks as healthy as any. Writes
//! that were spread over both would be acknowledged, and half of them never read.

use crate::{Code, Error};

#[derive(Debug)]
pub(crate) struct Belonging {
    cluster: Option<u64>,
    is_pinned: bool,
    nodes: Vec<Seen>,
}

#[derive(Debug)]
struct Seen {
    address: String,
    /// The last that it named.
    cluster: Option<u64>,
    answers: bool,
    /// Whether it has ever named the cluster that the client then talked to.
    was_ours: bool,
}

impl Belonging {
    pub(crate) fn new(addresses: impl Iterator<Item = String>, pinned: Option<u64>) -> Self {
        let unseen = |address| Seen { address, cluster: None, answers: false, was_ours: false };
        Self {
            cluster: pinned,
            is_pinned: pinned.is_some(),
            nodes: addresses.map(unseen).collect(),
        }
    }

    pub(crate) fn cluster(&self) -> Option<u64> {
        self.cluster
    }

    /// Takes the outcome of a ping: the cluster that the node named, if it answered and has one.
    pub(crate) fn saw(&mut self, index: usize, cluster: Option<u64>) {
        let node = &mut self.nodes[index];
        (node.cluster, node.answers) = (cluster.or(node.cluster), cluster.is_some());
        // A restore or a recovery gives the same nodes a new id. One that strays is never most of them.
        let moved = self.nodes.iter().filter(|it| it.was_ours && it.cluster == cluster).count();
        let may_move = !self.is_pinned && moved > self.nodes.len() / 2;
        if cluster.is_some() && (self.cluster.is_none() || may_move) {
            self.cluster = cluster;
        }
        let node = &mut self.nodes[index];
        node.was_ours |= cluster.is_some() && cluster == self.cluster;
    }

    /// Why a node must not be used. Where nothing tells which of two clusters is meant, that holds for all.
    pub(crate) fn bar(&self, index: usize) -> Option<Error> {
        let ours = self.cluster?;
        let is_stranger = |node: &Seen| node.cluster.is_some_and(|cluster| cluster != ours);
        let rivals = self.nodes.iter().any(|it| it.answers && !it.was_ours && is_stranger(it));
        let message = if rivals && !self.is_pinned {
            let known = self.nodes.iter().filter_map(|it| Some((&it.address, it.cluster?)));
            let mut known: Vec<_> = known.map(|(at, id)| format!("{at} to {id:016x}")).collect();
            known.sort();
            format!("the servers belong to different clusters: {}", known.join(", "))
        } else {
            let node = Some(&self.nodes[index]).filter(|node| node.answers && is_stranger(node))?;
            format!(
                "{} belongs to cluster {:016x}, not to {ours:016x}",
                node.address, node.cluster?
            )
        };
        Some(Error::new(Code::WrongCluster, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_stays_with_one_cluster_and_refuses_to_guess() {
        // Each ping is a node and the cluster that it names, or `-`. Then `x` for each node that is barred.
        for (case, pinned, pings, cluster, barred) in [
            ("all agree", None, "0a 1a 2a", 'a', "..."),
            ("one has yet to join", None, "0- 1a", 'a', "..."),
            ("two clusters", None, "0b 1a 2a", 'b', "xxx"),
            ("the stray was stopped", None, "1a 0b 0-", 'a', "..."),
            ("a member strays later", None, "0a 1a 2a 0- 0b", 'a', "x.."),
            ("and the others are down", None, "0a 1a 2a 1- 2- 0b", 'a', "x.."),
            ("and it comes back", None, "0a 1a 2a 0b 0a", 'a', "..."),
            ("a recovery", None, "0a 1a 2a 0b 1b", 'b', "..x"),
            ("pinned", Some(0xa), "0b 1a 2a", 'a', "x.."),
            ("pinned through a recovery", Some(0xa), "0a 1a 2a 0b 1b 2b", 'a', "xxx"),
        ] {
            let id = |letter: char| letter.to_digit(16).map(u64::from);
            let mut belonging = Belonging::new((0..3).map(|it| it.to_string()), pinned);
            for ping in pings.split(' ').map(str::as_bytes) {
                belonging.saw(usize::from(ping[0] - b'0'), id(ping[1].into()));
            }
            let got: String =
                (0..3).map(|node| if belonging.bar(node).is_some() { 'x' } else { '.' }).collect();
            assert_eq!((belonging.cluster(), &*got), (id(cluster), barred), "{case}");
        }
    }
}
