//! Durations, sizes, times and addresses, as people type them into flags and config files.

use std::time::Duration;

use bytesize::ByteSize;
use holdfast_broker::limits;
use holdfast_proto::v1::Position;
use jiff::{Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};

/// Reads `500ms`, `1.5s`, `72h` or `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    // The library would take `5M` for five months, which a user who meant minutes would not notice.
    if text.ends_with('M') {
        return Err(format!("{text:?} is ambiguous: write `m` for minutes, or `months`"));
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| format!("{text:?} is not a duration such as 500ms, 1.5s, 10m or 72h"))
}

/// [`duration`], in milliseconds. Rounded up, since 0 often means "no limit".
pub fn millis(text: &str) -> Result<u64, String> {
    let millis = Some(limits::millis(duration(text)?)).filter(|millis| *millis < u64::MAX);
    millis.ok_or_else(|| format!("{text:?} is too long"))
}

/// Reads `4096`, `10GB` (powers of 1,000) or `1.5 GiB` (powers of 1,024), in bytes.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    match text.parse::<ByteSize>() {
        Ok(ByteSize(u64::MAX)) => Err(format!("{text:?} is too large")),
        Ok(ByteSize(bytes)) => Ok(bytes),
        Err(_) => Err(format!("{text:?} is not a size such as 4096, 512KiB or 10GB")),
    }
}

/// Reads a time or a bare date, in milliseconds since the Unix epoch. Without a zone it is local.
pub fn time(text: &str) -> Result<u64, String> {
    time_in(text.trim(), TimeZone::system())
}

fn time_in(text: &str, local: TimeZone) -> Result<u64, String> {
    let zoned = || text.parse::<ZonedDateTime>();
    let civil = || text.parse::<DateTime>()?.to_zoned_datetime(local);
    let time = text
        .parse::<Timestamp>()
        .or_else(|_| zoned().or_else(|_| civil()).map(|time| time.timestamp()));
    let time = time.map_err(|_| {
        format!("{text:?} is not a time such as 2026-03-01, 2026-03-01T09:30 or 2026-03-01T09:30:00+01:00")
    })?;
    time.as_millisecond().try_into().map_err(|_| format!("{text:?} is before 1970"))
}

/// Reads `earliest`, `latest` or a [`time`].
pub fn position(text: &str) -> Result<Position, String> {
    match text.trim().to_lowercase().as_str() {
        "earliest" => Ok(Position::EARLIEST),
        "latest" => Ok(Position::LATEST),
        _ => time(text)
            .map(Position::time_ms)
            .map_err(|error| format!("{error}, nor `earliest` or `latest`")),
    }
}

/// The items of a list. Semicolons separate too, as in RocketMQ's address lists.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty())
}

/// Checks the form `host:port`, where an IPv6 host stands in brackets.
pub fn address(text: &str) -> Result<String, String> {
    let text = text.trim();
    let authority = text.parse::<http::uri::Authority>().ok().filter(|_| !text.contains('@'));
    match authority {
        Some(parts) if !parts.host().is_empty() && parts.port().is_some() => Ok(text.to_owned()),
        _ => Err(format!("{text:?} is not host:port, such as 127.0.0.1:9876")),
    }
}

/// Reads a [`list`] of one [`address`] or more.
pub fn addresses(text: &str) -> Result<Vec<String>, String> {
    let addresses: Vec<_> =
        list(text).flat_map(str::split_whitespace).map(address).collect::<Result<_, _>>()?;
    if addresses.is_empty() { Err("no address is given".into()) } else { Ok(addresses) }
}

/// The known word that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Bounded, since the word may come from a stranger.
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = known.into_iter().map(|candidate| (strsim::jaro(&word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Rewrites serde's "unknown field" message to name the nearest right key. Others pass unchanged.
pub fn with_nearest_key(message: &str) -> String {
    let suggestion = || {
        let (key, known) = message.strip_prefix("unknown field `")?.rsplit_once("`, expected ")?;
        let nearest = nearest(key, known.split('`').skip(1).step_by(2))?;
        Some(format!("unknown key {key:?}; did you mean {nearest:?}?"))
    };
    suggestion().unwrap_or_else(|| message.to_owned())
}

#[cfg(test)]
mod tests {
    use jiff::tz::offset;

    use super::*;

    #[test]
    fn durations() {
        for (text, want) in [
            ("500ms", Some(500)),
            (" 1.5s ", Some(1500)),
            ("72h", Some(259_200_000)),
            ("72 H", Some(259_200_000)),
            ("1h 30m", Some(5_400_000)),
            ("0", Some(0)),
            ("1us", Some(1)),
            ("15", None),
            ("5M", None),
            ("-1s", None),
            ("1,5s", None),
            ("", None),
        ] {
            assert_eq!(millis(text).ok(), want, "{text:?}");
        }
    }

    #[test]
    fn sizes() {
        for (text, want) in [
            ("4096", Some(4096)),
            ("10GB", Some(10_000_000_000)),
            ("10 GiB", Some(10 << 30)),
            ("1.5kib", Some(1536)),
            ("1,5GB", None),
            ("-1", None),
            ("99999999PB", None),
            ("GB", None),
        ] {
            assert_eq!(size(text).ok(), want, "{text:?}");
        }
    }

    #[test]
    fn times() {
        const HOUR: u64 = 3_600_000;
        for (text, want) in [
            ("1970-01-02T00:00:00Z", Some(24 * HOUR)),
            ("1970-01-02 00:00:00.5+01:00", Some(23 * HOUR + 500)),
            ("1970-01-02", Some(22 * HOUR)),
            ("1970-01-02 03:00", Some(25 * HOUR)),
            ("1969-12-01", None),
            ("01/02/2026", None),
            ("2026-02-30", None),
        ] {
            assert_eq!(time_in(text, TimeZone::fixed(offset(2))).ok(), want, "{text:?}");
        }
    }

    #[test]
    fn address_lists() {
        assert_eq!(addresses(" a:1, b:2;[::1]:3 c:4,").unwrap(), ["a:1", "b:2", "[::1]:3", "c:4"]);
        for bad in ["", " , ", "a", "a:", ":1", "a:65536", "http://a:1", "me@a:1", "::1:3"] {
            assert!(addresses(bad).is_err(), "{bad:?}");
        }
    }
}
