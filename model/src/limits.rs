//! The bounds of the queue model. Apply checks some of them, so all replicas must agree on those.

use std::{ops::RangeInclusive, time::Duration};

use crate::{Code, Result};

/// The body of one message.
pub const BODY_BYTES: usize = 4 << 20;
/// All messages of one send.
pub const REQUEST_BYTES: usize = 16 << 20;
/// Messages in one send.
pub const REQUEST_MESSAGES: usize = 1 << 14;
/// The keys and properties of all messages of one send. With the two above, it keeps a send within one log entry.
pub const REQUEST_VALUES: usize = 1 << 19;
/// Properties of one message; and likewise its keys.
pub const PROPERTIES: usize = 128;
/// The id, tag, keys, order key and properties of one message, together.
pub const METADATA_BYTES: usize = 32 << 10;
/// A topic's name.
pub const TOPIC_NAME_BYTES: usize = 127;
/// A group's name. Those of its retry and dead-letter topics are longer by their prefix.
pub const GROUP_NAME_BYTES: usize = 255;
/// A producer group's name.
pub const LABEL_BYTES: usize = 255;
/// A member's id.
pub const MEMBER_ID_BYTES: usize = 1024;
/// Queues in one topic.
pub const QUEUES: u32 = 1024;
/// Topics in a cluster; and likewise groups, and users. A user may create no more than remain free.
pub const NAMED_THINGS: u64 = 10_000;
/// Grants of one user.
pub const GRANTS: usize = 256;
/// Members of one group.
pub const MEMBERS: usize = 1024;
/// Topics of one member; and likewise groups of one client.
pub const SUBSCRIPTIONS: usize = 10_000;
/// The topics that a group's settings name.
pub const LEASED_TOPICS: usize = 128;
/// The retry delays of one group.
pub const RETRY_DELAYS: usize = 64;
/// The messages of one order key in one reply to a receive.
pub const KEY_BATCH: usize = 256;
/// The dead letters replayed in one call, so that one apply stays short.
pub const REPLAY_MESSAGES: u32 = 1024;
/// Gaps among a group's dead letters, which replaying or dropping chosen ones leaves.
pub const LETTER_GAPS: usize = 1024;
/// The queues of one source that a topic is copied from, with those of its groups' retries.
pub const LANES: usize = 4096;
/// Messages in one page of traces, leases or pending messages.
pub const PAGE_MESSAGES: usize = 256;
/// What is kept of a filter or a list that is only shown.
pub const REMARK_BYTES: usize = 1024;
/// What a trace keeps of a consumer's error, and the longest name that it keeps. It may do so for each message.
pub const STEP_TEXT_BYTES: usize = 256;
/// The text of a filter.
pub const FILTER_BYTES: usize = 64 << 10;
/// Nesting in a SQL filter.
pub const FILTER_DEPTH: usize = 64;
/// The delay of a message or of a retry.
pub const DELAY: Duration = Duration::from_hours(366 * 24);
/// A longer wait is cut to this.
pub const WAIT: Duration = Duration::from_secs(60);
/// A lease, or a queue lock.
pub const LEASE: Duration = Duration::from_hours(12);
/// Messages in one reply; and likewise receipts in one request.
pub const REPLY_MESSAGES: usize = 1 << 14;
/// A reply ends with the message that reaches this size.
pub const REPLY_BYTES: usize = 1 << 20;
/// Messages that one group has leased, or is waiting to retry, in one topic. At the limit it gets no new ones.
pub const OPEN_LEASES: u64 = 100_000;
/// The same for the messages that wait behind an order key. At the limit, a queue stops at the next such message.
pub const BLOCKED_MESSAGES: u64 = 100_000;
/// A body up to this size counts as part of its request: it is read without credentials, and never waits to be.
pub const UNCOUNTED_BYTES: usize = 4 << 10;
/// Undecided transactions in one topic.
pub const OPEN_TRANSACTIONS: u64 = 100_000;
/// The queues, offsets and members that one user may have every node keep in memory, unless it administers all.
pub const USER_ROWS: u64 = 200_000;
/// A user's secret.
pub const SECRET_BYTES: RangeInclusive<usize> = 8..=256;
/// Events in the audit trail.
pub const AUDIT_EVENTS: u64 = 100_000;
/// The same of one user, so that none can empty it of the others'.
pub const AUDIT_EVENTS_OF_USER: u64 = 10_000;
/// How many of a producer's latest requests are answered again when repeated.
pub const PRODUCER_WINDOW: u64 = 16;

/// For how long a secret still counts after its rotation, unless told otherwise.
pub const DEFAULT_OVERLAP: Duration = Duration::from_hours(1);
/// RocketMQ's delay levels, which are also the default waits between a group's retries.
pub const DELAY_LADDER_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
/// A pull that is tried again after this long leaves out its commit, which could undo a later one.
pub const RIDING_COMMIT: Duration = Duration::from_secs(1);
/// How long a pull or receive waits unless told otherwise.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(15);
/// How long a lease lasts unless told otherwise.
pub const DEFAULT_LEASE: Duration = Duration::from_secs(30);
/// How many messages a reply holds unless told otherwise.
pub const DEFAULT_MAX_MESSAGES: usize = 32;
/// The queues of a new topic unless told otherwise.
pub const DEFAULT_QUEUES: u32 = 4;
/// The age from which the default retention takes what every group has finished.
pub const DEFAULT_RETENTION_MS: u64 = millis(Duration::from_hours(72));

/// About the memory that a request's messages and their keys and properties take once decoded, besides their text.
pub const fn decoded_bytes(messages: usize, values: usize) -> usize {
    512 * messages + 96 * values
}

/// Fails with `TooLarge`, naming `what`, if `given` is past `limit`.
pub fn check_size(what: &str, given: usize, limit: usize) -> Result<()> {
    if given > limit {
        return Err(Code::TooLarge.because(format_args!("{what} is {given}; the limit is {limit}")));
    }
    Ok(())
}

/// Returns the duration in milliseconds, rounded up so that nothing happens early.
pub fn check_duration(what: &str, given: Duration, limit: Duration) -> Result<u64> {
    if given > limit {
        let (given, limit) = (given.as_millis(), limit.as_millis());
        return Err(Code::InvalidArgument
            .because(format_args!("{what} is {given} ms; the limit is {limit} ms")));
    }
    Ok(millis(given))
}

/// A duration in milliseconds, rounded up so that nothing happens early.
pub const fn millis(duration: Duration) -> u64 {
    duration
        .as_secs()
        .saturating_mul(1000)
        .saturating_add(duration.subsec_nanos().div_ceil(1_000_000) as u64)
}

/// A number of messages to return: at least one, and cut to the limit.
pub fn check_max_messages(given: usize) -> Result<usize> {
    match given {
        0 => {
            Err(Code::InvalidArgument
                .because("the number of messages asked for must be at least 1"))
        }
        _ => Ok(given.min(REPLY_MESSAGES)),
    }
}
