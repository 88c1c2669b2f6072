//! Evaluates an expression in SQL's logic of three values, in which null is the unknown.

use std::cmp::Ordering;

use super::super::scalar::Scalar;
use super::parser::{SqlArithmetic, SqlComparison, SqlExpression, SqlOperator};
use crate::id::Millis;
use crate::limits::SQL_LIKE_STEPS;

// How much of each kind of work takes about 100 ns.
const NODES_PER_EFFORT: usize = 8;
const LIKE_STEPS_PER_EFFORT: usize = 32;
const COMPARED_BYTES_PER_EFFORT: usize = 1024;

/// The evaluation of one selector for one message.
pub struct SqlEvaluation<'a> {
    values: &'a [Scalar<'a>],
    now: Millis,
    nodes: usize,
    compared_bytes: usize,
    /// All patterns share these. A `LIKE` that runs out of them is unknown.
    like_steps_left: usize,
}

impl<'a> SqlEvaluation<'a> {
    pub fn new(values: &'a [Scalar<'a>], now: Millis) -> Self {
        Self { values, now, nodes: 0, compared_bytes: 0, like_steps_left: SQL_LIKE_STEPS }
    }

    pub fn effort(&self) -> usize {
        self.nodes / NODES_PER_EFFORT
            + self.compared_bytes / COMPARED_BYTES_PER_EFFORT
            + (SQL_LIKE_STEPS - self.like_steps_left) / LIKE_STEPS_PER_EFFORT
    }

    /// Whatever is not a boolean is unknown.
    pub fn truth_of(&mut self, expression: &'a SqlExpression) -> Option<bool> {
        self.value_of(expression).as_bool()
    }

    fn value_of(&mut self, expression: &'a SqlExpression) -> Scalar<'a> {
        self.nodes += 1;
        let truth = match expression {
            SqlExpression::Literal(literal) => return literal.as_scalar(),
            SqlExpression::Variable(index) => return self.values[*index],
            SqlExpression::Now => return Scalar::Integer(self.now.into()),
            SqlExpression::Not(operand) => self.truth_of(operand).map(|truth| !truth),
            SqlExpression::IsNull(operand) => Some(self.value_of(operand).is_null()),
            SqlExpression::Like(operand, pattern) => {
                self.value_of(operand).as_bytes().and_then(|text| pattern.matches(text, &mut self.like_steps_left))
            }
            SqlExpression::In(operand, list) => {
                let value = self.value_of(operand);
                let is_equal = |element| self.compare(SqlComparison::Equal, value, element) == Some(true);
                (!value.is_null()).then(|| list.iter().any(is_equal))
            }
            SqlExpression::Binary(operator, operands) => match (*operator, &**operands) {
                (SqlOperator::Or, operands) => self.connect(operands, true),
                (SqlOperator::And, operands) => self.connect(operands, false),
                (SqlOperator::Comparison(comparison), [left, right]) => {
                    let left = self.value_of(left);
                    self.compare(comparison, left, right)
                }
                (SqlOperator::Arithmetic(arithmetic), [left, right]) => {
                    return calculate(arithmetic, self.value_of(left), self.value_of(right)).unwrap_or_default();
                }
            },
        };
        truth.map_or(Scalar::Null, Scalar::Bool)
    }

    /// `decisive` is the value with which one operand decides the result: true for `OR`, and false for `AND`.
    fn connect(&mut self, [left, right]: &'a [SqlExpression; 2], decisive: bool) -> Option<bool> {
        let left = self.truth_of(left);
        if left == Some(decisive) {
            return left;
        }
        let right = self.truth_of(right);
        if right == Some(decisive) { right } else { left.and(right) }
    }

    /// Values of unlike types are unequal, and neither is less than the other.
    fn compare(&mut self, comparison: SqlComparison, left: Scalar<'a>, right: &'a SqlExpression) -> Option<bool> {
        let right = self.value_of(right);
        if left.is_null() || right.is_null() {
            return None;
        }
        if let (Some(left), Some(right)) = (left.as_bytes(), right.as_bytes()) {
            self.compared_bytes += left.len().min(right.len());
        }
        Some(match comparison {
            SqlComparison::Equal => left.equals(right),
            SqlComparison::NotEqual => !left.equals(right),
            SqlComparison::Less => left.order(right).is_some_and(Ordering::is_lt),
            SqlComparison::LessOrEqual => left.order(right).is_some_and(Ordering::is_le),
            SqlComparison::Greater => left.order(right).is_some_and(Ordering::is_gt),
            SqlComparison::GreaterOrEqual => left.order(right).is_some_and(Ordering::is_ge),
        })
    }
}

/// A quotient is always a float, and so is an integer that outgrows 128 bits. Only integers have a remainder. There is
/// no result where a float would be infinite or NaN.
fn calculate(arithmetic: SqlArithmetic, left: Scalar<'_>, right: Scalar<'_>) -> Option<Scalar<'static>> {
    if let (Scalar::Integer(left), Scalar::Integer(right)) = (left, right) {
        let exact = match arithmetic {
            SqlArithmetic::Add => left.checked_add(right),
            SqlArithmetic::Subtract => left.checked_sub(right),
            SqlArithmetic::Multiply => left.checked_mul(right),
            SqlArithmetic::Divide => None,
            SqlArithmetic::Remainder => (right != 0).then(|| left.wrapping_rem(right)),
        };
        if let Some(exact) = exact {
            return Some(Scalar::Integer(exact));
        }
    }
    let (left, right) = (left.as_float()?, right.as_float()?);
    let result = match arithmetic {
        SqlArithmetic::Add => left + right,
        SqlArithmetic::Subtract => left - right,
        SqlArithmetic::Multiply => left * right,
        SqlArithmetic::Divide => left / right,
        SqlArithmetic::Remainder => return None,
    };
    result.is_finite().then_some(Scalar::Float(result))
}
