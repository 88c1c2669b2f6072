//! From the protocol header to `connection.open-ok`.

use super::Settings;
use super::sasl::{self, Claim, Mechanism};
use super::session::{Capabilities, Context, Session};
use crate::limits;
use crate::protocol::{Method, MethodId, PROTOCOL_HEADER, Refusal, ReplyCode, Table, Value};

/// AMQP 0-9, which differs from 0-9-1 in nothing that matters. RabbitMQ takes it, and refuses 0-8.
const HEADER_0_9: &[u8; 8] = b"AMQP\x01\x01\x00\x09";

/// What the broker waits for.
#[derive(Debug)]
pub enum Handshake {
    StartOk,
    SecureOk { user: Vec<u8> },
    TuneOk,
    Open,
}

pub enum Progress {
    Continue,
    Tuned { heartbeat_seconds: u16 },
    Opened,
}

pub enum Failure {
    /// The client is sent `connection.close`.
    Told(Refusal, MethodId),
    /// The socket just closes, as the specification asks before a connection is open.
    Silent(String),
}

impl Handshake {
    /// Answers a protocol header: with `connection.start`, or with the header that we do speak.
    pub fn begin(header: &[u8], session: &mut Session, context: &Context<'_>) -> Result<Self, Failure> {
        if header != PROTOCOL_HEADER && header != HEADER_0_9 {
            session.output.raw(PROTOCOL_HEADER);
            return Err(Failure::Silent(format!("unsupported protocol header \"{}\"", header.escape_ascii())));
        }
        session.output.set_frame_max(context.settings.initial_frame_max);
        let properties = context.settings.server_properties(context.catalog);
        let mechanisms =
            context.settings.mechanisms_for(&session.origin).map(|it| it.name()).collect::<Vec<_>>().join(" ");
        let (properties, mechanisms) = (properties.as_table(), mechanisms.as_bytes());
        session
            .output
            .method(0, &Method::ConnectionStart { major: 0, minor: 9, properties, mechanisms, locales: b"en_US" });
        Ok(Self::StartOk)
    }

    pub fn handle(
        &mut self,
        method: Method<'_>,
        session: &mut Session,
        context: &Context<'_>,
    ) -> Result<Progress, Failure> {
        match (&*self, method) {
            (Self::StartOk, Method::ConnectionStartOk { properties, mechanism, response, .. }) => {
                session.capabilities = capabilities(properties);
                session.introduction.properties = properties.to_buf().into();
                let offered = context.settings.mechanisms_for(&session.origin).find(|it| it.name() == mechanism);
                let offered = offered.ok_or_else(|| Failure::Silent(format!("unknown mechanism '{mechanism}'")))?;
                let claim = offered.read(response).ok_or_else(malformed_response)?;
                *self = match claim {
                    Claim::Password { user, password } => log_in(offered, user, Some(password), session, context)?,
                    Claim::Certificate => {
                        let user = session.origin.tls.as_ref().and_then(|tls| tls.user.clone());
                        log_in(offered, user.unwrap_or_default().as_bytes(), None, session, context)?
                    }
                    Claim::Name(user) => {
                        session.output.method(0, &Method::ConnectionSecure { challenge: sasl::CHALLENGE });
                        Self::SecureOk { user: user.to_vec() }
                    }
                };
                Ok(Progress::Continue)
            }
            (Self::SecureOk { user }, Method::ConnectionSecureOk { response }) => {
                let password = sasl::challenged_password(response).ok_or_else(malformed_response)?;
                *self = log_in(Mechanism::RabbitCrDemo, user, Some(password), session, context)?;
                Ok(Progress::Continue)
            }
            (Self::TuneOk, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                let [channel_max, offered] =
                    [channel_max, context.settings.channel_max].map(|max| if max == 0 { u16::MAX } else { max });
                check_tuning("channel_max", channel_max.into(), 1, offered.into())?;
                check_tuning("frame_max", frame_max, limits::FRAME_MIN_BYTES, context.settings.frame_max)?;
                (session.channel_max, session.introduction.heartbeat_seconds) = (channel_max, heartbeat);
                session.output.set_frame_max(frame_max);
                *self = Self::Open;
                Ok(Progress::Tuned { heartbeat_seconds: heartbeat })
            }
            (Self::Open, Method::ConnectionOpen { vhost }) => {
                session.open(vhost.into(), context).map_err(|refusal| Failure::Told(refusal, method.id()))?;
                session.output.method(0, &Method::ConnectionOpenOk {});
                Ok(Progress::Opened)
            }
            _ => Err(Failure::Silent(format!("{} is out of order in the handshake", method.name()))),
        }
    }
}

