//! The patterns of `LIKE`.

use super::SqlError;

#[derive(Clone, Copy, Debug, PartialEq)]
enum LikeElement {
    Byte(u8),
    /// `_`
    AnyCharacter,
    /// `%`
    AnyText,
}

#[derive(Debug)]
pub struct LikePattern(Vec<LikeElement>);

impl LikePattern {
    pub fn parse(pattern: &str, escape: Option<char>) -> Result<Self, SqlError> {
        let (mut elements, mut characters) = (Vec::new(), pattern.chars());
        while let Some(character) = characters.next() {
            let literal = match character {
                _ if Some(character) == escape => characters.next().ok_or(SqlError::Escape)?,
                '_' | '%' => {
                    elements.push(if character == '_' { LikeElement::AnyCharacter } else { LikeElement::AnyText });
                    continue;
                }
                _ => character,
            };
            if literal.is_ascii_control() {
                return Err(SqlError::ControlCharacter);
            }
            elements.extend(literal.encode_utf8(&mut [0; 4]).bytes().map(LikeElement::Byte));
        }
        Ok(Self(elements))
    }

    /// Returns `None` if `steps_left` runs out. After a mismatch only the latest `%` takes more of the text, so the steps
    /// are at most about the product of the two lengths.
    pub fn matches(&self, mut text: &[u8], steps_left: &mut usize) -> Option<bool> {
        let mut pattern = &self.0[..];
        // The pattern after the latest `%`, and the text after what that `%` has taken.
        let mut retry = None;
        loop {
            *steps_left = steps_left.checked_sub(1)?;
            (pattern, text) = match (pattern, text) {
                ([], []) | ([LikeElement::AnyText], _) => return Some(true),
                ([LikeElement::AnyText, rest @ ..], _) => *retry.insert((rest, text)),
                ([LikeElement::AnyCharacter, rest @ ..], [_, ..]) => (rest, after_character(text)),
                ([LikeElement::Byte(expected), rest @ ..], [byte, after @ ..]) if expected == byte => (rest, after),
                _ => match retry {
                    Some((rest, untaken @ [_, ..])) => *retry.insert((rest, after_character(untaken))),
                    _ => return Some(false),
                },
            };
        }
    }
}

/// Skips one byte, and up to three that continue it in UTF-8. `text` must not be empty.
fn after_character(text: &[u8]) -> &[u8] {
    let continuation = text[1..].iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count();
    &text[1 + continuation..]
}
