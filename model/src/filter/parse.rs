//! Parses SQL by recursive descent, one method for each rule. Loosest binding first:
//!
//! ```text
//! or         = and {OR and}
//! and        = equality {AND equality}
//! equality   = comparison {("=" | "<>") comparison | IS [NOT] NULL}
//! comparison = unary {("<" | "<=" | ">" | ">=") unary
//!                    | [NOT] BETWEEN unary AND unary
//!                    | [NOT] IN "(" string {"," string} ")"
//!                    | [NOT] (CONTAINS | STARTSWITH | ENDSWITH) string}
//! unary      = ("+" | "-" | NOT) unary | "(" or ")" | string | number | TRUE | FALSE | NULL | name
//! ```
//!
//! Every cycle of calls passes through `nested`, which bounds the depth.

use std::{cmp::Ordering, collections::BTreeSet};

use super::{
    SyntaxError,
    expression::{Expression, Test},
    token::{self, Kind, Token},
    value::{Value, Wanted},
};
use crate::{error::quoted, limits};

type Parsed<T = Expression> = Result<T, SyntaxError>;

/// Parses all of `source`.
pub(super) fn condition(source: &str) -> Parsed {
    let mut parser = Parser { source, token: token::next(source, 0)?, depth: 0 };
    let at = parser.token.at;
    let expression = parser.or()?;
    if parser.token.kind != Kind::End {
        return Err(parser.expected("an operator or the end"));
    }
    as_condition(at, expression)
}

struct Parser<'a> {
    source: &'a str,
    /// The first token not yet used.
    token: Token<'a>,
    depth: usize,
}

