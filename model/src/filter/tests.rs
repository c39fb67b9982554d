use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use super::Filter;
use crate::{Code, Message, limits};

fn message(tag: &str, properties: &[(&str, &str)]) -> Message {
    let properties = properties.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Message {
        id: "ID1".into(),
        tag: tag.into(),
        keys: vec!["k1".into(), "k2".into()],
        properties,
        ..Message::default()
    }
}

/// What a condition comes to. Only `True` delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Aborted,
    False,
    Unknown,
    True,
}

use Verdict::{Aborted, False, True, Unknown};

fn verdict(sql: &str, message: &Message) -> Verdict {
    let matches = |sql: String| {
        Filter::sql(&sql).unwrap_or_else(|error| panic!("{sql}: {error}")).matches(message)
    };
    match [sql.into(), format!("NOT ({sql}\n)"), format!("({sql}\n) OR TRUE")].map(matches) {
        [true, false, true] => True,
        [false, true, true] => False,
        [false, false, true] => Unknown,
        [false, false, false] => Aborted,
        other => panic!("{sql} contradicts itself: {other:?}"),
    }
}

#[test]
fn tags_match_whole_and_are_normalised() {
    for (text, shown, matched) in [
        ("", "*", &["", "A", "B", "AB"][..]),
        (" * ", "*", &["", "A", "B", "AB"]),
        ("A || *", "*", &["", "A", "B", "AB"]),
        ("A", "A", &["A"]),
        (" B||A || || B ", "A || B", &["A", "B"]),
        ("a", "a", &[]),
        ("A|B", "A|B", &[]),
    ] {
        let filter = Filter::tags(text).unwrap();
        let found: Vec<_> = ["", "A", "B", "AB"]
            .into_iter()
            .filter(|tag| filter.matches(&message(tag, &[])))
            .collect();
        assert_eq!((filter.to_string().as_str(), &found[..]), (shown, matched), "{text:?}");
        assert_eq!((filter.matches_all(), filter.is_sql()), (shown == "*", false), "{text:?}");
    }
    assert_eq!(Filter::tags(" || ").unwrap_err().code, Code::InvalidFilter);
}

#[test]
fn a_tag_that_ends_in_a_bar_reaches_another_node_unchanged() {
    let longest = format!("{}||A|", "B".repeat(limits::FILTER_BYTES - 4));
    for text in ["new| || paid", "A| || B| || |C || |", &longest] {
        let filter = Filter::tags(text).unwrap();
        let bytes = postcard::to_stdvec(&filter).unwrap();
        assert_eq!(postcard::from_bytes::<Filter>(&bytes).unwrap(), filter);
    }
}

