//! Checks that a text message is UTF-8, piece by piece as it arrives.

use arrayvec::ArrayVec;

#[derive(Debug, Default)]
pub struct TextCheck {
    /// The start of a character that goes on in the next piece.
    partial: ArrayVec<u8, 4>,
}

impl TextCheck {
    /// Whether the message can still be UTF-8 after this piece.
    pub fn accepts(&mut self, mut piece: &[u8]) -> bool {
        while !self.partial.is_empty()
            && let Some(&byte) = piece.split_off_first()
        {
            self.partial.push(byte);
            match str::from_utf8(&self.partial) {
                Ok(_) => self.partial.clear(),
                Err(error) if error.error_len().is_some() => return false,
                Err(_) => {}
            }
        }
        match str::from_utf8(piece) {
            Ok(_) => true,
            Err(error) => {
                error.error_len().is_none() && self.partial.try_extend_from_slice(&piece[error.valid_up_to()..]).is_ok()
            }
        }
    }

    /// Whether the message may end here.
    pub fn is_complete(&self) -> bool {
        self.partial.is_empty()
    }
}
