//! The changes to MQTT sessions and retained messages, which came with level 5.

use bytes::Bytes;
use wire::codec::Reader;

use super::basic::ConnectionId;
use super::catalog::Change;
use super::{Encodable, FormatError};
use crate::catalog::mqtt;

format_struct!(MqttChange for mqtt::MqttChange { vhost: String, now: u64, action: MqttAction } memory_only { resulting_session });
format_struct!(SessionClaim for mqtt::SessionClaim { client_id: String, connection: ConnectionId });
format_struct!(Will for mqtt::Will { message: (String, Bytes), is_retained: bool, delay_seconds: u32 });

format_enum!(MqttAction for mqtt::MqttAction {
    Connect { by: SessionClaim, new_id: u64, is_clean_start: bool, expiry_seconds: u32, will: Option<Will> },
    Subscribe { by: SessionClaim, changes: Vec<Change>, joined: Vec<Bytes>, left: Vec<String> },
    Save { by: SessionClaim, in_flight: Option<Bytes>, retained: Vec<(String, Bytes)> },
    Disconnect { by: SessionClaim, expiry_seconds: u32, keeps_will: bool, in_flight: Option<Bytes> },
    ExpireSession { client_id: String },
    ExpireRetained { topic: String },
    EndSession { client_id: String },
});

impl Encodable for mqtt::RetainedMessage {
    type Format = (String, Bytes);

    fn to_format(&self) -> Self::Format {
        (self.vhost.to_format(), self.stored().clone())
    }

    fn from_format((vhost, stored): Self::Format) -> Result<Self, FormatError> {
        Self::from_stored(vhost.as_str().into(), &stored).ok_or(FormatError::Invalid("a retained message"))
    }
}

/// For the parts of a session, which have the same bytes here as in a stored session.
macro_rules! format_as_stored {
    ($($memory:ty),*) => {$(
        impl Encodable for $memory {
            type Format = Bytes;

            fn to_format(&self) -> Bytes {
                let mut bytes = Vec::new();
                self.encode(&mut bytes);
                bytes.into()
            }

            fn from_format(bytes: Bytes) -> Result<Self, FormatError> {
                Self::decode(&mut Reader::new(&bytes)).ok_or(FormatError::Invalid("a part of an MQTT session"))
            }
        }
    )*};
}

format_as_stored!(mqtt::InFlight, mqtt::SharedSubscription);
