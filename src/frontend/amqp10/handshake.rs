//! The start of a connection: the SASL layer, the second protocol header, and `open`.

use wire::amqp10::frame::{self, MIN_MAX_BYTES};
use wire::amqp10::{
    Frame, FrameKind, Open, PROTOCOL_HEADER, Performative, SASL_HEADER, SaslChallenge, SaslFrame, SaslMechanisms,
    SaslOutcome, Value, ValueBuf,
};

use super::context::ConnectionResources;
use crate::auth::{
    AcceptedLogin, BackendAnswer, CHALLENGE, Credentials, LoginError, LoginProtocol, Mechanism, SaslResponse,
    challenged_password,
};
use crate::catalog::FormatLevel;
use crate::client::ClientContext;
use crate::frontend::{AmqpSettings, ProtocolFacts};
use crate::id::Name;
use crate::message::amqp10::map_to_table;

/// RabbitMQ refuses a shorter idle time-out too.
const LEAST_IDLE_MILLIS: u32 = 1000;
const CAPABILITIES: [&str; 2] = ["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"];

/// Whether a client asks for AMQP 1.0, with or without a security layer.
pub fn is_protocol_header(header: &[u8]) -> bool {
    matches!(header, [b'A', b'M', b'Q', b'P', _, 1, 0, 0])
}

/// What the broker waits for.
#[derive(Debug)]
enum AwaitedStep {
    SaslHeader,
    SaslInit,
    /// The client has sent no initial response, or only the name of its user.
    SaslResponse {
        mechanism: Mechanism,
        user: Option<Vec<u8>>,
    },
    LoginAnswer {
        claimed_user: String,
    },
    ProtocolHeader,
    Open,
    VhostAnswer {
        vhost: Name,
    },
    Nothing,
}

/// What the client has asked for in its `open`.
#[derive(Debug, Default)]
pub struct PeerTerms {
    pub container_id: Box<str>,
    /// 0 if the client needs no heartbeats.
    pub idle_millis: u32,
    pub facts: ProtocolFacts,
}

/// A step that fails gives the reason for the log, and the socket then closes.
type HandshakeResult = Result<(), String>;

#[derive(Debug)]
pub struct Amqp10Handshake {
    settings: AmqpSettings,
    awaited: AwaitedStep,
    pub terms: PeerTerms,
}

impl Amqp10Handshake {
    pub fn new(settings: AmqpSettings) -> Self {
        Self { settings, awaited: AwaitedStep::SaslHeader, terms: PeerTerms::default() }
    }

    pub fn awaits_header(&self) -> bool {
        matches!(self.awaited, AwaitedStep::SaslHeader | AwaitedStep::ProtocolHeader)
    }

    /// No input is read meanwhile.
    pub fn awaits_backend(&self) -> bool {
        matches!(self.awaited, AwaitedStep::LoginAnswer { .. } | AwaitedStep::VhostAnswer { .. })
    }

    pub fn is_done(&self) -> bool {
        matches!(self.awaited, AwaitedStep::Nothing)
    }

    /// Answers with the header that is due, whichever the client has sent.
    pub fn take_header(
        &mut self,
        header: &[u8],
        connection: &mut ConnectionResources,
        core: &ClientContext<'_>,
    ) -> HandshakeResult {
        let is_first = matches!(self.awaited, AwaitedStep::SaslHeader);
        let due = if is_first { SASL_HEADER } else { PROTOCOL_HEADER };
        connection.output.buffer().extend_from_slice(due);
        if header != due {
            return Err(format!("unexpected protocol header \"{}\"; AMQP 1.0 needs SASL once", header.escape_ascii()));
        }
        self.awaited = if is_first { AwaitedStep::SaslInit } else { AwaitedStep::Open };
        if is_first {
            let offered = core.settings.login.mechanisms_for(connection.client.origin());
            let mechanisms = ValueBuf::symbols(offered.map(|mechanism| mechanism.name()));
            frame::put_sasl(connection.output.buffer(), &SaslMechanisms { mechanisms: mechanisms.as_value() });
        }
        Ok(())
    }