fn capabilities(client_properties: Table<'_>) -> Capabilities {
    let Some(Value::Table(announced)) = client_properties.get("capabilities") else { return Capabilities::default() };
    let has = |name| announced.get(name) == Some(Value::Bool(true));
    Capabilities {
        authentication_failure_close: has("authentication_failure_close"),
        consumer_cancel_notify: has("consumer_cancel_notify"),
        connection_blocked: has("connection.blocked"),
    }
}

fn malformed_response() -> Failure {
    Failure::Silent("malformed authentication response".into())
}

/// Without a password, the name is that in a verified certificate, or empty.
fn log_in(
    mechanism: Mechanism,
    name: &[u8],
    password: Option<&[u8]>,
    session: &mut Session,
    context: &Context<'_>,
) -> Result<Handshake, Failure> {
    let user = password.map_or_else(|| context.catalog.user(name), |password| context.catalog.log_in(name, password));
    let cause = match user {
        None if password.is_none() && name.is_empty() => "there is no verified certificate that names a user",
        None => "invalid credentials",
        Some(user) if !context.settings.lets_in(&user.name, &session.origin) => {
            "this user can only connect via localhost"
        }
        Some(user) => {
            (session.user, session.introduction.mechanism) = (user.name.clone(), Some(mechanism));
            session.password = password.map(|_| user.password.clone());
            let Settings { channel_max, frame_max, heartbeat_seconds: heartbeat, .. } = *context.settings;
            session.output.method(0, &Method::ConnectionTune { channel_max, frame_max, heartbeat });
            return Ok(Handshake::TuneOk);
        }
    };
    let user = String::from_utf8_lossy(&name[..name.len().min(255)]);
    tracing::warn!(peer = %session.origin.peer, ?user, "login refused: {cause}");
    let reason = format!(
        "Login was refused using authentication mechanism {}. For details see the broker logfile.",
        mechanism.name()
    );
    Err(if session.capabilities.authentication_failure_close {
        Failure::Told(ReplyCode::AccessRefused.because(reason), MethodId::default())
    } else {
        Failure::Silent("login refused".into())
    })
}

/// Answers `connection.update-secret`.
///
/// A password does not expire, so RabbitMQ takes any secret from a user who logged in by one, and client libraries
/// count on that. Here it holds only until the password is changed or cleared. After that the secret must be the new one.
pub fn update_secret(secret: &[u8], session: &mut Session, context: &Context<'_>) -> Result<(), Refusal> {
    if let Some(at_login) = &session.password {
        let current = context.catalog.user(session.user.as_bytes()).map(|user| &user.password);
        let Some(current) = current.filter(|current| *current == at_login || current.is(secret)) else {
            return Err(ReplyCode::NotAllowed.because("New secret was refused by one of the backends"));
        };
        session.password = Some(current.clone());
    }
    session.output.method(0, &Method::ConnectionUpdateSecretOk {});
    Ok(())
}

fn check_tuning(name: &str, value: u32, min: u32, max: u32) -> Result<(), Failure> {
    if (min..=max).contains(&value) {
        return Ok(());
    }
    Err(Failure::Silent(format!("negotiated {name} = {value} is not between {min} and {max}")))
}
