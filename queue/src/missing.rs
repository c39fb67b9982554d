//! The refusals that apply and the view both give.

use holdfast_model::{Code, Error, GroupName, QueueId, Result, TopicName};

pub fn no_such_topic(name: &TopicName) -> Error {
    Code::TopicNotFound.because(format_args!("there is no topic {name}"))
}

pub fn no_such_group(name: &GroupName) -> Error {
    Code::GroupNotFound.because(format_args!("there is no group {name}"))
}

pub fn check_queue(name: &TopicName, queues: u32, QueueId(queue): QueueId) -> Result<()> {
    if queue >= queues {
        let last = queues - 1;
        return Err(Code::QueueNotFound
            .because(format_args!("topic {name} has queues 0 to {last}, not {queue}")));
    }
    Ok(())
}

pub fn no_such_transaction() -> Error {
    Code::NotFound.because("there is no such transaction, or it ended over an hour ago")
}

pub fn no_topic_for_letter(name: &TopicName) -> Error {
    Code::TopicNotFound.because(format_args!(
        "the next dead letter came from topic {name}, which has been deleted, so it is kept: create \
         the topic again, or drop the letter"
    ))
}

pub fn just_changed(name: &TopicName) -> Error {
    Code::Unavailable
        .because(format_args!("topic {name} has just been created, changed or deleted; try again"))
}
