//! Copies messages out of their receive buffers, so that a waiting message does not keep a whole buffer alive.

use bytes::Bytes;
use foldhash::HashMap;

use super::contents::{BORROWED, FANNED_OUT};
use super::{Message, SharedBytes};

/// Copies many messages in one pass. Messages that shared their bytes before also share the copy.
#[derive(Default)]
pub struct MessageCopier {
    /// The original and the copy of each shared message, by the original's address. The original is kept so that no
    /// other message can get that address.
    copies: HashMap<usize, (SharedBytes, SharedBytes)>,
}

impl MessageCopier {
    /// Gives the message its own bytes, if it still points into a receive buffer.
    pub fn detach(&mut self, message: &mut Message) {
        if !message.is_borrowed() {
            return;
        }
        message.flags &= !BORROWED;
        let original = &message.bytes;
        message.bytes = if message.flags & FANNED_OUT == 0 {
            Bytes::copy_from_slice(original).into()
        } else {
            let known = self.copies.entry(original.as_ptr().addr());
            known.or_insert_with(|| (original.clone(), Bytes::copy_from_slice(original).into())).1.clone()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn borrowed(buffer: &Bytes) -> Message {
        let summary = crate::message::PropertySummary::of(&[0, 0]).unwrap();
        Message::as_received(SharedBytes::received(buffer.clone()), 4..6, summary, 6)
    }

    #[test]
    fn a_detached_message_lets_go_of_its_receive_buffer() {
        let buffer = Bytes::copy_from_slice(b"\x01x\x01k\0\0body");
        let mut message = borrowed(&buffer);
        MessageCopier::default().detach(&mut message);
        assert!(buffer.is_unique());
        assert_eq!((message.address(), message.body()), ((&b"x"[..], &b"k"[..]), &b"body"[..]));
    }

    #[test]
    fn the_copies_of_a_fan_out_stay_one() {
        let mut first = borrowed(&Bytes::copy_from_slice(b"\x01x\x01k\0\0body"));
        first.fan_out();
        let (mut second, mut copier) = (first.clone(), MessageCopier::default());
        copier.detach(&mut first);
        copier.detach(&mut second);
        assert_eq!(first.body().as_ptr(), second.body().as_ptr());
    }
}
