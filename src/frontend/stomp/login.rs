//! CONNECT: the version, the heart-beats, the user and the vhost.

use wire::stomp::{Frame, Version};

use super::error::{Result, StompError, excerpt};
use super::headers::{RequestHeaders, parse_number};
use super::resources::StompResources;
use crate::auth::{AcceptedLogin, BackendAnswer, Credentials, LoginError, LoginProtocol, Mechanism};
use crate::client::{Client, ClientContext};
use crate::id::Name;
use crate::refusal::{Refusal, RefusalKind};

/// What a client and the broker agree on.
#[derive(Clone, Copy, Debug)]
pub struct StompTerms {
    pub version: Version,
    pub mechanism: Mechanism,
    /// The intervals of the heart-beats in each direction. 0 means none.
    pub broker_beat_seconds: u16,
    pub client_beat_seconds: u16,
    /// Whether the client has sent no CONNECT, and so gets no CONNECTED.
    pub is_implicit: bool,
}

pub enum StompLoginProgress {
    /// The answer goes to [`StompLogin::take_answer`]. No input is parsed meanwhile.
    AskedBackend(Box<StompLogin>),
    Done(StompTerms),
}

#[derive(Debug)]
pub struct StompLogin {
    terms: StompTerms,
    vhost: Name,
    claimed_user: String,
}

impl StompLogin {
    /// Without a frame, the client logs in as it would by a CONNECT without headers.
    pub fn begin(
        connect: Option<Frame<'_>>,
        connection: &mut StompResources,
        core: &ClientContext<'_>,
    ) -> Result<StompLoginProgress> {
        let version = match connect.and_then(|frame| frame.header("accept-version")) {
            None => Version::V1_0,
            Some(accepted) => Version::highest_in(&accepted).ok_or_else(|| {
                let detail = format!("the supported versions are {}", Version::ALL.map(Version::name).join(","));
                StompError::bad_request("Version mismatch", detail)
            })?,
        };
        let headers = connect.map(|frame| RequestHeaders::of(frame, version)).unwrap_or_default();
        let [client_beat_seconds, broker_beat_seconds] = heart_beats_in(&headers)?;
        let vhost = headers.name("host")?.map_or_else(|| connection.settings.default_vhost.clone(), Name::from);
        let (mechanism, credentials) = credentials_in(&headers, connection)?;
        let is_implicit = connect.is_none();
        let terms = StompTerms { version, mechanism, broker_beat_seconds, client_beat_seconds, is_implicit };
        let login = Self { terms, vhost, claimed_user: credentials.claimed_user(connection.client.origin()) };
        match connection.client.check_credentials(credentials, core) {
            Some(outcome) => login.take_outcome(outcome, &mut connection.client, core),
            None => Ok(StompLoginProgress::AskedBackend(login.into())),
        }
    }

    pub fn is_implicit(&self) -> bool {
        self.terms.is_implicit
    }

    pub fn take_answer(
        self,
        answer: BackendAnswer,
        client: &mut Client,
        core: &ClientContext<'_>,
    ) -> Result<StompLoginProgress> {
        match answer {
            BackendAnswer::Login(outcome) => self.take_outcome(client.check_backend_login(outcome, core), client, core),
            BackendAnswer::Vhost(verdict) => {
                let verdict = verdict.map(|()| client.admit_to(self.vhost.clone()));
                self.enter_vhost(verdict, client, core)
            }
            BackendAnswer::Token(_) => unreachable!("STOMP has no way to renew a token"),
        }
    }

    fn take_outcome(
        self,
        outcome: std::result::Result<AcceptedLogin, LoginError>,
        client: &mut Client,
        core: &ClientContext<'_>,
    ) -> Result<StompLoginProgress> {
        core.settings.login.attempts.record(LoginProtocol::Stomp, &outcome);
        let login = outcome.map_err(|cause| {
            tracing::warn!(peer = %client.origin().peer, user = ?self.claimed_user, "login refused: {cause}");
            match cause {
                LoginError::NotLocal => refused("non-loopback access denied"),
                _ => refused(format!("Access refused for user '{}'", self.claimed_user)),
            }
        })?;
        client.log_in(login, core.now);
        if client.ask_to_enter(&self.vhost, core) {
            return Ok(StompLoginProgress::AskedBackend(self.into()));
        }
        self.enter_vhost(Ok(()), client, core)
    }

    /// `verdict` is that of the user's remote authorizer, if there is one.
    fn enter_vhost(
        self,
        verdict: std::result::Result<(), Refusal>,
        client: &mut Client,
        core: &ClientContext<'_>,
    ) -> Result<StompLoginProgress> {
        match verdict.and_then(|()| client.enter_vhost(self.vhost.clone(), core)) {
            Ok(()) => Ok(StompLoginProgress::Done(self.terms)),
            Err(refusal) if refusal.kind == RefusalKind::OverQuota => Err(refused(refusal.reason)),
            Err(_) => Err(refused(format!("Virtual host '{}' access denied", self.vhost))),
        }
    }
}

/// The text is RabbitMQ's, which its users search for.
fn refused(detail: impl Into<String>) -> Box<StompError> {
    StompError::bad_request("Bad CONNECT", detail)
}

fn credentials_in<'a>(
    headers: &'a RequestHeaders<'_>,
    connection: &'a StompResources,
) -> Result<(Mechanism, Credentials<'a>)> {
    let settings = &connection.settings;
    let given = |header| headers.get(header).filter(|_| !settings.forces_default_login);
    let password = given("passcode").unwrap_or(settings.default_login.password.as_bytes());
    let is_certified = settings.logs_in_by_certificate && connection.client.origin().certified_user().is_some();
    match (given("login"), &settings.default_login.user) {
        (Some(user), _) => Ok((Mechanism::Plain, Credentials::Password { user, password })),
        _ if is_certified && !settings.forces_default_login => Ok((Mechanism::External, Credentials::Certificate)),
        (None, Some(user)) => Ok((Mechanism::Plain, Credentials::Password { user: user.as_bytes(), password })),
        (None, None) => Err(refused("Missing login or passcode header(s)")),
    }
}

/// The intervals at which the client will send and wants to receive. As in RabbitMQ, they are whole seconds.
fn heart_beats_in(headers: &RequestHeaders<'_>) -> Result<[u16; 2]> {
    let offer = headers.get("heart-beat").unwrap_or(b"0,0");
    let seconds = |millis| match parse_number::<u64>("heart-beat", millis).ok()? {
        0 => Some(0),
        millis => Some((millis / 1000).clamp(1, u16::MAX.into()) as u16),
    };
    let intervals = offer.split(|byte| *byte == b',').map(seconds).collect::<Option<Vec<_>>>();
    let invalid = || refused(format!("the heart-beat '{}' is not two numbers of milliseconds", excerpt(offer)));
    intervals.and_then(|intervals| intervals.try_into().ok()).ok_or_else(invalid)
}
