//! Which of a source's topics and groups are copied.

use std::collections::BTreeSet;

use holdfast_model::{GroupName, TopicName, matches_pattern};

use crate::survey::Survey;

/// In a pattern, `*` stands for any text. A group's own topics go with the group.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Empty: all, and with them the groups that have consumed nothing.
    pub topics: Vec<String>,
    /// Topics to leave out.
    pub except: Vec<String>,
    /// Groups to leave out.
    pub except_groups: Vec<String>,
    /// Leaves out all other groups.
    pub only_groups: Option<BTreeSet<String>>,
}

fn matches(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches_pattern(pattern, name))
}

/// The group that a retry or dead-letter topic is of.
pub(crate) fn owner(topic: &str) -> Option<GroupName> {
    TopicName::new(topic).ok()?.owner()
}

impl Selection {
    /// A group's own topic may yet be left out with its group.
    pub(crate) fn may_want(&self, topic: &str) -> bool {
        !matches(&self.except, topic)
            && (self.topics.is_empty() || matches(&self.topics, topic) || owner(topic).is_some())
    }

    /// A complaint for each pattern that has chosen nothing, which is likely a slip.
    pub(crate) fn misses(&self, survey: &Survey) -> Vec<String> {
        let names = || survey.topics.keys().chain(&survey.left_out);
        let missing =
            self.topics.iter().filter(|it| !names().any(|name| matches_pattern(it, name)));
        // The topic may be on a broker that is down.
        missing
            .filter(|_| survey.faults.is_empty())
            .map(|it| format!("no topic of the source matches {it}"))
            .collect()
    }

    pub(crate) fn narrow(&self, Survey { groups, topics, left_out, .. }: &mut Survey) {
        let is_chosen = |topic: &str| owner(topic).is_none() && self.may_want(topic);
        let is_refused = |group: &str| {
            matches(&self.except_groups, group)
                || self.only_groups.as_ref().is_some_and(|only| !only.contains(group))
        };
        groups.retain(|name, group| {
            !is_refused(name)
                && (self.topics.is_empty() || group.topics.iter().any(|it| is_chosen(&it.topic)))
        });
        left_out.extend(
            topics.keys().filter(|name| owner(name).is_none() && !is_chosen(name)).cloned(),
        );
        topics.retain(|name, _| match owner(name) {
            // Dead letters outlive their group.
            Some(group) if self.topics.is_empty() => {
                self.may_want(name) && !is_refused(group.as_str())
            }
            Some(group) => {
                self.may_want(name)
                    && (groups.contains_key(group.as_str()) || self.topics.contains(name))
            }
            None => is_chosen(name),
        });
        for topic in topics.values_mut() {
            topic
                .lanes
                .retain(|lane| lane.group.as_ref().is_none_or(|group| groups.contains_key(group)));
        }
        for group in groups.values_mut() {
            group.topics.retain(|it| topics.contains_key(&it.topic));
        }
    }
}
