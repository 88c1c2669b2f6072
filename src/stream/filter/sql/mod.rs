//! The SQL of "AMQP Filter Expressions 1.0", in the subset that RabbitMQ has. Nothing here knows what a message is: the
//! caller looks at a selector's identifiers, and supplies a value for each.

mod evaluation;
mod like_pattern;
mod parser;
#[cfg(test)]
mod tests;
mod token;

use self::evaluation::SqlEvaluation;
use self::parser::SqlExpression;
use super::scalar::Scalar;
use crate::id::Millis;
use crate::limits::{SQL_CHARACTERS, SQL_NESTING, SQL_TOKENS};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SqlError {
    #[error("it has more than {SQL_CHARACTERS} characters")]
    TooLong,
    #[error("it has more than {SQL_TOKENS} tokens")]
    TooManyTokens,
    #[error("it is nested more than {SQL_NESTING} deep")]
    TooDeep,
    #[error("{0} is a reserved word; operators are in upper case, and a name can be put in square brackets")]
    ReservedWord(Box<str>),
    #[error("a name or a pattern has a control character")]
    ControlCharacter,
    #[error("ESCAPE must name one character, and that must not end the pattern")]
    Escape,
    #[error("syntax error at byte {0}")]
    Syntax(usize),
}

/// `name`, `[name]` or `qualifier.name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlIdentifier {
    pub qualifier: Option<Box<str>>,
    pub name: Box<str>,
}

/// A parsed condition.
#[derive(Debug)]
pub struct Selector {
    condition: SqlExpression,
    identifiers: Vec<SqlIdentifier>,
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, SqlError> {
        parser::parse(text)
    }

    /// Each is listed once.
    pub fn identifiers(&self) -> &[SqlIdentifier] {
        &self.identifiers
    }

    /// Whether the condition is true, rather than false or unknown. `values` has one value for each of the identifiers,
    /// and `now` is the value of `UTC()`.
    pub fn selects(&self, values: &[Scalar<'_>], now: Millis, effort: &mut usize) -> bool {
        debug_assert_eq!(values.len(), self.identifiers.len());
        let mut evaluation = SqlEvaluation::new(values, now);
        let truth = evaluation.truth_of(&self.condition);
        *effort += evaluation.effort();
        truth == Some(true)
    }
}
