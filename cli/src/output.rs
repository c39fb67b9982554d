//! All that the commands print. Users' text is escaped wherever a person reads it, so that a
//! message can neither steer a terminal nor forge a row.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
    time::Duration,
};

use anyhow::Result;
use bytesize::ByteSize;
use holdfast_client::{StoredMessage, proto::Message};
use holdfast_node::json;
use tabwriter::TabWriter;

/// How much of a body a table shows.
const BODY_CHARS: usize = 80;

/// The reader of standard output has gone.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct Closed;

pub(crate) fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

/// Tells the user something on standard error, which keeps it out of pipes.
pub(crate) fn note(text: impl Display) {
    let lines: String = text.to_string().lines().map(line).collect();
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// Appends a message as one line: its JSON, or its body. A pipe gets the body's very bytes.
pub(crate) fn append_message(
    buffer: &mut Vec<u8>,
    message: StoredMessage,
    as_json: bool,
) -> Result<()> {
    static TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
    if as_json {
        serde_json::to_writer(&mut *buffer, &json::Message::from(message))?;
    } else if *TERMINAL {
        buffer.extend(printable(&String::from_utf8_lossy(message.body())).as_bytes());
    } else {
        buffer.extend(message.body());
    }
    buffer.push(b'\n');
    Ok(())
}

/// The text, with control characters and those that reorder a line spelt out.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub(crate) fn line(text: impl Display) -> String {
    printable(&text.to_string()) + "\n"
}

/// One row of a [`table`], from values of any printable types.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;

/// Aligned columns under the words of `header`.
pub(crate) fn table(header: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    columns(std::iter::once(header.split(' ').map(str::to_owned).collect()).chain(rows))
}

/// Aligned columns. An empty cell shows a dash.
pub(crate) fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let cell = |text: &String| if text.is_empty() { "-".into() } else { printable(text) };
    let text: String = rows
        .into_iter()
        .map(|row| row.iter().map(cell).collect::<Vec<_>>().join("\t") + "\n")
        .collect();
    let mut aligned = TabWriter::new(Vec::new());
    aligned.write_all(text.as_bytes()).expect("it writes to memory");
    String::from_utf8_lossy(&aligned.into_inner().expect("it writes to memory")).into_owned()
}

/// The header of [`message_row`].
pub(crate) const MESSAGE_HEADER: &str = "QUEUE OFFSET STORED TAG KEYS BODY";

pub(crate) fn message_row(message: &StoredMessage) -> Vec<String> {
    let stored = json::time(message.stored_at_ms);
    [row![message.queue, message.offset, stored], content_row(message.content())].concat()
}

/// The last three columns of that.
pub(crate) fn content_row(content: &Message) -> Vec<String> {
    let body = match std::str::from_utf8(&content.body) {
        Ok(text) => match text.char_indices().nth(BODY_CHARS) {
            Some((end, _)) => format!("{}… ({} bytes)", &text[..end], text.len()),
            None => text.to_owned(),
        },
        Err(_) => format!("({} binary bytes)", content.body.len()),
    };
    row![content.tag, content.keys.join(","), body]
}

pub(crate) fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(crate) fn duration(millis: u64) -> String {
    humantime::format_duration(Duration::from_millis(millis)).to_string().replace(' ', "")
}

/// To the second, unless it is less.
pub(crate) fn age(millis: u64) -> String {
    duration(if millis < 1000 { millis } else { millis / 1000 * 1000 })
}

/// Bytes, which may be a rate.
#[expect(clippy::cast_possible_truncation, reason = "it is only shown")]
pub(crate) fn size(bytes: f64) -> ByteSize {
    ByteSize(bytes.round() as u64)
}

/// Says how to go on, if a list was cut short.
pub(crate) fn note_more(next: Option<&String>) {
    next.inspect(|next| note(format_args!("there may be more: add --after {next}")));
}

/// `1 message`, `2 messages`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_leave_its_place() {
        let rows = [row!["\x1b[2J\tx\n\u{202e}", 1], row!["日本", ""]];
        let want =
            "A                       B\n\\u{1b}[2J\\tx\\n\\u{202e}  1\n日本                    -\n";
        assert_eq!(table("A B", rows), want);
    }
}
