//! The start of a connection, from the protocol header to `connection.open-ok`.

use wire::amqp091::{FRAME_MIN_BYTES, Method, PROTOCOL_HEADER, ReplyCode};
use wire::value::{Table, TableBuf, Value};

use super::exception::Exception;
use super::shared_state::{Capabilities, SharedState};
use crate::auth::{
    AcceptedLogin, BackendAnswer, CHALLENGE, Credentials, LoginError, LoginProtocol, Mechanism, SaslResponse,
    challenged_password,
};
use crate::client::ClientContext;
use crate::frontend::AmqpSettings;
use crate::frontend::ProtocolFacts;
use crate::id::Name;
use crate::refusal::Refusal;

/// AMQP 0-9, which differs from 0-9-1 in nothing that matters. RabbitMQ takes it, and refuses 0-8.
const HEADER_0_9: &[u8; 8] = b"AMQP\x01\x01\x00\x09";

const SERVER_CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// What the broker waits for.
#[derive(Debug)]
enum Expected {
    ProtocolHeader,
    StartOk,
    SecureOk { user: Vec<u8> },
    LoginAnswer { mechanism: Mechanism, claimed_user: String },
    TuneOk,
    Open,
    VhostAnswer { vhost: Name },
}

pub enum HandshakeProgress {
    Continue,
    /// [`Handshake::take_answer`] must come before the next method.
    AskedBackend,
    /// The [`ProtocolFacts`] now have the negotiated limits.
    Tuned,
    Opened,
}

pub enum HandshakeFailure {
    /// The client is sent `connection.close`.
    Exception(Exception),
    /// The socket just closes, as the specification asks before a connection is open. The reason is for the log.
    Silent(String),
}

#[derive(Debug)]
pub struct Handshake {
    settings: AmqpSettings,
    expected: Expected,
}

impl Handshake {
    pub fn new(settings: AmqpSettings) -> Self {
        Self { settings, expected: Expected::ProtocolHeader }
    }

    pub fn settings(&self) -> AmqpSettings {
        self.settings
    }

    pub fn timeout_millis(&self) -> u64 {
        self.settings.handshake_millis
    }

    pub fn expects_protocol_header(&self) -> bool {
        matches!(self.expected, Expected::ProtocolHeader)
    }

    /// Answers with `connection.start`, or else with the protocol header that we do speak.
    pub fn take_protocol_header(
        &mut self,
        header: &[u8],
        shared: &mut SharedState,
        context: &ClientContext<'_>,
    ) -> Result<(), HandshakeFailure> {
        if header != PROTOCOL_HEADER && header != HEADER_0_9 {
            shared.output.protocol_header();
            return Err(HandshakeFailure::Silent(format!("unsupported protocol header \"{}\"", header.escape_ascii())));
        }
        shared.output.set_frame_max(self.settings.initial_frame_max);
        let properties = server_properties(context);
        let offered = context.settings.login.mechanisms_for(shared.client.origin());
        let mechanisms = Vec::from_iter(offered.map(Mechanism::name)).join(" ");
        let (properties, mechanisms) = (properties.as_table(), mechanisms.as_bytes());
        shared
            .output
            .method(0, &Method::ConnectionStart { major: 0, minor: 9, properties, mechanisms, locales: b"en_US" });
        self.expected = Expected::StartOk;
        Ok(())
    }

    /// Notes in `facts` what the client says of itself, and what it agrees to.
    pub fn take_method(
        &mut self,
        method: Method<'_>,
        facts: &mut ProtocolFacts,
        shared: &mut SharedState,
        context: &ClientContext<'_>,
    ) -> Result<HandshakeProgress, HandshakeFailure> {
        match (&self.expected, method) {
            (Expected::StartOk, Method::ConnectionStartOk { properties, mechanism: name, response, .. }) => {
                shared.capabilities = client_capabilities(properties);
                facts.client_properties = properties.to_buf().into();
                let offered =
                    context.settings.login.mechanisms_for(shared.client.origin()).find(|it| it.name() == name);
                let mechanism =
                    offered.ok_or_else(|| HandshakeFailure::Silent(format!("unknown mechanism '{name}'")))?;
                facts.mechanism = Some(mechanism);
                match mechanism.read(response, &context.settings.login.anonymous).ok_or_else(malformed_response)? {
                    SaslResponse::Credentials(credentials) => self.log_in(mechanism, credentials, shared, context),
                    SaslResponse::UserOnly(user) => {
                        shared.output.method(0, &Method::ConnectionSecure { challenge: CHALLENGE });
                        self.expected = Expected::SecureOk { user: user.to_vec() };
                        Ok(HandshakeProgress::Continue)
                    }
                }
            }
            (Expected::SecureOk { user }, Method::ConnectionSecureOk { response }) => {
                let password = challenged_password(response).ok_or_else(malformed_response)?;
                let credentials = Credentials::Password { user: &user.clone(), password };
                self.log_in(Mechanism::RabbitCrDemo, credentials, shared, context)
            }
            (Expected::TuneOk, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                let or_unlimited = |max| if max == 0 { u16::MAX } else { max };
                let channel_max = or_unlimited(channel_max);
                check_tuning("channel_max", channel_max.into(), 1, or_unlimited(self.settings.channel_max).into())?;
                check_tuning("frame_max", frame_max, FRAME_MIN_BYTES, self.settings.frame_max)?;
                (facts.channel_max, facts.frame_max, facts.heartbeat_seconds) = (channel_max, frame_max, heartbeat);
                self.expected = Expected::Open;
                Ok(HandshakeProgress::Tuned)
            }
            (Expected::Open, Method::ConnectionOpen { vhost }) => {
                let vhost = Name::from(vhost);
                if shared.client.ask_to_enter(&vhost, context) {
                    self.expected = Expected::VhostAnswer { vhost };
                    return Ok(HandshakeProgress::AskedBackend);
                }
                open(vhost, shared, context)
            }
            _ => Err(HandshakeFailure::Silent(format!("{} is out of order in the handshake", method.name()))),
        }
    }

