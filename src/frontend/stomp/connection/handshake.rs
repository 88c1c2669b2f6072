//! The frames before the login, and the start of the session.

use wire::stomp::{Command, Frame};

use super::{StompConnection, StompPhase};
use crate::auth::BackendAnswer;
use crate::client::ClientContext;
use crate::frontend::heartbeat::Heartbeat;
use crate::frontend::stomp::error::{Result, StompError, excerpt};
use crate::frontend::stomp::login::{StompLogin, StompLoginProgress, StompTerms};
use crate::frontend::stomp::session::StompSession;
use crate::limits;

/// How many of its intervals a client may be silent for.
const SILENT_INTERVALS: u32 = 3;

impl StompConnection {
    /// Returns whether the frame has been taken. If not, it has caused an implicit login, and must wait for that.
    pub(super) fn shake_hands(&mut self, frame: Frame<'_>, core: &mut ClientContext<'_>) -> Result<bool> {
        let connect = match frame.command() {
            Some(Command::Connect | Command::Stomp) => Some(frame),
            // A page can make its visitor's browser post to this port, with frames in the body of the request.
            None => {
                let detail = format!("'{}' is no command of STOMP", excerpt(frame.command_name()));
                return Err(StompError::fatal("Bad command", detail));
            }
            Some(_) if self.resources.settings.connects_implicitly => None,
            Some(_) => return Err(StompError::bad_request("Illegal command", "You must log in using CONNECT first")),
        };
        let progress = StompLogin::begin(connect, &mut self.resources, core);
        self.follow_login(progress, connect.is_none(), core)?;
        Ok(connect.is_some())
    }

    pub fn take_backend_answer(&mut self, answer: BackendAnswer, core: &mut ClientContext<'_>) {
        match std::mem::replace(&mut self.phase, StompPhase::AwaitingConnect) {
            StompPhase::AwaitingBackend(login) => {
                self.deadline = core.now + self.resources.settings.login_millis;
                let is_implicit = login.is_implicit();
                let progress = login.take_answer(answer, &mut self.resources.client, core);
                let result = self.follow_login(progress, is_implicit, core);
                self.report(result);
            }
            // The connection has begun to close meanwhile.
            phase => self.phase = phase,
        }
    }

    fn follow_login(
        &mut self,
        progress: Result<StompLoginProgress>,
        is_implicit: bool,
        core: &mut ClientContext<'_>,
    ) -> Result {
        match progress {
            Ok(StompLoginProgress::AskedBackend(login)) => {
                // The back ends have timeouts of their own, and their time does not count against the client.
                self.deadline = core.now + limits::BACKEND_CHAIN_MILLIS;
                self.phase = StompPhase::AwaitingBackend(login);
                Ok(())
            }
            Ok(StompLoginProgress::Done(terms)) => self.open(terms, core),
            // A client that has sent no CONNECT does not expect to send one now.
            Err(error) if is_implicit => Err(StompError::fatal(error.message, error.detail)),
            Err(error) => Err(error),
        }
    }

    fn open(&mut self, terms: StompTerms, core: &mut ClientContext<'_>) -> Result {
        let name = core.names.generate("session-");
        self.session = Some(StompSession::open(name.clone(), terms, self.client(), core)?);
        self.phase = StompPhase::Open;
        let [own_millis, peer_millis] =
            [terms.broker_beat_seconds, terms.client_beat_seconds].map(|seconds| u32::from(seconds) * 1000);
        // Sending after half an interval of silence leaves time for the next tick.
        self.heartbeat = Heartbeat::new(own_millis / 2, SILENT_INTERVALS * peer_millis, core.now);
        if !terms.is_implicit {
            let heart_beat = format!("{own_millis},{peer_millis}");
            let server = format!("{}/{}", core.settings.product, core.settings.version);
            let headers = [
                ("server", &*server),
                ("session", &name),
                ("heart-beat", &heart_beat),
                ("version", terms.version.name()),
            ];
            let headers = headers.map(|(name, value)| (name, value.as_bytes()));
            let shown = if self.resources.settings.hides_server_info { &headers[1..] } else { &headers };
            self.resources.send(Command::Connected, shown, b"");
        }
        let client = self.client();
        tracing::info!(peer = %client.origin().peer, user = ?client.user(), vhost = ?client.vhost(), "STOMP connection opened");
        Ok(())
    }
}
