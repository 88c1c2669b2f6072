//! Opens a connection: the protocol header, `start-ok`, `tune-ok` and `open`.

use super::ClientError;
use crate::amqp091::{FRAME_MIN_BYTES, Method, PROTOCOL_HEADER, frame};
use crate::value::{Table, TableBuf, Value};

/// Client properties that announce these capabilities, such as `"connection.blocked"`.
pub fn client_properties<'a>(capabilities: impl IntoIterator<Item = &'a str>) -> TableBuf {
    let capabilities: TableBuf = capabilities.into_iter().map(|name| (name, Value::Bool(true))).collect();
    TableBuf::default().with("capabilities", Value::Table(capabilities.as_table()))
}

/// What a client says in the handshake.
#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub client_properties: Table<'a>,
    pub mechanism: &'a str,
    /// The SASL response. For `PLAIN`, the user and the password each follow a zero byte.
    pub response: &'a [u8],
    pub vhost: &'a str,
    /// The highest channel number that the client wants. The broker may lower it.
    pub channel_max: u16,
    /// The largest frame that the client wants. The broker may lower it.
    pub frame_max: u32,
    /// `None` accepts the broker's proposal, and zero turns heartbeats off.
    pub heartbeat_s: Option<u16>,
}

/// The values of `connection.tune` or `connection.tune-ok`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat_s: u16,
}

impl Login<'_> {
    /// The default user on the default vhost, with one channel and no heartbeats.
    pub const GUEST: Self = Self {
        client_properties: Table::EMPTY,
        mechanism: "PLAIN",
        response: b"\0guest\0guest",
        vhost: "/",
        channel_max: 1,
        frame_max: 128 << 10,
        heartbeat_s: Some(0),
    };

    /// Writes the whole handshake at once, for a broker that is known to accept these values.
    pub fn write_all(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(PROTOCOL_HEADER);
        self.write_start_ok(out);
        self.write_open(out);
    }

    pub fn write_start_ok(&self, out: &mut Vec<u8>) {
        let Self { client_properties: properties, mechanism, response, .. } = *self;
        frame::put_method(out, 0, &Method::ConnectionStartOk { properties, mechanism, response, locale: "en_US" });
    }

    /// Writes `tune-ok` with the client's own values, and then `open`.
    pub fn write_open(&self, out: &mut Vec<u8>) {
        let Self { channel_max, frame_max, heartbeat_s, vhost, .. } = *self;
        let heartbeat = heartbeat_s.unwrap_or(0);
        frame::put_method(out, 0, &Method::ConnectionTuneOk { channel_max, frame_max, heartbeat });
        frame::put_method(out, 0, &Method::ConnectionOpen { vhost });
    }

    /// Lowers the client's limits to the broker's. A limit of zero from the broker means that it has none.
    fn negotiate(&self, proposed: Tuning) -> Tuning {
        Tuning {
            channel_max: match proposed.channel_max {
                0 => self.channel_max,
                limit => limit.min(self.channel_max),
            },
            frame_max: match proposed.frame_max {
                0 => self.frame_max,
                limit => limit.max(FRAME_MIN_BYTES).min(self.frame_max),
            },
            heartbeat_s: self.heartbeat_s.unwrap_or(proposed.heartbeat_s),
        }
    }
}

/// The result of a handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Negotiated {
    pub server_properties: TableBuf,
    pub tuning: Tuning,
}

/// The method that the handshake waits for.
#[derive(Clone, Copy)]
enum Awaited {
    Start,
    Tune,
    OpenOk(Tuning),
}

/// The client's side of the handshake. It is given each of the broker's methods, and writes the answer.
pub struct Handshake<'a> {
    login: Login<'a>,
    awaited: Awaited,
    server_properties: TableBuf,
}

impl<'a> Handshake<'a> {
    /// Writes the protocol header.
    pub fn start(login: Login<'a>, out: &mut Vec<u8>) -> Self {
        out.extend_from_slice(PROTOCOL_HEADER);
        Self { login, awaited: Awaited::Start, server_properties: TableBuf::default() }
    }

    /// Names what the broker has yet to answer, for an error message.
    pub fn pending_request(&self) -> &'static str {
        match self.awaited {
            Awaited::Start => "the protocol header",
            Awaited::Tune => "ConnectionStartOk",
            Awaited::OpenOk(_) => "ConnectionOpen",
        }
    }

    /// Returns what was negotiated once the connection is open.
    pub fn on_method(&mut self, method: &Method<'_>, out: &mut Vec<u8>) -> Result<Option<Negotiated>, ClientError> {
        match (self.awaited, *method) {
            (Awaited::Start, Method::ConnectionStart { properties, .. }) => {
                self.server_properties = properties.to_buf();
                self.login.write_start_ok(out);
                self.awaited = Awaited::Tune;
                Ok(None)
            }
            (Awaited::Tune, Method::ConnectionTune { channel_max, frame_max, heartbeat }) => {
                let tuning = self.login.negotiate(Tuning { channel_max, frame_max, heartbeat_s: heartbeat });
                let Tuning { channel_max, frame_max, heartbeat_s } = tuning;
                Login { channel_max, frame_max, heartbeat_s: Some(heartbeat_s), ..self.login }.write_open(out);
                self.awaited = Awaited::OpenOk(tuning);
                Ok(None)
            }
            (Awaited::OpenOk(tuning), Method::ConnectionOpenOk {}) => {
                Ok(Some(Negotiated { server_properties: std::mem::take(&mut self.server_properties), tuning }))
            }
            _ => Err(ClientError::unexpected(method)),
        }
    }
}