    /// Goes on after [`HandshakeProgress::AskedBackend`].
    pub fn take_answer(
        &mut self,
        answer: BackendAnswer,
        shared: &mut SharedState,
        context: &ClientContext<'_>,
    ) -> Result<HandshakeProgress, HandshakeFailure> {
        match (std::mem::replace(&mut self.expected, Expected::Open), answer) {
            (Expected::LoginAnswer { mechanism, claimed_user }, BackendAnswer::Login(outcome)) => {
                let outcome = shared.client.check_backend_login(outcome, context);
                self.finish_login(outcome, mechanism, &claimed_user, shared, context)
            }
            (Expected::VhostAnswer { vhost }, BackendAnswer::Vhost(verdict)) => {
                verdict.map_err(refused_open)?;
                shared.client.admit_to(vhost.clone());
                open(vhost, shared, context)
            }
            (expected, answer) => unreachable!("{answer:?} came to a handshake that expects {expected:?}"),
        }
    }

    fn log_in(
        &mut self,
        mechanism: Mechanism,
        credentials: Credentials<'_>,
        shared: &mut SharedState,
        context: &ClientContext<'_>,
    ) -> Result<HandshakeProgress, HandshakeFailure> {
        let claimed_user = credentials.claimed_user(shared.client.origin());
        if let Some(outcome) = shared.client.check_credentials(credentials, context) {
            return self.finish_login(outcome, mechanism, &claimed_user, shared, context);
        }
        self.expected = Expected::LoginAnswer { mechanism, claimed_user };
        Ok(HandshakeProgress::AskedBackend)
    }

    /// Answers with `connection.tune` if the credentials were right.
    fn finish_login(
        &mut self,
        outcome: Result<AcceptedLogin, LoginError>,
        mechanism: Mechanism,
        claimed_user: &str,
        shared: &mut SharedState,
        context: &ClientContext<'_>,
    ) -> Result<HandshakeProgress, HandshakeFailure> {
        context.settings.login.attempts.record(LoginProtocol::Amqp091, &outcome);
        match outcome {
            Ok(login) => {
                shared.client.log_in(login, context.now);
                let AmqpSettings { channel_max, frame_max, heartbeat_seconds: heartbeat, .. } = self.settings;
                shared.output.method(0, &Method::ConnectionTune { channel_max, frame_max, heartbeat });
                self.expected = Expected::TuneOk;
                Ok(HandshakeProgress::Continue)
            }
            Err(cause) => {
                tracing::warn!(peer = %shared.client.origin().peer, user = ?claimed_user, "login refused: {cause}");
                if !shared.capabilities.authentication_failure_close {
                    return Err(HandshakeFailure::Silent("login refused".into()));
                }
                let reason = format!(
                    "Login was refused using authentication mechanism {}. For details see the broker logfile.",
                    mechanism.name()
                );
                Err(HandshakeFailure::Exception(Exception::new(ReplyCode::AccessRefused, reason)))
            }
        }
    }
}

/// Answers with `connection.open-ok` if the client may use the vhost.
fn open(
    vhost: Name,
    shared: &mut SharedState,
    context: &ClientContext<'_>,
) -> Result<HandshakeProgress, HandshakeFailure> {
    shared.client.enter_vhost(vhost, context).map_err(refused_open)?;
    shared.output.method(0, &Method::ConnectionOpenOk {});
    Ok(HandshakeProgress::Opened)
}

fn refused_open(refusal: Refusal) -> HandshakeFailure {
    HandshakeFailure::Exception(Exception::from(refusal).caused_by(Method::ConnectionOpen { vhost: "" }.id()))
}

fn server_properties(context: &ClientContext<'_>) -> TableBuf {
    let settings = context.settings;
    let capabilities: TableBuf = SERVER_CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
    TableBuf::from_iter([
        ("capabilities", Value::Table(capabilities.as_table())),
        ("cluster_name", Value::text(context.catalog.cluster_name().unwrap_or(&settings.cluster_name))),
        ("copyright", Value::text("Copyright (c) the springhare developers")),
        ("information", Value::text(concat!("springhare ", env!("CARGO_PKG_VERSION"), ", under the MIT licence"))),
        ("platform", Value::text(concat!("springhare ", env!("CARGO_PKG_VERSION")))),
        ("product", Value::text(&settings.product)),
        ("version", Value::text(&settings.version)),
    ])
}

fn client_capabilities(client_properties: Table<'_>) -> Capabilities {
    let Some(Value::Table(announced)) = client_properties.get("capabilities") else { return Capabilities::default() };
    let has = |name| announced.get(name) == Some(Value::Bool(true));
    Capabilities {
        authentication_failure_close: has("authentication_failure_close"),
        consumer_cancel_notify: has("consumer_cancel_notify"),
        connection_blocked: has("connection.blocked"),
    }
}

fn malformed_response() -> HandshakeFailure {
    HandshakeFailure::Silent("malformed authentication response".into())
}

fn check_tuning(name: &str, value: u32, min: u32, max: u32) -> Result<(), HandshakeFailure> {
    if (min..=max).contains(&value) {
        return Ok(());
    }
    Err(HandshakeFailure::Silent(format!("negotiated {name} = {value} is not between {min} and {max}")))
}
