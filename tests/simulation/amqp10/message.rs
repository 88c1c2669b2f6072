//! The messages that the client sends and receives, and the outcomes that it gives them.

use wire::amqp10::{Encode, Header, MessageProperties, Sections, Value, put_descriptor, put_map, section};

#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    pub is_durable: bool,
    /// For an exchange of the type `x-delayed-message`.
    pub delay_millis: Option<i64>,
    /// The address, for a link without a target.
    pub to: Option<&'a str>,
    pub body: &'a [u8],
}

impl Message<'_> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        if self.is_durable {
            Header { durable: true, ..Header::default() }.encode(&mut out);
        }
        if let Some(millis) = self.delay_millis {
            put_descriptor(&mut out, section::MESSAGE_ANNOTATIONS);
            put_map(&mut out, |map| map.entry(Value::Symbol("x-delay"), Value::Long(millis)));
        }
        out.extend(self.bare());
        out
    }

    /// The sections that no broker may change. AMQP 0-9-1 has no subject, so a conversion would show.
    pub fn bare(&self) -> Vec<u8> {
        let mut out = Vec::new();
        MessageProperties { to: self.to, subject: Some("simulated"), ..MessageProperties::default() }.encode(&mut out);
        put_descriptor(&mut out, section::DATA);
        Value::Binary(self.body).encode(&mut out);
        out
    }
}

#[derive(Debug)]
pub struct Delivery {
    pub handle: u32,
    pub id: u32,
    pub(super) payload: Vec<u8>,
}

impl Delivery {
    fn sections(&self) -> Sections<'_> {
        Sections::split(&self.payload).unwrap()
    }

    pub fn body(&self) -> Vec<u8> {
        self.sections().data().collect::<Vec<_>>().concat()
    }

    pub fn bare(&self) -> &[u8] {
        self.sections().bare_and_footer
    }

    pub fn is_redelivered(&self) -> bool {
        !self.sections().header.first_acquirer
    }

    /// The mark of the last [`Outcome::Annotated`] that the broker has applied to the message.
    pub fn mark(&self) -> Option<i64> {
        self.sections().annotations().unwrap().get(MARK).map(|mark| mark.as_integer().unwrap())
    }
}

pub(super) const MARK: &str = "x-opt-mark";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Accepted,
    Rejected,
    Released,
    /// `modified` with `delivery-failed`.
    Failed,
    /// `modified` with `undeliverable-here`.
    Undeliverable,
    /// `modified` with this mark as an annotation.
    Annotated(i64),
}

impl Outcome {
    pub fn requeues(self) -> bool {
        matches!(self, Self::Released | Self::Failed | Self::Annotated(_))
    }
}