#[test]
fn sql_has_rocketmqs_meaning() {
    let properties = [
        ("n", "5"),
        ("ten", "10"),
        ("real", "1.5"),
        ("big", "3000000000"),
        ("s", "it's"),
        ("yes", "True"),
        ("$_1", ""),
    ];
    let message = message("A", &properties);
    for (sql, want) in [
        ("TAGS = 'A' AND KEYS = 'k1 k2' AND UNIQ_KEY = 'ID1'", True),
        ("tags = 'A'", Unknown),
        ("s = 'it''s' aNd $_1 = ''", True),
        ("n /* five */ = 5 -- or so", True),
        ("n > 4 AND n >= 5 AND n <= 5L AND n < 6 AND n <> 6 AND 4 < n", True),
        ("n > 5 OR n >= 6 OR n <= 4 OR n < 5 OR n <> 5 OR 5 < n", False),
        ("n > -1 AND n = +5 AND n = - -5 AND n = 5. AND n = .5e1 AND n = 50E-1", True),
        ("n = '5.0'", False),
        ("n < ten", True),
        ("n = ten", False),
        ("n < s", Aborted),
        ("real > 1", Aborted),
        ("real > 1.0", True),
        ("big > 1", Aborted),
        ("big > 2147483648", True),
        ("9007199254740993 > 9007199254740992", True),
        ("s = 1 OR TRUE", Aborted),
        ("TRUE OR s = 1", True),
        ("yes = TRUE AND s = FALSE", True),
        ("yes", False),
        ("n BETWEEN 5 AND 5 AND n BETWEEN -1 AND ten", True),
        ("n BETWEEN 6 AND 7 OR n BETWEEN 3 AND 4", False),
        ("n NOT BETWEEN 6 AND 7", True),
        ("n IN ('4', '5') AND n NOT IN ('4')", True),
        ("n IN ('4') OR n NOT IN ('5')", False),
        ("s CONTAINS 't''' AND s STARTSWITH 'it' AND s ENDSWITH 's' AND s NOT CONTAINS 'x'", True),
        ("s STARTSWITH 's' OR s ENDSWITH 'it' OR s NOT ENDSWITH 's'", False),
        ("TRUE OR FALSE AND FALSE", True),
        ("NOT n = 6", False),
        ("NOT (n = 6)", True),
        ("absent IS NULL AND n IS NOT NULL AND absent = 1 IS NULL", True),
        ("absent = 1", Unknown),
        ("absent <> 1", Unknown),
        ("absent > 1", Unknown),
        ("absent NOT BETWEEN 1 AND 2", Unknown),
        ("absent NOT IN ('1')", Unknown),
        ("absent = 1 AND FALSE", False),
        ("absent = 1 OR TRUE", True),
        ("1 = absent", False),
        ("absent = missing", True),
        ("s CONTAINS '' OR s STARTSWITH '' OR s ENDSWITH '' OR s NOT CONTAINS ''", False),
        ("absent CONTAINS 'x'", False),
        ("absent NOT CONTAINS 'x'", False),
    ] {
        assert_eq!(verdict(sql, &message), want, "{sql}");
    }
    assert_eq!(verdict("TAGS IS NULL AND KEYS IS NULL", &Message::default()), True);
}

#[test]
fn a_syntax_error_names_its_position_and_cause() {
    for (sql, position, problem) in [
        ("", 1, "expected a name or a value, found the end"),
        ("a = ", 5, "expected a name or a value, found the end"),
        ("a = 'é' b", 9, "expected an operator or the end, found \"b\""),
        ("a LIKE 'x'", 3, "expected an operator or the end, found \"LIKE\""),
        ("(a = 1", 7, "expected \")\", found the end"),
        ("a != 1", 3, "write <> for \"not equal\""),
        ("a = \"x\"", 5, "strings take single quotes"),
        ("a = 'x''", 5, "this string is never closed"),
        ("a = 1 /*/", 7, "this comment is never closed"),
        ("é = 1", 1, "unexpected character \"é\""),
        ("a = 9223372036854775808", 5, "this number is out of range"),
        ("a = 1e999", 5, "this number is out of range"),
        ("a = NULL", 5, "use IS NULL or IS NOT NULL to test for NULL"),
        ("NULL <> a", 1, "use IS NULL or IS NOT NULL to test for NULL"),
        ("a > 'x'", 5, "only numbers and names can be compared for order"),
        ("1 < a < 3", 1, "only numbers and names can be compared for order"),
        ("a BETWEEN NULL AND 1", 11, "only numbers and names can be compared for order"),
        ("a BETWEEN 2 AND 1.5", 11, "BETWEEN takes the lower bound first"),
        ("'x' IN ('x')", 1, "IN must follow a name"),
        ("a IN (1)", 7, "expected a string, found \"1\""),
        ("a NOT > 1", 7, "expected BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH, found \">\""),
        ("a = 1 AND 2", 11, "expected a condition, found a value"),
        (" 'x'", 2, "expected a condition, found a value"),
    ] {
        let want = Code::InvalidFilter
            .because(format_args!("invalid SQL filter at position {position}: {problem}"));
        assert_eq!(Filter::sql(sql), Err(want), "{sql}");
    }
}