impl Parser<'_> {
    fn or(&mut self) -> Parsed {
        self.joined("OR", Self::and, Expression::Any)
    }

    fn and(&mut self) -> Parsed {
        self.joined("AND", Self::equality, Expression::All)
    }

    fn joined(
        &mut self,
        by: &str,
        operand: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let (at, first) = (self.token.at, operand(self)?);
        if !self.is_at(by) {
            return Ok(first);
        }
        let mut operands = vec![as_condition(at, first)?];
        while self.accept(by)? {
            operands.push(as_condition(self.token.at, operand(self)?)?);
        }
        Ok(join(operands))
    }

    fn equality(&mut self) -> Parsed {
        let (at, subject) = (self.token.at, self.comparison()?);
        let mut tests = Vec::new();
        loop {
            let negated;
            if self.accept("IS")? {
                negated = self.accept("NOT")?;
                self.expect("NULL")?;
                tests.push(Test::IsNull);
            } else if self.is_at("=") || self.is_at("<>") {
                negated = self.is_at("<>");
                if tests.is_empty() {
                    check_not_null(at, &subject)?;
                }
                self.advance()?;
                let (at, right) = (self.token.at, self.comparison()?);
                check_not_null(at, &right)?;
                tests.push(Test::Equals(right));
            } else {
                return Ok(tested(subject, tests));
            }
            tests.extend(negated.then_some(Test::Not));
        }
    }

    fn comparison(&mut self) -> Parsed {
        let (at, subject) = (self.token.at, self.unary()?);
        let mut tests = Vec::new();
        loop {
            let negated = self.accept("NOT")?;
            let test = match self.token.kind {
                Kind::Fixed("<") if !negated => self.ordered(Ordering::is_lt)?,
                Kind::Fixed("<=") if !negated => self.ordered(Ordering::is_le)?,
                Kind::Fixed(">") if !negated => self.ordered(Ordering::is_gt)?,
                Kind::Fixed(">=") if !negated => self.ordered(Ordering::is_ge)?,
                Kind::Fixed("BETWEEN") => self.between()?,
                Kind::Fixed("IN") => self.among()?,
                Kind::Fixed("CONTAINS") => self.has(|text, part| text.contains(part), negated)?,
                Kind::Fixed("STARTSWITH") => {
                    self.has(|text, part| text.starts_with(part), negated)?
                }
                Kind::Fixed("ENDSWITH") => self.has(|text, part| text.ends_with(part), negated)?,
                _ if negated => {
                    return Err(self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH"));
                }
                _ => return Ok(tested(subject, tests)),
            };
            check_left_operand(at, tests.is_empty().then_some(&subject), &test)?;
            let invert = negated && !matches!(test, Test::Has { .. });
            tests.push(test);
            tests.extend(invert.then_some(Test::Not));
        }
    }

    fn ordered(&mut self, wanted: Wanted) -> Parsed<Test> {
        self.advance()?;
        Ok(Test::Ordered(wanted, self.bound()?))
    }

    fn between(&mut self) -> Parsed<Test> {
        self.advance()?;
        let (at, low) = (self.token.at, self.bound()?);
        self.expect("AND")?;
        let high = self.bound()?;
        if let (Expression::Literal(Value::Number(low)), Expression::Literal(Value::Number(high))) =
            (&low, &high)
            && low.order(*high) == Some(Ordering::Greater)
        {
            return Err(SyntaxError::new(at, "BETWEEN takes the lower bound first"));
        }
        Ok(Test::Between(low, high))
    }

    fn bound(&mut self) -> Parsed {
        let (at, bound) = (self.token.at, self.unary()?);
        check_has_order(at, Some(&bound))?;
        Ok(bound)
    }

    fn among(&mut self) -> Parsed<Test> {
        self.advance()?;
        self.expect("(")?;
        let mut choices = BTreeSet::from([self.string()?]);
        while self.accept(",")? {
            choices.insert(self.string()?);
        }
        self.expect(")")?;
        Ok(Test::In(choices))
    }

    fn has(&mut self, find: fn(&str, &str) -> bool, negated: bool) -> Parsed<Test> {
        self.advance()?;
        Ok(Test::Has { find, part: self.string()?, negated })
    }

    fn unary(&mut self) -> Parsed {
        let operand = match &self.token.kind {
            Kind::Fixed("+") => return self.nested(Self::unary),
            Kind::Fixed("-") => return self.nested(Self::unary).map(minus),
            Kind::Fixed("NOT") => return self.nested(Self::negation),
            Kind::Fixed("(") => return self.nested(Self::rest_of_group),
            Kind::Fixed("TRUE") => Expression::Literal(Value::Boolean(true)),
            Kind::Fixed("FALSE") => Expression::Literal(Value::Boolean(false)),
            Kind::Fixed("NULL") => Expression::Literal(Value::Null),
            Kind::Number(number) => Expression::Literal(Value::Number(*number)),
            Kind::Text(text) => Expression::Literal(Value::Text(text.clone().into())),
            Kind::Name => Expression::Property(self.token.text.to_owned()),
            Kind::Fixed(_) | Kind::End => return Err(self.expected("a name or a value")),
        };
        self.advance()?;
        Ok(operand)
    }

    fn negation(&mut self) -> Parsed {
        Ok(Expression::Not(Box::new(as_condition(self.token.at, self.unary()?)?)))
    }

    fn rest_of_group(&mut self) -> Parsed {
        let inner = self.or()?;
        self.expect(")")?;
        Ok(inner)
    }

    /// Passes the token that opens a level, and parses what follows it.
    fn nested(&mut self, inner: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == limits::FILTER_DEPTH {
            return Err(SyntaxError::new(
                self.token.at,
                format!("more than {} levels of nesting", self.depth),
            ));
        }
        self.advance()?;
        self.depth += 1;
        let parsed = inner(self);
        self.depth -= 1;
        parsed
    }

    fn string(&mut self) -> Parsed<String> {
        let Kind::Text(text) = self.token.kind.clone() else {
            return Err(self.expected("a string"));
        };
        self.advance()?;
        Ok(text)
    }

    fn advance(&mut self) -> Parsed<()> {
        self.token = token::next(self.source, self.token.at + self.token.text.len())?;
        Ok(())
    }

    fn is_at(&self, fixed: &str) -> bool {
        matches!(self.token.kind, Kind::Fixed(found) if found == fixed)
    }

    fn accept(&mut self, fixed: &str) -> Parsed<bool> {
        let found = self.is_at(fixed);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expect(&mut self, fixed: &str) -> Parsed<()> {
        if self.accept(fixed)? { Ok(()) } else { Err(self.expected(&quoted(fixed))) }
    }

    fn expected(&self, what: &str) -> SyntaxError {
        let found =
            if self.token.kind == Kind::End { "the end".into() } else { quoted(self.token.text) };
        SyntaxError::new(self.token.at, format!("expected {what}, found {found}"))
    }
}

fn tested(subject: Expression, tests: Vec<Test>) -> Expression {
    if tests.is_empty() { subject } else { Expression::Tested(Box::new(subject), tests) }
}

/// Only a literal can be a number. As in RocketMQ, the negative of anything else is NULL.
fn minus(operand: Expression) -> Expression {
    Expression::Literal(match operand {
        Expression::Literal(Value::Number(number)) => Value::Number(number.negated()),
        _ => Value::Null,
    })
}

fn as_condition(at: usize, expression: Expression) -> Parsed {
    match expression {
        Expression::Literal(Value::Number(_) | Value::Text(_)) => {
            Err(SyntaxError::new(at, "expected a condition, found a value"))
        }
        condition => Ok(condition),
    }
}

fn check_not_null(at: usize, operand: &Expression) -> Parsed<()> {
    match operand {
        Expression::Literal(Value::Null) => {
            Err(SyntaxError::new(at, "use IS NULL or IS NOT NULL to test for NULL"))
        }
        _ => Ok(()),
    }
}

/// `left` is `None` if it is the result of an earlier test.
fn check_left_operand(at: usize, left: Option<&Expression>, test: &Test) -> Parsed<()> {
    match (test, left) {
        (Test::Ordered(..) | Test::Between(..), _) => check_has_order(at, left),
        (Test::In(_), Some(Expression::Property(_))) => Ok(()),
        (Test::In(_), _) => Err(SyntaxError::new(at, "IN must follow a name")),
        _ => Ok(()),
    }
}

fn check_has_order(at: usize, operand: Option<&Expression>) -> Parsed<()> {
    match operand {
        Some(Expression::Property(_) | Expression::Literal(Value::Number(_))) => Ok(()),
        _ => Err(SyntaxError::new(at, "only numbers and names can be compared for order")),
    }
}
