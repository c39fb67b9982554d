//! Compiles any text as a filter, and tries it on a message.

use holdfast_fuzz::{join, split};

use super::Filter;
use crate::{Code, Message};

/// The filter's text, and a message with the values that follow it.
fn read(input: &[u8]) -> (String, Message) {
    let mut parts = split(input).map(|part| String::from_utf8_lossy(part).into_owned());
    let mut next = || parts.next().unwrap_or_default();
    let text = next();
    let message = Message {
        tag: next(),
        properties: [("a".into(), next()), ("b".into(), next())].into(),
        keys: vec![next()],
        id: next(),
        order_key: next(),
        attributes: [("DELAY", next())].into_iter().collect(),
        ..Message::default()
    };
    (text, message)
}

fn assert_survives_the_wire(filter: &Filter) {
    let bytes = postcard::to_stdvec(filter).unwrap();
    assert_eq!(&postcard::from_bytes::<Filter>(&bytes).unwrap(), filter);
}

fn tags(input: &[u8]) -> Option<()> {
    let (text, message) = read(input);
    let filter = Filter::tags(&text).ok()?;
    assert_eq!(Filter::tags(&filter.to_string()).unwrap(), filter);
    assert_survives_the_wire(&filter);
    assert!(!filter.matches(&message) || filter.matches_all() || text.contains(&message.tag));
    Some(())
}

fn sql(input: &[u8]) -> Option<()> {
    let (text, message) = read(input);
    let filter = Filter::sql(&text).inspect_err(|error| {
        let position: usize = error.message.split([' ', ':']).nth(5).unwrap().parse().unwrap();
        assert!((1..=text.chars().count() + 1).contains(&position), "{error}");
        assert!(error.code == Code::InvalidFilter && error.message.len() < 2048, "{error}");
    });
    let filter = filter.ok()?;
    assert_survives_the_wire(&filter);
    // These are deeper, and may be too deep.
    let matches = |text: String| Filter::sql(&text).ok().map(|it| it.matches(&message));
    let holds = filter.matches(&message);
    assert!(!(matches(format!("NOT ({text}\n)"))? && holds));
    assert_eq!(matches(format!("NOT (NOT ({text}\n))"))?, holds);
    assert_eq!(matches(format!("({text}\n) AND ({text}\n) OR FALSE"))?, holds);
    Some(())
}

#[test]
fn fuzz_filters() {
    let seed = |text: &str| join(&[text, "paid", "5", "it's", "k", "id", "ada", "1.5"]);
    let conditions = [
        "a BETWEEN 1 AND 3000000000 AND NOT (b IS NULL OR DELAY <= -1.5e3)",
        "TAGS IN ('paid', 'new') AND b <> 'it''s' OR UNIQ_KEY IS NOT NULL = TRUE",
        "KEYS NOT CONTAINS 'k' OR b STARTSWITH 'i' OR __SHARDINGKEY ENDSWITH 'a' OR a > b",
    ];
    holdfast_fuzz::run(&[
        (tags, ["*", "paid || new"].map(seed).into()),
        (sql, conditions.map(seed).into()),
    ]);
}
