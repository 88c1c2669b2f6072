//! Splits the bytes from a broker into frames, and joins the transfers of each message. A message in one frame is read
//! in place.

use super::ClientError;
use crate::amqp10::{Frame, Performative, Transfer};
use crate::client::InputBuffer;

/// One frame from the broker. It borrows from the [`Decoder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Heartbeat,
    /// A transfer that does not end its delivery.
    Part,
    /// The last transfer of a delivery.
    Delivery(Delivery<'a>),
    /// The transfer that ends a delivery which the broker gave up.
    Aborted {
        handle: u32,
    },
    /// The body of any other frame.
    Performative(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery<'a> {
    /// The broker's handle for the link.
    pub handle: u32,
    pub id: u32,
    /// The encoded sections.
    pub message: &'a [u8],
}

/// A delivery whose last transfer has not come. The transfers of several links may alternate.
#[derive(Debug)]
struct PartialDelivery {
    handle: u32,
    id: u32,
    message: Vec<u8>,
}

/// Buffers the input of one connection, and hands it out frame by frame.
#[derive(Debug)]
pub struct Decoder {
    pub input: InputBuffer,
    max_frame_size: u32,
    partial: Vec<PartialDelivery>,
    /// The latest message that came in several frames. The next one reuses its memory.
    joined: Vec<u8>,
}

impl Decoder {
    pub fn new(max_frame_size: u32) -> Self {
        Self { input: InputBuffer::default(), max_frame_size, partial: Vec::new(), joined: Vec::new() }
    }

    /// Whether a whole frame waits to be decoded.
    #[inline]
    pub fn has_frame(&self) -> Result<bool, ClientError> {
        Ok(Frame::parse(self.input.unparsed(), self.max_frame_size)?.is_some())
    }

    /// Takes a protocol header, or returns `None` while a part of it is missing.
    pub(super) fn next_header(&mut self) -> Option<[u8; 8]> {
        let header = *self.input.unparsed().first_chunk()?;
        self.input.start += header.len();
        Some(header)
    }

    /// Takes the body of the next frame without a look at it.
    pub(super) fn next_body(&mut self) -> Result<Option<&[u8]>, ClientError> {
        let input = &mut self.input;
        let frame = Frame::parse(&input.bytes[input.start..input.end], self.max_frame_size)?;
        input.start += frame.map_or(0, |frame| frame.size);
        Ok(frame.map(|frame| frame.body))
    }

    /// Decodes the next frame, or returns `None` while a part of it is missing.
    #[inline(always)]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, ClientError> {
        let input = &mut self.input;
        let Some(frame) = Frame::parse(&input.bytes[input.start..input.end], self.max_frame_size)? else {
            return Ok(None);
        };
        input.start += frame.size;
        let is_transfer = match frame.usual_descriptor() {
            Some(descriptor) => descriptor == Transfer::DESCRIPTOR,
            None if frame.body.is_empty() => return Ok(Some(Event::Heartbeat)),
            None => matches!(Performative::decode(frame.body)?.0, Performative::Transfer(_)),
        };
        if !is_transfer {
            return Ok(Some(Event::Performative(frame.body)));
        }
        let (Transfer { handle, delivery_id, more, aborted, .. }, payload) = Transfer::with_payload(frame.body)?;
        let index = match self.partial.iter().position(|partial| partial.handle == handle) {
            Some(index) => index,
            None => {
                let Some(id) = delivery_id else { return Err(ClientError::Unexpected("transfer without an id")) };
                if !more && !aborted {
                    return Ok(Some(Event::Delivery(Delivery { handle, id, message: payload })));
                }
                self.joined.clear();
                self.partial.push(PartialDelivery { handle, id, message: std::mem::take(&mut self.joined) });
                self.partial.len() - 1
            }
        };
        self.partial[index].message.extend_from_slice(payload);
        if more && !aborted {
            return Ok(Some(Event::Part));
        }
        let PartialDelivery { id, message, .. } = self.partial.swap_remove(index);
        self.joined = message;
        let delivery = Delivery { handle, id, message: &self.joined };
        Ok(Some(if aborted { Event::Aborted { handle } } else { Event::Delivery(delivery) }))
    }
}
