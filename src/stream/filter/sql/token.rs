//! Splits an expression into tokens.

use super::{SqlError, SqlIdentifier};
use crate::limits::{SQL_CHARACTERS, SQL_TOKENS};

/// An operator comes before those that are its prefix.
const OPERATORS: &[&str] = &["<>", "!=", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "%", "(", ")", ","];
const KEYWORDS: &[&str] = &["AND", "OR", "NOT", "LIKE", "ESCAPE", "IN", "IS", "NULL", "TRUE", "FALSE", "UTC"];
/// The specification has these too. Like the keywords, they are not names in either case.
const UNSUPPORTED_KEYWORDS: &[&str] = &["EXISTS", "NAN", "INF", "LOWER", "UPPER", "LEFT", "RIGHT", "SUBSTRING", "DATE"];

#[derive(Clone, Debug, PartialEq)]
pub enum SqlToken {
    /// An operator or a keyword.
    Fixed(&'static str),
    Integer(i128),
    Float(f64),
    String(String),
    Binary(Vec<u8>),
    Identifier(SqlIdentifier),
}

/// Returns each token with its position in bytes.
pub fn tokenize(text: &str) -> Result<Vec<(usize, SqlToken)>, SqlError> {
    if text.chars().nth(SQL_CHARACTERS).is_some() {
        return Err(SqlError::TooLong);
    }
    let (mut tokens, mut rest) = (Vec::new(), text.trim_ascii_start());
    while let Some(first) = rest.chars().next() {
        if tokens.len() == SQL_TOKENS {
            return Err(SqlError::TooManyTokens);
        }
        let position = text.len() - rest.len();
        let read = match first {
            '0'..='9' => binary(rest).or_else(|| number(rest)),
            'a'..='z' | 'A'..='Z' => Some(qualified_name(rest).map_or_else(|| word(rest), Ok)?),
            '\'' | '"' => delimited(&rest[1..], first, first).map(|(text, rest)| (SqlToken::String(text), rest)),
            '[' => match delimited(&rest[1..], '[', ']') {
                Some((name, _)) if name.contains(|it: char| it.is_ascii_control()) => {
                    return Err(SqlError::ControlCharacter);
                }
                read => read.map(|(name, rest)| (identifier(None, &name), rest)),
            },
            _ => OPERATORS.iter().find_map(|operator| Some((SqlToken::Fixed(operator), rest.strip_prefix(operator)?))),
        };
        let (token, after) = read.ok_or(SqlError::Syntax(position))?;
        tokens.push((position, token));
        rest = after.trim_ascii_start();
    }
    Ok(tokens)
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|it| !belongs(it)).unwrap_or(text.len()))
}

fn split_name(text: &str) -> (&str, &str) {
    split_while(text, |it| it.is_ascii_alphanumeric() || it == '_')
}

/// What follows the digits at the start of `text`, if there are any.
fn after_digits(text: &str) -> Option<&str> {
    let (digits, rest) = split_while(text, |it| it.is_ascii_digit());
    (!digits.is_empty()).then_some(rest)
}

fn identifier(qualifier: Option<&str>, name: &str) -> SqlToken {
    SqlToken::Identifier(SqlIdentifier { qualifier: qualifier.map(Box::from), name: name.into() })
}

fn binary(text: &str) -> Option<(SqlToken, &str)> {
    let (digits, rest) = split_while(text.strip_prefix("0x")?, |it| matches!(it, '0'..='9' | 'A'..='F'));
    let bytes = (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok());
    let bytes = bytes.collect::<Option<Vec<_>>>().filter(|bytes| !bytes.is_empty())?;
    Some((SqlToken::Binary(bytes), rest))
}

/// An integer that does not fit in 128 bits becomes a float.
fn number(text: &str) -> Option<(SqlToken, &str)> {
    let mut rest = after_digits(text)?;
    if let Some(after_fraction) = rest.strip_prefix('.').and_then(after_digits) {
        let exponent = after_fraction.strip_prefix('E').map(|it| it.strip_prefix(['+', '-']).unwrap_or(it));
        rest = exponent.and_then(after_digits).unwrap_or(after_fraction);
    }
    let literal = &text[..text.len() - rest.len()];
    let token = match literal.parse() {
        Ok(integer) => SqlToken::Integer(integer),
        Err(_) => SqlToken::Float(literal.parse().ok().filter(|float: &f64| float.is_finite())?),
    };
    Some((token, rest))
}

/// A qualifier may have hyphens, so that `application-properties.to` is not taken for a subtraction.
fn qualified_name(text: &str) -> Option<(SqlToken, &str)> {
    let (qualifier, rest) = split_while(text, |it| it.is_ascii_alphabetic() || it == '_' || it == '-');
    let (name, rest) = split_name(rest.strip_prefix('.')?);
    name.starts_with(|it: char| it.is_ascii_alphabetic()).then(|| (identifier(Some(qualifier), name), rest))
}

fn word(text: &str) -> Result<(SqlToken, &str), SqlError> {
    let (word, rest) = split_name(text);
    if let Some(keyword) = KEYWORDS.iter().find(|keyword| **keyword == word) {
        return Ok((SqlToken::Fixed(keyword), rest));
    }
    if KEYWORDS.iter().chain(UNSUPPORTED_KEYWORDS).any(|keyword| keyword.eq_ignore_ascii_case(word)) {
        return Err(SqlError::ReservedWord(word.into()));
    }
    Ok((identifier(None, word), rest))
}

/// Reads up to the closing delimiter. A delimiter that is doubled stands for itself.
fn delimited(text: &str, open: char, close: char) -> Option<(String, &str)> {
    let (mut contents, mut characters) = (String::new(), text.chars());
    loop {
        let character = characters.next()?;
        if character == open || character == close {
            if !characters.as_str().starts_with(character) {
                return (character == close).then_some((contents, characters.as_str()));
            }
            characters.next();
        }
        contents.push(character);
    }
}
