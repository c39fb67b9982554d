//! Cuts SQL text into tokens.

use super::{SyntaxError, value::Number};
use crate::error::quoted;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    /// As written.
    pub(super) text: &'a str,
    /// The byte offset at which it starts.
    pub(super) at: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// A keyword, in upper case, or a symbol.
    Fixed(&'static str),
    Name,
    Text(String),
    Number(Number),
    End,
}

const KEYWORDS: [&str; 12] = [
    "AND",
    "OR",
    "NOT",
    "IS",
    "NULL",
    "TRUE",
    "FALSE",
    "BETWEEN",
    "IN",
    "CONTAINS",
    "STARTSWITH",
    "ENDSWITH",
];

/// Each comes before the shorter ones that it starts with.
const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];

/// The first token at or after the byte offset `from`.
pub(super) fn next(source: &str, from: usize) -> Result<Token<'_>, SyntaxError> {
    let at = skip_blanks(source, from)?;
    let rest = &source[at..];
    let (kind, length) = scan(rest).map_err(|problem| SyntaxError::new(at, problem))?;
    Ok(Token { kind, text: &rest[..length], at })
}

fn skip_blanks(source: &str, from: usize) -> Result<usize, SyntaxError> {
    let mut rest = &source[from..];
    loop {
        rest = rest.trim_start();
        let at = source.len() - rest.len();
        if let Some(comment) = rest.strip_prefix("--") {
            rest = comment.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if let Some(comment) = rest.strip_prefix("/*") {
            (_, rest) = comment
                .split_once("*/")
                .ok_or_else(|| SyntaxError::new(at, "this comment is never closed"))?;
        } else {
            return Ok(at);
        }
    }
}

/// The token that `rest` starts with, and its length.
fn scan(rest: &str) -> Result<(Kind, usize), String> {
    match rest.as_bytes() {
        [] => Ok((Kind::End, 0)),
        [b'\'', ..] => text(rest),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest),
        [first, ..] if is_in_name(*first) => Ok(word(rest)),
        [b'!', b'=', ..] => Err("write <> for \"not equal\"".into()),
        [b'"', ..] => Err("strings take single quotes".into()),
        _ => match SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
            Some(symbol) => Ok((Kind::Fixed(symbol), symbol.len())),
            None => {
                Err(format!("unexpected character {}", quoted(&rest[..rest.ceil_char_boundary(1)])))
            }
        },
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

fn word(rest: &str) -> (Kind, usize) {
    let length = rest.bytes().take_while(|byte| is_in_name(*byte)).count();
    let keyword =
        KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(&rest[..length]));
    (keyword.map_or(Kind::Name, Kind::Fixed), length)
}

fn text(rest: &str) -> Result<(Kind, usize), String> {
    // A doubled quote reads as one string closing and the next opening at once.
    let mut length = 0;
    while let Some(inside) = rest[length..].strip_prefix('\'') {
        length += inside.find('\'').ok_or("this string is never closed")? + 2;
    }
    Ok((Kind::Text(rest[1..length - 1].replace("''", "'")), length))
}

fn number(rest: &str) -> Result<(Kind, usize), String> {
    let bytes = rest.as_bytes();
    let after_digits =
        |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = after_digits(0);
    let fraction = if bytes.get(whole) == Some(&b'.') { after_digits(whole + 1) } else { whole };
    let end = match bytes[fraction..] {
        [b'e' | b'E', b'0'..=b'9', ..] => after_digits(fraction + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => after_digits(fraction + 2),
        _ => fraction,
    };
    let (number, length) = if end == whole {
        let suffix = usize::from(matches!(bytes.get(end), Some(b'l' | b'L')));
        (rest[..end].parse().ok().map(Number::integer), end + suffix)
    } else {
        (rest[..end].parse().ok().filter(|float: &f64| float.is_finite()).map(Number::Double), end)
    };
    Ok((Kind::Number(number.ok_or("this number is out of range")?), length))
}
