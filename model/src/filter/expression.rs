//! A parsed SQL condition, and its value for a message.
//!
//! A run of operators of one precedence is a list, not a nest. A tree is therefore only a few times as deep as
//! its text is nested, which the parser bounds, and can be evaluated and dropped by recursion.

use std::{borrow::Cow, cmp::Ordering, collections::BTreeSet};

use super::value::{NotANumber, Truth, Value, Wanted};
use crate::Message;

#[derive(Debug)]
pub(super) enum Expression {
    Literal(Value<'static>),
    Property(String),
    Not(Box<Expression>),
    Any(Vec<Expression>),
    All(Vec<Expression>),
    /// Each test is applied to the result of the one before, as in `a = 1 IS NULL`.
    Tested(Box<Expression>, Vec<Test>),
}

/// An operator with all but its left operand.
#[derive(Debug)]
pub(super) enum Test {
    Equals(Expression),
    IsNull,
    Ordered(Wanted, Expression),
    Between(Expression, Expression),
    In(BTreeSet<String>),
    /// Holds its own negation, because as in RocketMQ both it and its opposite are false for NULL, and for an
    /// empty `part`.
    Has {
        find: fn(&str, &str) -> bool,
        part: String,
        negated: bool,
    },
    /// Inverts the test before.
    Not,
}

impl Expression {
    pub(super) fn holds_for(&self, message: &Message) -> bool {
        self.truth(message) == Ok(Some(true))
    }

    fn truth(&self, message: &Message) -> Result<Truth, NotANumber> {
        Ok(self.value(message)?.truth())
    }

    fn value<'a>(&'a self, message: &'a Message) -> Result<Value<'a>, NotANumber> {
        Ok(match self {
            Self::Literal(value) => value.borrowed(),
            Self::Property(name) => property(message, name).map_or(Value::Null, Value::Text),
            Self::Not(operand) => not(operand.truth(message)?).into(),
            Self::Any(operands) => {
                settle(true, operands.iter().map(|operand| operand.truth(message)))?.into()
            }
            Self::All(operands) => {
                settle(false, operands.iter().map(|operand| operand.truth(message)))?.into()
            }
            Self::Tested(subject, tests) => {
                let mut value = subject.value(message)?;
                for test in tests {
                    value = test.apply(&value, message)?.into();
                }
                value
            }
        })
    }
}

impl Test {
    fn apply(&self, left: &Value<'_>, message: &Message) -> Result<Truth, NotANumber> {
        let compare =
            |right: &Expression, wanted: Wanted| left.compare(&right.value(message)?, wanted);
        match self {
            Self::Equals(right) => left.equals(&right.value(message)?),
            Self::IsNull => Ok(Some(*left == Value::Null)),
            Self::Ordered(wanted, right) => compare(right, *wanted),
            Self::Between(low, high) => {
                let bounds = [(low, Ordering::is_ge as Wanted), (high, Ordering::is_le)];
                settle(false, bounds.into_iter().map(|(bound, wanted)| compare(bound, wanted)))
            }
            Self::In(choices) => Ok(left.text().map(|text| choices.contains(text))),
            Self::Has { find, part, negated } => {
                let text = left.text().filter(|_| !part.is_empty());
                Ok(Some(text.is_some_and(|text| find(text, part) != *negated)))
            }
            Self::Not => Ok(not(left.truth())),
        }
    }
}

fn not(truth: Truth) -> Truth {
    truth.map(|known| !known)
}

/// OR if `decisive` is true, AND if it is false. Operands after a decisive one are not evaluated.
fn settle(
    decisive: bool,
    operands: impl Iterator<Item = Result<Truth, NotANumber>>,
) -> Result<Truth, NotANumber> {
    let mut otherwise = Some(!decisive);
    for operand in operands {
        match operand? {
            Some(known) if known == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => otherwise = None,
        }
    }
    Ok(otherwise)
}

/// RocketMQ keeps all that is known of a message among its properties, so filters name it that way.
fn property<'a>(message: &'a Message, name: &str) -> Option<Cow<'a, str>> {
    match name {
        "TAGS" if !message.tag.is_empty() => Some(message.tag.as_str().into()),
        "KEYS" if !message.keys.is_empty() => Some(message.keys.join(" ").into()),
        "UNIQ_KEY" if !message.id.is_empty() => Some(message.id.as_str().into()),
        "__SHARDINGKEY" if !message.order_key.is_empty() => Some(message.order_key.as_str().into()),
        _ => {
            let system = || Some(message.system_properties().find(|(it, _)| *it == name)?.1);
            message.properties.get(name).map(String::as_str).or_else(system).map(Cow::from)
        }
    }
}