    pub fn take_frame(
        &mut self,
        frame: Frame<'_>,
        connection: &mut ConnectionResources,
        core: &ClientContext<'_>,
    ) -> HandshakeResult {
        let out_of_order = || Err("a frame is out of order in the handshake".into());
        if frame.body.is_empty() {
            return Ok(());
        }
        if frame.kind == FrameKind::Amqp {
            return match (&self.awaited, Performative::decode(frame.body).map_err(|error| error.to_string())?.0) {
                (AwaitedStep::Open, Performative::Open(open)) => self.take_open(&open, connection, core),
                _ => out_of_order(),
            };
        }
        match (&self.awaited, SaslFrame::decode(frame.body).map_err(|error| error.to_string())?.0) {
            (AwaitedStep::SaslInit, SaslFrame::Init(init)) => {
                let offered = core
                    .settings
                    .login
                    .mechanisms_for(connection.client.origin())
                    .find(|it| it.name() == init.mechanism.0);
                let Some(mechanism) = offered else { return refuse("the mechanism is not offered", connection) };
                self.terms.facts.mechanism = Some(mechanism);
                match (init.initial_response, mechanism) {
                    (None, Mechanism::Plain | Mechanism::AmqPlain | Mechanism::RabbitCrDemo) => {
                        self.challenge(b"", AwaitedStep::SaslResponse { mechanism, user: None }, connection)
                    }
                    (response, _) => self.take_response(mechanism, response.unwrap_or_default(), connection, core),
                }
            }
            (&AwaitedStep::SaslResponse { mechanism, user: None }, SaslFrame::Response(answer)) => {
                self.take_response(mechanism, answer.response, connection, core)
            }
            (AwaitedStep::SaslResponse { user: Some(user), .. }, SaslFrame::Response(answer)) => {
                match challenged_password(answer.response) {
                    Some(password) => {
                        self.log_in(Credentials::Password { user: &user.clone(), password }, connection, core)
                    }
                    None => refuse("malformed authentication response", connection),
                }
            }
            _ => out_of_order(),
        }
    }

    fn challenge(
        &mut self,
        challenge: &[u8],
        next: AwaitedStep,
        connection: &mut ConnectionResources,
    ) -> HandshakeResult {
        frame::put_sasl(connection.output.buffer(), &SaslChallenge { challenge });
        self.awaited = next;
        Ok(())
    }

    fn take_response(
        &mut self,
        mechanism: Mechanism,
        response: &[u8],
        connection: &mut ConnectionResources,
        core: &ClientContext<'_>,
    ) -> HandshakeResult {
        match mechanism.read(response, &core.settings.login.anonymous) {
            Some(SaslResponse::Credentials(credentials)) => self.log_in(credentials, connection, core),
            Some(SaslResponse::UserOnly(user)) => self.challenge(
                CHALLENGE,
                AwaitedStep::SaslResponse { mechanism, user: Some(user.to_vec()) },
                connection,
            ),
            None => refuse("malformed authentication response", connection),
        }
    }

    fn log_in(
        &mut self,
        credentials: Credentials<'_>,
        connection: &mut ConnectionResources,
        core: &ClientContext<'_>,
    ) -> HandshakeResult {
        let claimed_user = credentials.claimed_user(connection.client.origin());
        if let Some(outcome) = connection.client.check_credentials(credentials, core) {
            return self.finish_login(outcome, &claimed_user, connection, core);
        }
        self.awaited = AwaitedStep::LoginAnswer { claimed_user };
        Ok(())
    }

    pub fn take_answer(
        &mut self,
        answer: BackendAnswer,
        connection: &mut ConnectionResources,
        core: &ClientContext<'_>,
    ) -> HandshakeResult {
        match (std::mem::replace(&mut self.awaited, AwaitedStep::Open), answer) {
            (AwaitedStep::LoginAnswer { claimed_user }, BackendAnswer::Login(outcome)) => {
                self.finish_login(connection.client.check_backend_login(outcome, core), &claimed_user, connection, core)
            }
            (AwaitedStep::VhostAnswer { vhost }, BackendAnswer::Vhost(verdict)) => {
                verdict.map_err(|refusal| refusal.reason)?;
                connection.client.admit_to(vhost.clone());
                self.open(vhost, connection, core)
            }
            (awaited, answer) => unreachable!("{answer:?} came to a handshake that awaits {awaited:?}"),
        }
    }

