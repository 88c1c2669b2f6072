//! The start of a connection: PeerProperties, the login, Tune and Open.

use wire::amqp091::FRAME_MIN_BYTES;
use wire::stream::{ClientCommand, List, Request, Response, ResponseCode, ServerCommand, StringMap};
use wire::value::Value;

use super::{StreamConnection, StreamPhase};
use crate::auth::BackendAnswer;
use crate::client::ClientContext;
use crate::frontend::heartbeat::Heartbeat;
use crate::frontend::stream::error::{Result, StreamEnding};
use crate::frontend::stream::login::LoginProgress;
use crate::frontend::stream::resources::ReplyTo;
use crate::id::{Millis, Name};
use crate::limits;
use crate::refusal::Refusal;

impl StreamConnection {
    pub(super) fn shake_hands(&mut self, command: ClientCommand<'_>, core: &mut ClientContext<'_>) -> Result {
        let is_logged_in = self.login.mechanism().is_some();
        let out_of_order = || Err(StreamEnding::silent(format!("{} is out of order in the handshake", command.name())));
        let (reply_to, request) = match command {
            ClientCommand::Request { correlation_id, request } => {
                (ReplyTo { correlation_id, kind: request.kind() }, request)
            }
            ClientCommand::Tune { frame_max, heartbeat } if is_logged_in => {
                self.tune(frame_max, heartbeat, core.now);
                return Ok(());
            }
            ClientCommand::Heartbeat {} => return Ok(()),
            _ => return out_of_order(),
        };
        match request {
            Request::PeerProperties { properties } if !is_logged_in => {
                self.exchange_properties(reply_to, properties, core)
            }
            Request::SaslHandshake {} if !is_logged_in => {
                let offered = core.settings.login.mechanisms_for(self.client().origin());
                let names = Vec::from_iter(offered.map(|mechanism| mechanism.name()));
                self.resources.respond(reply_to, Response::SaslHandshake { mechanisms: List::new(&names) });
            }
            Request::SaslAuthenticate { mechanism, data } if !is_logged_in => {
                self.authenticate(reply_to, mechanism, data, core)?
            }
            Request::Open { vhost } if is_logged_in => {
                let vhost = Name::from(vhost);
                if !self.client().ask_to_enter(&vhost, core) {
                    return self.open(reply_to, vhost, Ok(()), core);
                }
                self.phase = StreamPhase::EnteringVhost(reply_to, vhost);
                self.deadline = core.now + limits::BACKEND_CHAIN_MILLIS;
            }
            Request::Close { .. } => return Err(StreamEnding::Requested(reply_to.correlation_id)),
            _ => return out_of_order(),
        }
        Ok(())
    }

    fn exchange_properties(&mut self, reply_to: ReplyTo, of_client: StringMap<'_>, core: &ClientContext<'_>) {
        let fitting = of_client.iter().filter(|(name, _)| name.len() <= limits::NAME_BYTES);
        self.client_properties =
            std::sync::Arc::new(fitting.map(|(name, text)| (name.as_bytes(), Value::text(text))).collect());
        let settings = core.settings;
        let properties = [
            ("cluster_name", core.catalog.cluster_name().unwrap_or(&settings.cluster_name)),
            ("platform", concat!("springhare ", env!("CARGO_PKG_VERSION"))),
            ("product", &settings.product),
            ("version", &settings.version),
        ];
        self.resources.respond(reply_to, Response::PeerProperties { properties: List::new(&properties) });
    }

    pub(super) fn authenticate(
        &mut self,
        reply_to: ReplyTo,
        mechanism: &str,
        data: &[u8],
        core: &mut ClientContext<'_>,
    ) -> Result {
        let progress = self.login.authenticate(reply_to, mechanism, data, &mut self.resources, core)?;
        if self.login.awaits_backend() {
            // The back ends have timeouts of their own, and their time does not count against the client.
            self.deadline = core.now + limits::BACKEND_CHAIN_MILLIS;
        }
        self.follow_login(progress, core);
        Ok(())
    }

    fn follow_login(&mut self, progress: LoginProgress, core: &mut ClientContext<'_>) {
        match progress {
            LoginProgress::Unfinished => {}
            LoginProgress::LoggedIn => {
                let (frame_max, heartbeat) = (self.settings.frame_max, self.settings.heartbeat_seconds.into());
                self.resources.send(ServerCommand::Tune { frame_max, heartbeat });
            }
            LoginProgress::Renewed => self.review_access(core),
        }
    }

    pub fn take_backend_answer(&mut self, answer: BackendAnswer, core: &mut ClientContext<'_>) {
        let result = match (&self.phase, answer) {
            (StreamPhase::Handshake | StreamPhase::Open, BackendAnswer::Login(outcome)) => {
                self.deadline = core.now + self.settings.handshake_millis;
                let progress = self.login.take_answer(outcome, &mut self.resources, core);
                progress.map(|progress| self.follow_login(progress, core))
            }
            (StreamPhase::EnteringVhost(reply_to, vhost), BackendAnswer::Vhost(verdict)) => {
                let (reply_to, vhost) = (*reply_to, vhost.clone());
                let verdict = verdict.map(|()| self.resources.client.admit_to(vhost.clone()));
                self.open(reply_to, vhost, verdict, core)
            }
            // The connection has begun to close meanwhile.
            _ => Ok(()),
        };
        self.close_on_error(result);
    }

    /// As in RabbitMQ, the client's heartbeat counts. With a `frame_max` of 0 it accepts any size.
    pub(super) fn tune(&mut self, frame_max: u32, heartbeat_seconds: u32, now: Millis) {
        if frame_max > 0 {
            self.resources.frame_max = frame_max.max(FRAME_MIN_BYTES).min(self.settings.frame_max);
        }
        self.heartbeat_seconds = heartbeat_seconds.try_into().unwrap_or(u16::MAX);
        // We send after half an interval of silence, and the peer may miss two heartbeats.
        let interval_millis = u32::from(self.heartbeat_seconds) * 1000;
        self.heartbeat = Heartbeat::new(interval_millis / 2, 2 * interval_millis, now);
    }

    /// `verdict` is that of the user's remote authorizer, if there is one.
    fn open(
        &mut self,
        reply_to: ReplyTo,
        vhost: Name,
        verdict: std::result::Result<(), Refusal>,
        core: &ClientContext<'_>,
    ) -> Result {
        if let Err(refusal) = verdict.and_then(|()| self.resources.client.enter_vhost(vhost, core)) {
            self.resources.respond_with_code(reply_to, ResponseCode::VirtualHostAccessFailure);
            return Err(refusal.into());
        }
        let address = self.settings.advertised.for_client(self.client().origin().tls.is_some());
        let port = address.map(|address| address.port.to_string()).unwrap_or_default();
        let properties =
            address.map(|address| [("advertised_host", address.host.as_str()), ("advertised_port", &port)]);
        let properties = List::new(properties.as_ref().map_or(&[][..], |pairs| pairs));
        self.resources.respond(reply_to, Response::Open { properties });
        self.phase = StreamPhase::Open;
        let client = self.client();
        tracing::info!(peer = %client.origin().peer, user = ?client.user(), vhost = ?client.vhost(), "stream connection opened");
        Ok(())
    }
}
