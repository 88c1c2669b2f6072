//! Parses by recursive descent. From the weakest to the strongest, the operators are `OR`, `AND`, `NOT`, the
//! comparisons, `+ -`, `* / %` and the signs. The limit on tokens bounds the height of the tree.

use std::iter::Peekable;
use std::vec;

use super::super::scalar::{Scalar, ScalarBuf};
use super::like_pattern::LikePattern;
use super::token::{SqlToken, tokenize};
use super::{Selector, SqlError, SqlIdentifier};
use crate::limits::SQL_NESTING;

#[derive(Debug)]
pub enum SqlExpression {
    Literal(ScalarBuf),
    /// An index into the selector's identifiers.
    Variable(usize),
    Now,
    Not(Box<Self>),
    IsNull(Box<Self>),
    Like(Box<Self>, LikePattern),
    In(Box<Self>, Vec<Self>),
    Binary(SqlOperator, Box<[Self; 2]>),
}

#[derive(Clone, Copy, Debug)]
pub enum SqlOperator {
    Or,
    And,
    Comparison(SqlComparison),
    Arithmetic(SqlArithmetic),
}

#[derive(Clone, Copy, Debug)]
pub enum SqlComparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug)]
pub enum SqlArithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// The operators of one strength, by their tokens.
type OperatorTable = [(&'static str, SqlOperator)];

const COMPARISONS: &OperatorTable = &[
    ("=", SqlOperator::Comparison(SqlComparison::Equal)),
    ("<>", SqlOperator::Comparison(SqlComparison::NotEqual)),
    ("!=", SqlOperator::Comparison(SqlComparison::NotEqual)),
    ("<", SqlOperator::Comparison(SqlComparison::Less)),
    ("<=", SqlOperator::Comparison(SqlComparison::LessOrEqual)),
    (">", SqlOperator::Comparison(SqlComparison::Greater)),
    (">=", SqlOperator::Comparison(SqlComparison::GreaterOrEqual)),
];
const SIGNS: &OperatorTable =
    &[("+", SqlOperator::Arithmetic(SqlArithmetic::Add)), ("-", SqlOperator::Arithmetic(SqlArithmetic::Subtract))];
const PRODUCTS: &OperatorTable = &[
    ("*", SqlOperator::Arithmetic(SqlArithmetic::Multiply)),
    ("/", SqlOperator::Arithmetic(SqlArithmetic::Divide)),
    ("%", SqlOperator::Arithmetic(SqlArithmetic::Remainder)),
];

type Result<T = SqlExpression> = std::result::Result<T, SqlError>;

pub fn parse(text: &str) -> Result<Selector> {
    let tokens = tokenize(text)?.into_iter().peekable();
    let mut parser = SqlParser { tokens, end: text.len(), identifiers: Vec::new(), depth: 0 };
    let condition = parser.disjunction()?;
    match parser.tokens.peek() {
        None => Ok(Selector { condition, identifiers: parser.identifiers }),
        Some(_) => Err(parser.syntax_error()),
    }
}

struct SqlParser {
    tokens: Peekable<vec::IntoIter<(usize, SqlToken)>>,
    /// The length of the text.
    end: usize,
    identifiers: Vec<SqlIdentifier>,
    depth: usize,
}

impl SqlParser {
    fn disjunction(&mut self) -> Result {
        self.chain(&[("OR", SqlOperator::Or)], Self::conjunction)
    }

    fn conjunction(&mut self) -> Result {
        self.chain(&[("AND", SqlOperator::And)], Self::negation)
    }

    fn negation(&mut self) -> Result {
        if self.accept("NOT") { Ok(negated(self.nested(Self::negation)?)) } else { self.predicate() }
    }

    fn predicate(&mut self) -> Result {
        let left = self.sum()?;
        if let Some(operator) = self.accept_operator(COMPARISONS) {
            return Ok(SqlExpression::Binary(operator, Box::new([left, self.sum()?])));
        }
        let is_test_for_null = matches!(left, SqlExpression::Variable(_)) && self.accept("IS");
        let is_negated = self.accept("NOT");
        let test = if is_test_for_null {
            self.expect("NULL")?;
            SqlExpression::IsNull(Box::new(left))
        } else if self.accept("LIKE") {
            SqlExpression::Like(Box::new(left), self.like_pattern()?)
        } else if self.accept("IN") {
            SqlExpression::In(Box::new(left), self.list()?)
        } else if is_negated {
            return Err(self.syntax_error());
        } else {
            left
        };
        Ok(if is_negated { negated(test) } else { test })
    }

    fn like_pattern(&mut self) -> Result<LikePattern> {
        let pattern = self.string()?;
        let escape = if self.accept("ESCAPE") { Some(self.string()?.parse().or(Err(SqlError::Escape))?) } else { None };
        LikePattern::parse(&pattern, escape)
    }

    fn list(&mut self) -> Result<Vec<SqlExpression>> {
        self.expect("(")?;
        let mut elements = vec![self.sum()?];
        while self.accept(",") {
            elements.push(self.sum()?);
        }
        self.expect(")")?;
        Ok(elements)
    }

    fn sum(&mut self) -> Result {
        self.chain(SIGNS, Self::product)
    }

    fn product(&mut self) -> Result {
        self.chain(PRODUCTS, Self::signed)
    }

    /// `-x` is `0 - x`, and `+x` is `0 + x`.
    fn signed(&mut self) -> Result {
        match self.accept_operator(SIGNS) {
            Some(sign) => Ok(SqlExpression::Binary(sign, Box::new([literal(Scalar::Integer(0)), self.primary()?]))),
            None => self.primary(),
        }
    }

    fn primary(&mut self) -> Result {
        let (position, token) = self.tokens.next().ok_or(SqlError::Syntax(self.end))?;
        Ok(match token {
            SqlToken::Integer(number) => literal(Scalar::Integer(number)),
            SqlToken::Float(number) => literal(Scalar::Float(number)),
            SqlToken::String(text) => literal(Scalar::Bytes(text.as_bytes())),
            SqlToken::Binary(bytes) => literal(Scalar::Bytes(&bytes)),
            SqlToken::Fixed("TRUE") => literal(Scalar::Bool(true)),
            SqlToken::Fixed("FALSE") => literal(Scalar::Bool(false)),
            SqlToken::Fixed("UTC") => {
                self.expect("(")?;
                self.expect(")")?;
                SqlExpression::Now
            }
            SqlToken::Fixed("(") => {
                let inner = self.nested(Self::disjunction)?;
                self.expect(")")?;
                inner
            }
            SqlToken::Fixed(_) => return Err(SqlError::Syntax(position)),
            SqlToken::Identifier(identifier) => {
                let known = self.identifiers.iter().position(|known| *known == identifier);
                SqlExpression::Variable(known.unwrap_or_else(|| {
                    self.identifiers.push(identifier);
                    self.identifiers.len() - 1
                }))
            }
        })
    }

    /// Operands with operators between them, which associate to the left.
    fn chain(&mut self, operators: &OperatorTable, operand: fn(&mut Self) -> Result) -> Result {
        let mut left = operand(self)?;
        while let Some(operator) = self.accept_operator(operators) {
            left = SqlExpression::Binary(operator, Box::new([left, operand(self)?]));
        }
        Ok(left)
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Result) -> Result {
        if self.depth == SQL_NESTING {
            return Err(SqlError::TooDeep);
        }
        self.depth += 1;
        let expression = inner(self);
        self.depth -= 1;
        expression
    }

    fn string(&mut self) -> Result<String> {
        match self.tokens.next() {
            Some((_, SqlToken::String(text))) => Ok(text),
            other => Err(SqlError::Syntax(other.map_or(self.end, |(position, _)| position))),
        }
    }

    fn accept_operator(&mut self, operators: &OperatorTable) -> Option<SqlOperator> {
        operators.iter().find_map(|&(token, operator)| self.accept(token).then_some(operator))
    }

    fn accept(&mut self, fixed: &'static str) -> bool {
        self.tokens.next_if(|(_, token)| *token == SqlToken::Fixed(fixed)).is_some()
    }

    fn expect(&mut self, fixed: &'static str) -> Result<()> {
        if self.accept(fixed) { Ok(()) } else { Err(self.syntax_error()) }
    }

    fn syntax_error(&mut self) -> SqlError {
        SqlError::Syntax(self.tokens.peek().map_or(self.end, |(position, _)| *position))
    }
}

fn literal(scalar: Scalar<'_>) -> SqlExpression {
    SqlExpression::Literal(ScalarBuf::of(scalar))
}

fn negated(expression: SqlExpression) -> SqlExpression {
    SqlExpression::Not(Box::new(expression))
}
