//! Why a channel or a connection closes, and its last word to the client.

use super::Output;
use crate::protocol::{Method, MethodId, Refusal};

/// A refusal, and the method that is to blame.
#[derive(Clone, Debug)]
pub struct Fault {
    pub refusal: Refusal,
    pub method: MethodId,
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, method: MethodId::default() }
    }
}

#[derive(Clone, Debug)]
pub enum Farewell {
    /// The client has asked for it.
    CloseOk,
    Close(Fault),
    /// The peer is gone, or the channel closes with its connection.
    Nothing,
}

impl Farewell {
    /// On channel 0 it is the connection's.
    pub fn say(&self, channel: u16, output: &mut Output) {
        match self {
            Self::Nothing => {}
            Self::CloseOk if channel == 0 => output.method(0, &Method::ConnectionCloseOk {}),
            Self::CloseOk => output.method(channel, &Method::ChannelCloseOk {}),
            Self::Close(Fault { refusal, method }) => {
                let (text, MethodId(class_id, method_id)) = (refusal.reply_text(), *method);
                let (reply_code, reply_text) = (refusal.code as u16, text.as_bytes());
                let close = match channel {
                    0 => Method::ConnectionClose { reply_code, reply_text, class_id, method_id },
                    _ => Method::ChannelClose { reply_code, reply_text, class_id, method_id },
                };
                output.method(channel, &close);
            }
        }
    }
}
