//! Times and durations as the wire has them, where any part may be negative or huge.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use holdfast_broker::limits::millis;
use prost_types::Timestamp;

#[expect(clippy::disallowed_methods, reason = "the protocol carries this node's time")]
pub(super) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, millis)
}

/// Milliseconds since the Unix epoch, rounded up so that nothing is early. `None` before the epoch.
pub(super) fn epoch_ms(Timestamp { seconds, nanos }: Timestamp) -> Option<u64> {
    duration(prost_types::Duration { seconds, nanos }).map(millis)
}

pub(super) fn timestamp(epoch_ms: u64) -> Timestamp {
    let prost_types::Duration { seconds, nanos } = wire_duration(Duration::from_millis(epoch_ms));
    Timestamp { seconds, nanos }
}

/// `None` if it is negative.
pub(super) fn duration(wire: prost_types::Duration) -> Option<Duration> {
    Some(Duration::new(wire.seconds.try_into().ok()?, wire.nanos.try_into().ok()?))
}

pub(super) fn wire_duration(duration: Duration) -> prost_types::Duration {
    let seconds = duration.as_secs().try_into().unwrap_or(i64::MAX);
    prost_types::Duration { seconds, nanos: duration.subsec_nanos().cast_signed() }
}

/// Reads a `grpc-timeout` header, such as `3000m`.
pub(super) fn timeout(header: &str) -> Option<Duration> {
    let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_timestamp_is_read_or_refused() {
        for (seconds, nanos, want) in [
            (1, 2_000_000, Some(1002)),
            (1, 1, Some(1001)),
            (i64::MAX, i32::MAX, Some(u64::MAX)),
            (-1, 0, None),
            (0, -1, None),
        ] {
            assert_eq!(epoch_ms(Timestamp { seconds, nanos }), want, "{seconds} s, {nanos} ns");
        }
        assert_eq!(timestamp(1002), Timestamp { seconds: 1, nanos: 2_000_000 });
    }

    #[test]
    fn timeouts() {
        for (header, want_ms) in [
            ("3S", Some(3000)),
            ("2999000u", Some(2999)),
            ("2M", Some(120_000)),
            ("4294967295H", Some(4_294_967_295 * 3_600_000)),
            ("", None),
            ("S", None),
            ("-1S", None),
            ("3é", None),
        ] {
            assert_eq!(timeout(header), want_ms.map(Duration::from_millis), "{header}");
        }
    }
}
