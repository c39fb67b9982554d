//! Reads the messages of `produce` from lines, as editors and shells really write them.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use holdfast_client::proto::{self, OutgoingMessage};
use holdfast_node::json;

/// Room for the largest body even when JSON spells each of its bytes as `\u0000`.
const MAX_LINE_BYTES: u64 = 32 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// Each line is a body
    Lines,
    /// Each line is a message object, as `consume --json` prints them
    Jsonl,
}

impl Format {
    pub(crate) fn message(self, line: Vec<u8>) -> Result<OutgoingMessage> {
        match self {
            Self::Lines => {
                let message = Some(proto::Message { body: line.into(), ..Default::default() });
                Ok(OutgoingMessage { message, ..Default::default() })
            }
            Self::Jsonl => json::parse::<json::NewMessage>(&line)
                .and_then(TryInto::try_into)
                .map_err(|error| anyhow!(error)),
        }
    }
}

/// The lines that are not blank, each with its number, and without byte order mark or line ending.
pub(crate) fn lines(mut input: impl BufRead) -> impl Iterator<Item = (u64, Result<Vec<u8>>)> {
    (1..)
        .map_while(move |number| Some((number, next_line(&mut input, number == 1).transpose()?)))
        .filter(|(_, line)| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()))
}

fn next_line(input: &mut impl BufRead, first: bool) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let read = input
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .context("cannot read standard input")?;
    if read == 0 {
        return Ok(None);
    }
    ensure!((read as u64) < MAX_LINE_BYTES, "it is longer than {MAX_LINE_BYTES} bytes");
    if first && (line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff")) {
        bail!("the input is UTF-16: convert it with `iconv -f UTF-16 -t UTF-8`");
    }
    if first && !line.ends_with(b"\n") && line.trim_ascii().contains(&b'\r') {
        bail!("the lines end in a bare CR: convert them with `tr '\\r' '\\n'`");
    }
    while line.pop_if(|last| matches!(last, b'\n' | b'\r')).is_some() {}
    // Not on the first line alone: `cat` leaves one where each file began.
    if line.starts_with(BYTE_ORDER_MARK) {
        line.drain(..BYTE_ORDER_MARK.len());
    }
    Ok(Some(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_numbered_as_an_editor_shows_them() {
        let input = &b"\xef\xbb\xbfone\r\n\r\n  \n two \n\xef\xbb\xbf\xff\x00"[..];
        let read: Vec<_> = lines(input).map(|(number, line)| (number, line.unwrap())).collect();
        assert_eq!(read, [(1, b"one".to_vec()), (4, b" two ".to_vec()), (5, b"\xff\x00".to_vec())]);
    }

    #[test]
    fn input_that_would_be_misread_is_refused() {
        for (input, want) in [(&b"\xff\xfea\0\n\0"[..], "UTF-16"), (b"one\rtwo\r", "bare CR")] {
            let error = lines(input).next().unwrap().1.unwrap_err();
            assert!(error.to_string().contains(want), "{error}");
        }
    }
}
