//! The answer to a request that has no meaning here. It says what to do instead.

use crate::remoting::wire::{Command, code::reply};

pub(super) fn of(code: i32) -> Command {
    let instead = match code {
        25 | 318 | 5001 => "a node's settings are the flags of `holdfast serve`",
        205 | 327 => "use `holdfast topic update --permission`, or stop the node, which drains it",
        100 | 101 | 219 => "a name server has no settings; `holdfast topic info` shows a topic's",
        321 | 354 | 355 => {
            "use `holdfast consume` to read a queue, and `holdfast inspect` to check a store"
        }
        323 => "use `holdfast message commit` or `holdfast message rollback`",
        353 => "use `holdfast user revoke`",
        513 => {
            "there are no static topics: every node serves the queues of `holdfast topic create`"
        }
        902 | 903 => "use `holdfast cluster add` or `holdfast cluster remove`",
        1002 | 1005 => "use `holdfast cluster status`, or `holdfast cluster transfer-leader`",
        901 | 904..=908 | 1001..=1018 => "Raft does the replication; use `holdfast cluster status`",
        2001..=2003 => "use `holdfast group update --max-rate` to slow a group",
        200_052 | 200_056 => "use `holdfast group info` and `holdfast consume`",
        200_070..=200_079 => "there are no lite topics yet; use `holdfast topic create`",
        _ => "`holdfast --help` lists what there is",
    };
    let remark = format!("request type {code} is not supported by Holdfast: {instead}");
    Command::reply(reply::NOT_SUPPORTED).with_remark(remark)
}
