//! The start of a connection: CONNECT, the login and the vhost.

use wire::mqtt::{Connect, PacketError, RawPacket, ReasonCode, Version};

use super::{MqttConnection, MqttPhase};
use crate::auth::{AcceptedLogin, BackendAnswer, LoginError, LoginProtocol};
use crate::catalog::FormatLevel;
use crate::client::ClientContext;
use crate::frontend::mqtt::ending::{MqttEnding, Result};
use crate::frontend::mqtt::facts::counted_as;
use crate::frontend::mqtt::login::ConnectRequest;
use crate::frontend::mqtt::session::ConnectedSession;
use crate::limits;
use crate::refusal::Refusal;

impl MqttConnection {
    pub(super) fn take_connect(&mut self, raw: RawPacket<'_>, core: &mut ClientContext<'_>) -> Result {
        let version = Connect::version_of(raw);
        self.owes_connack = matches!(version, Ok(Version::V5) | Err(PacketError::UnsupportedVersion(_)));
        self.resources.output.version = version?;
        let connect = Connect::decode(raw)?;
        self.owes_connack = true;
        self.resources.output.follow_limits(connect.properties);
        self.resources.client.count_as(counted_as(connect.version));
        if !core.catalog.has_level(FormatLevel::WITH_MQTT) {
            return Err(MqttEnding::refused(ReasonCode::ServerUnavailable, "MQTT needs every node to be upgraded"));
        }
        let (request, credentials) = ConnectRequest::read(&connect, &mut self.resources, core)?;
        match self.client().check_credentials_for(Some(&request.vhost), credentials, core) {
            Some(outcome) => self.log_in(request.into(), outcome, core),
            None => self.await_backend(request.into(), core),
        }
    }

    /// The back ends have timeouts of their own, and their time does not count against the client.
    fn await_backend(&mut self, request: Box<ConnectRequest>, core: &ClientContext<'_>) -> Result {
        (self.phase, self.deadline) = (MqttPhase::AwaitingBackend(request), core.now + limits::BACKEND_CHAIN_MILLIS);
        Ok(())
    }

    pub fn take_backend_answer(&mut self, answer: BackendAnswer, core: &mut ClientContext<'_>) {
        let request = match std::mem::replace(&mut self.phase, MqttPhase::AwaitingConnect) {
            MqttPhase::AwaitingBackend(request) => request,
            // The connection has begun to close meanwhile.
            phase => return self.phase = phase,
        };
        let result = match answer {
            BackendAnswer::Login(outcome) => {
                self.log_in(request, self.client().check_backend_login(outcome, core), core)
            }
            BackendAnswer::Vhost(verdict) => {
                let verdict = verdict.map(|()| self.resources.client.admit_to(request.vhost.clone()));
                self.open(*request, verdict, core)
            }
            BackendAnswer::Token(_) => unreachable!("an MQTT client cannot refresh its token"),
        };
        self.close_on_error(result);
    }

    fn log_in(
        &mut self,
        request: Box<ConnectRequest>,
        outcome: std::result::Result<AcceptedLogin, LoginError>,
        core: &mut ClientContext<'_>,
    ) -> Result {
        core.settings.login.attempts.record(LoginProtocol::Mqtt, &outcome);
        let (peer, user) = (self.client().origin().peer, &request.claimed_user);
        let refused = |code| Err(MqttEnding::refused(code, "the login is refused"));
        match outcome {
            Ok(login) => self.resources.client.log_in(login, core.now),
            Err(cause) => {
                tracing::warn!(%peer, ?user, "login refused: {cause}");
                let is_not_local = cause == LoginError::NotLocal;
                return refused(if is_not_local {
                    ReasonCode::NotAuthorized
                } else {
                    ReasonCode::BadUserNameOrPassword
                });
            }
        }
        if let Err(refusal) = core.catalog.vhost(&request.vhost) {
            return Err(MqttEnding::refused(ReasonCode::BadUserNameOrPassword, refusal.reason));
        }
        if self.client().ask_to_enter(&request.vhost, core) {
            return self.await_backend(request, core);
        }
        self.open(*request, Ok(()), core)
    }

    /// `verdict` is that of the user's remote authorizer, if there is one.
    fn open(
        &mut self,
        mut request: ConnectRequest,
        verdict: std::result::Result<(), Refusal>,
        core: &mut ClientContext<'_>,
    ) -> Result {
        verdict.and_then(|()| self.resources.client.enter_vhost(request.vhost.clone(), core))?;
        (self.keep_alive_seconds, self.user_properties) = (request.keep_alive_seconds, request.user_properties.take());
        self.session = Some(ConnectedSession::open(request, &self.resources, core)?);
        self.phase = MqttPhase::Open;
        self.renew_keep_alive(core.now);
        Ok(())
    }
}