    fn finish_login(
        &mut self,
        outcome: Result<AcceptedLogin, LoginError>,
        claimed_user: &str,
        connection: &mut ConnectionResources,
        core: &ClientContext<'_>,
    ) -> HandshakeResult {
        core.settings.login.attempts.record(LoginProtocol::Amqp10, &outcome);
        match outcome {
            Ok(login) => connection.client.log_in(login, core.now),
            Err(cause) => {
                tracing::warn!(peer = %connection.client.origin().peer, user = ?claimed_user, "login refused: {cause}");
                return refuse("login refused", connection);
            }
        }
        frame::put_sasl(connection.output.buffer(), &SaslOutcome::OK);
        self.awaited = AwaitedStep::ProtocolHeader;
        Ok(())
    }

    fn take_open(
        &mut self,
        open: &Open<'_>,
        connection: &mut ConnectionResources,
        core: &ClientContext<'_>,
    ) -> HandshakeResult {
        let frame_max = open.max_frame_size.unwrap_or(u32::MAX).min(self.settings.frame_max);
        let idle_millis = open.idle_time_out.unwrap_or(0);
        if frame_max < MIN_MAX_BYTES {
            return Err(format!("max-frame-size {frame_max} is below {MIN_MAX_BYTES}"));
        }
        if (1..LEAST_IDLE_MILLIS).contains(&idle_millis) {
            return Err(format!("the idle time-out of {idle_millis} ms is below {LEAST_IDLE_MILLIS}"));
        }
        if core.catalog.membership().is_some_and(|membership| membership.level() < FormatLevel::WITH_AMQP10) {
            return Err("AMQP 1.0 is off until every node of the cluster has been upgraded".into());
        }
        let facts = ProtocolFacts {
            client_properties: map_to_table(open.properties.unwrap_or_default()).into(),
            mechanism: self.terms.facts.mechanism,
            heartbeat_seconds: self.settings.heartbeat_seconds,
            channel_max: open.channel_max.unwrap_or(u16::MAX).min(self.settings.session_max - 1),
            frame_max,
        };
        self.terms = PeerTerms { container_id: open.container_id.into(), idle_millis, facts };
        let named = open.hostname.and_then(|name| name.strip_prefix("vhost:"));
        let vhost = named.map_or_else(|| core.settings.default_vhost.clone(), Name::from);
        if connection.client.ask_to_enter(&vhost, core) {
            self.awaited = AwaitedStep::VhostAnswer { vhost };
            return Ok(());
        }
        self.open(vhost, connection, core)
    }

    fn open(&mut self, vhost: Name, connection: &mut ConnectionResources, core: &ClientContext<'_>) -> HandshakeResult {
        connection.client.enter_vhost(vhost, core).map_err(|refusal| refusal.reason)?;
        let settings = core.settings;
        let properties = [
            ("cluster_name", core.catalog.cluster_name().unwrap_or(&settings.cluster_name)),
            ("node", &settings.node_name),
            ("platform", concat!("springhare ", env!("CARGO_PKG_VERSION"))),
            ("product", &settings.product),
            ("version", &settings.version),
        ];
        let properties = ValueBuf::fields(properties.map(|(name, text)| (name, Value::String(text))));
        let capabilities = ValueBuf::symbols(CAPABILITIES);
        let answer = Open {
            container_id: &settings.node_name,
            max_frame_size: Some(self.settings.frame_max),
            channel_max: Some(self.terms.facts.channel_max),
            // The standard asks for half of the real time-out here.
            idle_time_out: Some(u32::from(self.settings.heartbeat_seconds) * 500).filter(|millis| *millis > 0),
            offered_capabilities: capabilities.as_value(),
            properties: properties.as_map(),
            ..Open::default()
        };
        connection.send(0, &answer);
        self.awaited = AwaitedStep::Nothing;
        Ok(())
    }
}

fn refuse(reason: &str, connection: &mut ConnectionResources) -> HandshakeResult {
    frame::put_sasl(connection.output.buffer(), &SaslOutcome::WRONG_CREDENTIALS);
    Err(reason.into())
}
