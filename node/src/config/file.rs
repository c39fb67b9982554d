//! Reads a TOML config file into the values of flags, so that both pass through the same parsers.

use std::{collections::BTreeMap, error::Error, ffi::OsString, fs, path::Path};

use toml::de::{DeTable, DeValue};

use super::{flags, parse_values};
use crate::parse::nearest;

/// The values given to each flag, by its long name.
pub(super) type Values = BTreeMap<String, Vec<OsString>>;

/// Flags that say what to do with a file, and so cannot stand in one.
const NOT_KEYS: [&str; 2] = ["config", "check"];

pub(super) fn read(path: &Path) -> Result<Values, String> {
    let bytes =
        fs::read(path).map_err(|error| format!("cannot read config file {path:?}: {error}"))?;
    parse(&bytes).map_err(|cause| format!("config file {path:?}, {cause}"))
}

fn parse(bytes: &[u8]) -> Result<Values, String> {
    let at = |position: usize, cause: &str| {
        let line = 1 + bytes.iter().take(position).filter(|byte| **byte == b'\n').count();
        format!("line {line}: {cause}")
    };
    let text = str::from_utf8(bytes).map_err(|error| error.valid_up_to());
    let text = text.and_then(|text| text.find('\0').map_or(Ok(text), Err));
    let text =
        text.map_err(|position| at(position, "the text is not UTF-8; save the file as UTF-8"))?;
    let table = DeTable::parse(text)
        .map_err(|error| at(error.span().unwrap_or_default().start, error.message()))?;

    let mut values = Values::new();
    for (key, value) in table.get_ref() {
        let wrong = |cause: String| at(key.span().start, &cause);
        let name = flag_named(key.get_ref()).map_err(wrong)?;
        let words = words(value.get_ref()).and_then(|words| checked(&name, words));
        let words = words.map_err(|cause| wrong(format!("{name}: {cause}")))?;
        if values.insert(name.clone(), words).is_some() {
            return Err(wrong(format!("{name} is given twice")));
        }
    }
    Ok(values)
}

/// Takes `data_dir` as well as `data-dir`.
fn flag_named(key: &str) -> Result<String, String> {
    let name = key.replace('_', "-");
    let flags = flags();
    let known = flags.get_arguments().filter_map(clap::Arg::get_long);
    let known: Vec<_> = known.filter(|known| !NOT_KEYS.contains(known)).collect();
    if known.contains(&name.as_str()) {
        return Ok(name);
    }
    Err(match nearest(&name, known) {
        Some(nearest) => format!("unknown key {key:?}; did you mean {nearest:?}?"),
        None => format!(
            "unknown key {key:?}; the keys are the flags of `holdfast serve`, with no sections"
        ),
    })
}

/// A list repeats its flag, and a table stands for a list of `key=value`.
fn words(value: &DeValue<'_>) -> Result<Vec<String>, String> {
    match value {
        DeValue::Array(items) => items.iter().map(|item| word(item.get_ref())).collect(),
        DeValue::Table(entries) => entries
            .iter()
            .map(|(key, value)| Ok(format!("{}={}", key.get_ref(), word(value.get_ref())?)))
            .collect(),
        single => Ok(vec![word(single)?]),
    }
}

fn word(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(truth) => Ok(truth.to_string()),
        other => {
            Err(format!("expected text, a number, true or false, and found {}", other.type_str()))
        }
    }
}

/// Parses one key on its own, so that an error can name its line.
fn checked(name: &str, words: Vec<String>) -> Result<Vec<OsString>, String> {
    let words: Vec<_> = words.into_iter().map(OsString::from).collect();
    let Err(error) = parse_values(&[(name.to_owned(), words.clone())].into()) else {
        return Ok(words);
    };
    Err(match error.source() {
        Some(cause) => cause.to_string(),
        None if words.len() > 1 => "expected one value, and found a list".into(),
        None => {
            let text = error.to_string();
            let first_paragraph =
                text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            first_paragraph.split_whitespace().collect::<Vec<_>>().join(" ")
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_file_is_read_as_people_write_it() {
        let text = "\u{feff}# A node\r\n\r\nid = 2\r\ndata_dir = 'd'\r\nlisten = [' a:1 ', 'b:2, c:3']\r\n\
                    heartbeat = '1.5s'\r\nmemory = '1 GiB'\r\nlong-polling = false\r\nmax-held-pulls = 1_000\r\n\
                    [peers]\r\n1 = 'a:5'\r\n2 = 'b:5'";
        let settings = parse_values(&parse(text.as_bytes()).unwrap()).unwrap();
        assert_eq!((settings.id, settings.data_dir.to_str()), (2, Some("d")));
        assert_eq!(settings.listen(), ["a:1", "b:2", "c:3"]);
        assert_eq!((settings.heartbeat, settings.memory()), (Duration::from_millis(1500), 1 << 30));
        assert_eq!((settings.long_polling, settings.max_held_pulls), (false, Some(1000)));
        assert_eq!(settings.peers(), [(1, "a:5".into()), (2, "b:5".into())].into());
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, want) in [
            (
                &b"id = 1\nhartbeat = '1s'"[..],
                r#"line 2: unknown key "hartbeat"; did you mean "heartbeat"?"#,
            ),
            (b"\n\nheartbeat = 50", r#"line 3: heartbeat: "50" is not a duration"#),
            (b"heartbeat = 50ms", "line 1: string values must be quoted"),
            (b"memory = 256", "line 1: memory: \"256\" is below the least budget"),
            (b"id = [1, 2]", "line 1: id: expected one value"),
            (b"id = -1", "line 1: id: \"-1\" is not a node id"),
            (b"log-format = 'xml'", "possible values: text, json"),
            (b"data-dir = 'a'\ndata_dir = 'b'", "line 2: data-dir is given twice"),
            (b"[zzz]\nid = 1", "with no sections"),
            (b"\xff\xfei\0d\0", "line 1: the text is not UTF-8"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(want), "{error}");
        }
    }
}
