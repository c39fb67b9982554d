//! What a client is told when its request fails. Some clients mistake some errors for answers.

use holdfast_broker::Code;

use super::wire::{
    Language,
    code::{reply, request},
};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Response {
    Reply(i32),
    /// Let the request time out.
    Silence,
    /// Close the connection.
    HangUp,
}

/// `is_in_vain` if another node would do no better.
pub(super) fn response(
    request: i32,
    language: Language,
    error: Code,
    is_in_vain: bool,
) -> Response {
    let is_send = matches!(request, request::SEND | request::SEND_SHORT | request::SEND_BATCH);
    match (request, reply_code(error)) {
        // Java 4.9 and C++ would take any reply for "no offset", and skip the backlog.
        (request::QUERY_OFFSET, reply::UNAVAILABLE | reply::BUSY) => Response::HangUp,
        (request::QUERY_OFFSET, _) if error == Code::LimitReached => Response::HangUp,
        // After a reply, a client would not try its other name servers.
        (request::ROUTE, reply::UNAVAILABLE) => Response::HangUp,
        // Java tries an asynchronous send again after a reset, but after no reply. The reset fails its other sends too.
        _ if is_send
            && !is_in_vain
            && language == Language::Java
            && matches!(error, Code::Unavailable | Code::OutcomeUnknown) =>
        {
            Response::HangUp
        }
        // Go would take any reply for success, and drop the message.
        (request::SEND_BACK, _) if language == Language::Go => Response::Silence,
        (_, reply::INVALID_PARAMETER) if is_send => Response::Reply(reply::ILLEGAL_MESSAGE),
        (_, code) => Response::Reply(code),
    }
}

fn reply_code(error: Code) -> i32 {
    match error {
        Code::InvalidArgument | Code::InvalidName | Code::InvalidReceipt | Code::TooLarge => {
            reply::INVALID_PARAMETER
        }
        Code::InvalidFilter => reply::BAD_FILTER,
        Code::TopicNotFound => reply::NO_SUCH_TOPIC,
        Code::GroupNotFound => reply::NO_SUCH_GROUP,
        Code::NotFound | Code::UserNotFound => reply::NOT_FOUND,
        Code::Unauthenticated | Code::Forbidden | Code::TopicClosed => reply::NO_PERMISSION,
        Code::TooManyHolds | Code::RateLimited => reply::BUSY,
        // A producer that waits for its sends tries another node after this code.
        Code::Unavailable | Code::OutcomeUnknown | Code::Overloaded | Code::DiskFull => {
            reply::UNAVAILABLE
        }
        Code::QueueNotFound
        | Code::Conflict
        | Code::LimitReached
        | Code::StaleGeneration
        | Code::StaleReceipt
        | Code::SequenceGap
        | Code::WrongCluster
        | Code::ProducerExpired => reply::SYSTEM_ERROR,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_client_is_told_what_it_would_misread() {
        use {Language::*, Response::*};
        for (case, request, language, error, want) in [
            ("an offset without a quorum", request::QUERY_OFFSET, Java, Code::Unavailable, HangUp),
            (
                "the maximum without a quorum",
                request::MAX_OFFSET,
                Other,
                Code::Unavailable,
                Reply(14),
            ),
            ("an offset past a quota", request::QUERY_OFFSET, Java, Code::LimitReached, HangUp),
            ("a send over its rate", request::SEND, Java, Code::RateLimited, Reply(2)),
            ("a send-back from Go", request::SEND_BACK, Go, Code::OutcomeUnknown, Silence),
            ("a send-back from Java", request::SEND_BACK, Java, Code::OutcomeUnknown, Reply(14)),
            ("a send that may be retried", request::SEND, Go, Code::Overloaded, Reply(14)),
            ("a send from Java that may", request::SEND_SHORT, Java, Code::Unavailable, HangUp),
            ("a send that may not", request::SEND_SHORT, Java, Code::TooLarge, Reply(13)),
        ] {
            assert_eq!(response(request, language, error, false), want, "{case}");
        }
    }
}
