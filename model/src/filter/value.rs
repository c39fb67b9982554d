//! SQL values, and how values of different types compare.

use std::{borrow::Cow, cmp::Ordering};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    Text(Cow<'a, str>),
}

/// A literal's type decides how a property that is compared with it is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Int(i32),
    Long(i64),
    Double(f64),
}

/// A property did not hold the kind of number it was compared with. The message is skipped, whatever the rest
/// of the condition says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct NotANumber;

/// `None` is SQL's unknown.
pub(super) type Truth = Option<bool>;

/// Which orders pass a comparison.
pub(super) type Wanted = fn(Ordering) -> bool;

impl Value<'_> {
    pub(super) fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            other => other.clone(),
        }
    }

    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// As in RocketMQ, a property standing alone is false, even if it reads "true".
    pub(super) fn truth(&self) -> Truth {
        (*self != Self::Null).then(|| *self == Self::Boolean(true))
    }

    /// As in RocketMQ, NULL makes the result unknown only if it is on the left alone.
    pub(super) fn equals(&self, other: &Self) -> Result<Truth, NotANumber> {
        Ok(match (self, other) {
            (_, Self::Null) => Some(*self == Self::Null),
            (Self::Text(left), Self::Text(right)) => Some(left == right),
            _ => self.compare(other, Ordering::is_eq)?,
        })
    }

    /// Whether the order of the two is a `wanted` one. Values that have no order between them fail every test.
    pub(super) fn compare(&self, other: &Self, wanted: Wanted) -> Result<Truth, NotANumber> {
        let is_true = |text: &str| text.eq_ignore_ascii_case("true");
        let order = match (self, other) {
            (Self::Null, _) | (_, Self::Null) => return Ok(None),
            (Self::Number(left), Self::Number(right)) => left.order(*right),
            (Self::Text(left), Self::Number(right)) => right.read_alike(left)?.order(*right),
            (Self::Number(left), Self::Text(right)) => left.order(left.read_alike(right)?),
            (Self::Text(left), Self::Text(right)) => {
                read_double(left)?.partial_cmp(&read_double(right)?)
            }
            (Self::Boolean(left), Self::Boolean(right)) => left.partial_cmp(right),
            (Self::Text(left), Self::Boolean(right)) => is_true(left).partial_cmp(right),
            (Self::Boolean(left), Self::Text(right)) => left.partial_cmp(&is_true(right)),
            (Self::Boolean(_), Self::Number(_)) | (Self::Number(_), Self::Boolean(_)) => None,
        };
        Ok(Some(order.is_some_and(wanted)))
    }
}

impl From<Truth> for Value<'_> {
    fn from(truth: Truth) -> Self {
        truth.map_or(Self::Null, Self::Boolean)
    }
}

impl Number {
    pub(super) fn integer(value: i64) -> Self {
        i32::try_from(value).map_or(Self::Long(value), Self::Int)
    }

    /// Cannot overflow: a literal is written without a sign, so none is the least of its type.
    pub(super) fn negated(self) -> Self {
        match self {
            Self::Int(value) => Self::Int(-value),
            Self::Long(value) => Self::Long(-value),
            Self::Double(value) => Self::Double(-value),
        }
    }

    pub(super) fn order(self, other: Self) -> Option<Ordering> {
        match (self.as_integer(), other.as_integer()) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            _ => self.as_double().partial_cmp(&other.as_double()),
        }
    }

    fn read_alike(self, text: &str) -> Result<Self, NotANumber> {
        match self {
            Self::Int(_) => text.parse().map(Self::Int).or(Err(NotANumber)),
            Self::Long(_) => text.parse().map(Self::Long).or(Err(NotANumber)),
            Self::Double(_) => read_double(text).map(Self::Double),
        }
    }

    fn as_integer(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value.into()),
            Self::Long(value) => Some(value),
            Self::Double(_) => None,
        }
    }

    fn as_double(self) -> f64 {
        match self {
            Self::Int(value) => value.into(),
            Self::Long(value) => value as f64,
            Self::Double(value) => value,
        }
    }
}

/// Java allows blanks around a double, though not around an integer.
fn read_double(text: &str) -> Result<f64, NotANumber> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite()).ok_or(NotANumber)
}
