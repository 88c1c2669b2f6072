//! The body of a message, which is one data section when it is sent, and may be several when it arrives.

use wire::amqp10::{Sections, put_binary_head, put_descriptor, section};

use crate::stamp::Stamp;

/// Writes the start of a data section. Its `size` bytes must follow.
pub fn put_data_head(out: &mut Vec<u8>, size: usize) {
    put_descriptor(out, section::DATA);
    put_binary_head(out, size);
}

/// The stamp and the size of a message's data. The stamp is `None` if the data is too short for one.
#[inline]
pub fn stamp_and_size(sections: &Sections<'_>) -> (Option<Stamp>, u64) {
    // These are the two shortest forms of a body with one data section.
    let sole_section = match *sections.body {
        [0, 0x53, section::DATA, 0xa0, size, ref data @ ..] => (usize::from(size) == data.len()).then_some(data),
        [0, 0x53, section::DATA, 0xb0, a, b, c, d, ref data @ ..] => {
            (u32::from_be_bytes([a, b, c, d]) as usize == data.len()).then_some(data)
        }
        _ => None,
    };
    if let Some(data) = sole_section {
        return (Stamp::of_body(data), data.len() as u64);
    }
    let start: Vec<_> = sections.data().flatten().copied().take(Stamp::BYTES).collect();
    (Stamp::of_body(&start), sections.data().map(|data| data.len() as u64).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_read_however_the_body_is_divided_into_sections() {
        let stamp = Stamp { run: 9, producer: 3, sequence: 5, intended_ns: 1000 };
        let body = [&stamp.to_bytes()[..], &[0; 300]].concat();
        for section_bytes in [1, 7, 16, 256, 400] {
            let mut message = Vec::new();
            for data in body.chunks(section_bytes) {
                put_data_head(&mut message, data.len());
                message.extend_from_slice(data);
            }
            assert_eq!(stamp_and_size(&Sections::split(&message).unwrap()), (Some(stamp), 316));
        }
    }
}