#[test]
#[expect(clippy::disallowed_methods, reason = "only a thread has a stack of a chosen size")]
fn the_longest_and_deepest_filters_fit_in_a_small_stack() {
    let check = || {
        let message = message("", &[("a", "true")]);
        for link in [" AND a=a", " OR a=a", "=a", " IS NOT NULL"] {
            let chain = |links| format!("a=a{}", link.repeat(links));
            let most = (limits::FILTER_BYTES - 3) / link.len();
            assert!(Filter::sql(&chain(most)).unwrap().matches(&message), "{link}");
            assert!(
                Filter::sql(&chain(most + 1)).unwrap_err().message.ends_with("the limit is 65536"),
                "{link}"
            );
        }
        for (open, close) in [("(", ")"), ("NOT ", ""), ("+", ""), ("FALSE OR TRUE AND a=(", ")")] {
            let nest = |levels| format!("{}TRUE{}", open.repeat(levels), close.repeat(levels));
            assert!(Filter::sql(&nest(limits::FILTER_DEPTH)).unwrap().matches(&message), "{open}");
            let error = Filter::sql(&nest(limits::FILTER_DEPTH + 1)).unwrap_err();
            assert!(error.message.ends_with("more than 64 levels of nesting"), "{open}: {error}");
        }
    };
    // Half of what tokio gives a thread, and in a build whose frames are not optimised.
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

/// A condition, and its verdict where `n` is 5, worked out by taking AND as the least and OR as the greatest.
fn condition() -> impl Strategy<Value = (String, Verdict)> {
    let known = |holds| if holds { True } else { False };
    let leaf = prop_oneof![
        (3..8).prop_map(move |bound| (format!("n < {bound}"), known(5 < bound))),
        (3..8).prop_map(move |low| (
            format!("n BETWEEN {low} AND {}", low + 1),
            known(low == 4 || low == 5)
        )),
        (3..8).prop_map(move |other| (format!("n NOT IN ('{other}')"), known(other != 5))),
        Just(("absent = 1".to_owned(), Unknown)),
    ];
    leaf.prop_recursive(5, 32, 3, |inner| {
        let opposite = |verdict| [True, Unknown, False][verdict as usize - 1];
        prop_oneof![
            inner.clone().prop_map(move |(a, x)| (format!("NOT ({a})"), opposite(x))),
            [inner.clone(), inner.clone()]
                .prop_map(|[(a, x), (b, y)]| (format!("{a} AND {b}"), x.min(y))),
            [inner.clone(), inner.clone(), inner].prop_map(|[(a, x), (b, y), (c, z)]| (
                format!("({a} OR {b} AND {c})"),
                x.max(y.min(z))
            )),
        ]
    })
}

fn token_soup() -> impl Strategy<Value = String> {
    let pieces = "n|s|absent|1|2147483648|.5|1e|'|'x'|(|)|,|=|<>|<|>=|-|+|--|/*|*/|\n|é| AND | OR | NOT | IS | NULL | TRUE \
                  | IN | BETWEEN | CONTAINS ";
    prop::collection::vec(select(pieces.split('|').collect::<Vec<_>>()), 0..9)
        .prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn logic_has_three_values((sql, want) in condition()) {
        prop_assert_eq!(verdict(&sql, &message("", &[("n", "5")])), want);
    }

    #[test]
    fn any_text_gets_a_verdict_or_a_position(texts in prop::collection::vec(token_soup(), 50)) {
        for sql in texts {
            match Filter::sql(&sql) {
                Ok(filter) => {
                    let message = message("", &[("n", "5"), ("s", "x")]);
                    prop_assert_eq!(filter.matches(&message), verdict(&sql, &message) == True);
                    prop_assert!(filter.is_sql() && filter.to_string() == sql);
                }
                Err(error) => {
                    let position: usize = error.message.split([' ', ':']).nth(5).unwrap().parse().unwrap();
                    prop_assert!((1..=sql.chars().count() + 1).contains(&position), "{}: {}", sql, error);
                }
            }
        }
    }

    #[test]
    fn shown_tags_compile_to_the_same_filter(pieces in prop::collection::vec(select(&["A", "B", "|", "||", " ", "*"][..]), 0..9)) {
        if let Ok(filter) = Filter::tags(&pieces.concat()) {
            prop_assert_eq!(Filter::tags(&filter.to_string()), Ok(filter));
        }
    }
}

#[test]
fn sql_sees_the_order_key_and_the_attributes_that_rocketmq_has_as_properties() {
    let attributes = [("DELAY", "3"), ("born_ms", "5")].into_iter().collect();
    let message = Message { order_key: "ada".into(), attributes, ..Message::default() };
    let filter = Filter::sql("__SHARDINGKEY = 'ada' AND DELAY = 3 AND born_ms IS NULL").unwrap();
    assert!(filter.matches(&message) && !filter.matches(&Message::default()));
}
