//! The values that filters compare.

use std::cmp::Ordering;

/// Numbers of all types compare by their value. Strings, symbols, binaries and UUIDs compare by their bytes.
#[derive(Clone, Copy, Debug, Default)]
pub enum Scalar<'a> {
    /// Also an absent value, and SQL's unknown.
    #[default]
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Bytes(&'a [u8]),
    Uuid([u8; 16]),
}

impl Scalar<'_> {
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_bool(self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(flag) } else { None }
    }

    pub fn as_float(self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Uuid(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// Only two numbers, or two sequences of bytes, have an order.
    pub fn order(self, other: Scalar<'_>) -> Option<Ordering> {
        if let (Self::Integer(left), Scalar::Integer(right)) = (self, other) {
            return Some(left.cmp(&right));
        }
        match self.as_bytes() {
            Some(bytes) => Some(bytes.cmp(other.as_bytes()?)),
            None => self.as_float()?.partial_cmp(&other.as_float()?),
        }
    }

    /// Null equals nothing.
    pub fn equals(self, other: Scalar<'_>) -> bool {
        match self {
            Self::Bool(flag) => other.as_bool() == Some(flag),
            _ => self.order(other) == Some(Ordering::Equal),
        }
    }
}

/// An owned [`Scalar`].
#[derive(Debug)]
pub enum ScalarBuf {
    Bytes(Box<[u8]>),
    Inline(Scalar<'static>),
}

impl ScalarBuf {
    pub fn of(scalar: Scalar<'_>) -> Self {
        Self::Inline(match scalar {
            Scalar::Bytes(bytes) => return Self::Bytes(bytes.into()),
            Scalar::Null => Scalar::Null,
            Scalar::Bool(flag) => Scalar::Bool(flag),
            Scalar::Integer(number) => Scalar::Integer(number),
            Scalar::Float(number) => Scalar::Float(number),
            Scalar::Uuid(bytes) => Scalar::Uuid(bytes),
        })
    }

    pub fn as_scalar(&self) -> Scalar<'_> {
        match self {
            Self::Bytes(bytes) => Scalar::Bytes(bytes),
            Self::Inline(scalar) => *scalar,
        }
    }
}
