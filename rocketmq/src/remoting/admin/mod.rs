//! What `mqadmin`, the dashboard and the exporter ask. They repeat most commands for each broker name or node, so
//! each is safe to repeat.

mod acls;
mod clients;
mod groups;
mod node;
mod progress;
mod refusal;
mod topics;
mod users;

use futures::{FutureExt, future::BoxFuture};
use holdfast_broker::{Code, Result};

use super::{
    dispatch::Call,
    wire::{Command, code::request},
};

pub(super) fn handle(call: Call) -> BoxFuture<'static, Result<Command>> {
    match call.request.code {
        request::TOPIC_LIST | request::TOPICS_OF_CLUSTER => topics::list(call, |_| true).boxed(),
        request::SYSTEM_TOPICS | request::SYSTEM_TOPICS_OF_BROKER => {
            topics::list(call, |name| name.to_ascii_lowercase().starts_with("rmq_sys_")).boxed()
        }
        request::TOPIC_CONFIG => topics::config(call).boxed(),
        request::TOPIC_CONFIGS => topics::configs(call).boxed(),
        request::PUT_TOPIC => topics::put(call).boxed(),
        request::PUT_TOPICS => topics::put_all(call).boxed(),
        request::DELETE_TOPIC | request::DELETE_ROUTE => topics::delete(call).boxed(),
        request::PUT_SETTING | request::GET_SETTING => topics::order_setting(call).boxed(),

        request::GROUP_CONFIG => groups::config(call).boxed(),
        request::GROUP_CONFIGS => groups::configs(call).boxed(),
        request::PUT_GROUP | request::PUT_GROUPS => groups::put(call).boxed(),
        request::SET_CONSUME_MODE => groups::set_mode(call).boxed(),
        request::DELETE_GROUP => groups::delete(call).boxed(),
        request::GROUPS_OF_TOPIC => groups::of_topic(call).boxed(),
        request::TOPICS_OF_GROUP => groups::topics(call).boxed(),

        request::TOPIC_STATS => progress::of_topic(call).boxed(),
        request::CONSUME_STATS => progress::of_group(call).boxed(),
        request::ALL_CONSUME_STATS => progress::of_all_groups(call).boxed(),
        request::STATS => progress::rates(call).boxed(),

        request::CONSUMER_CONNECTIONS => clients::consumers(call).boxed(),
        request::PRODUCER_CONNECTIONS => clients::producers_of_group(call).boxed(),
        request::PRODUCERS => clients::producers(call).boxed(),
        request::RUNNING_INFO | request::CONSUME_DIRECTLY => clients::ask_consumer(call).boxed(),

        request::RUNTIME_INFO => node::figures(call).boxed(),
        request::BROKER_CONFIG | request::NAME_SERVER_CONFIG => node::config(call).boxed(),
        request::CLEAN_QUEUES
        | request::CLEAN_TOPICS
        | request::CLEAN_LOG
        | request::DELETE_SETTING => node::nothing_to_clean(call).boxed(),

        request::CREATE_USER => users::create(call).boxed(),
        request::UPDATE_USER => users::update(call).boxed(),
        request::DELETE_USER => users::delete(call).boxed(),
        request::GET_USER | request::LIST_USERS => users::show(call).boxed(),
        request::CREATE_ACL | request::UPDATE_ACL => acls::put(call).boxed(),
        request::DELETE_ACL => acls::delete(call).boxed(),
        request::GET_ACL | request::LIST_ACLS => acls::show(call).boxed(),

        other => std::future::ready(Ok(refusal::of(other))).boxed(),
    }
}

fn done_unless_missing<T>(deleted: Result<T>) -> Result<Command> {
    let missing = [Code::TopicNotFound, Code::GroupNotFound, Code::UserNotFound];
    match deleted {
        Err(error) if !missing.contains(&error.code) => Err(error),
        _ => Ok(Command::success()),
    }
}
