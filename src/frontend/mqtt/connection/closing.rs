//! How a connection closes: first its session, and only then does it send its last packet. So a client that has seen
//! its connection end finds its will published and its session given up.

use wire::mqtt::ReasonCode;

use super::{MqttConnection, MqttPhase};
use crate::client::ClientContext;
use crate::frontend::mqtt::ending::{MqttEnding, Result};
use crate::frontend::mqtt::session::ConnectedSession;
use crate::id::Millis;
use crate::limits;

impl MqttConnection {
    pub fn has_said_all(&self) -> bool {
        matches!(self.phase, MqttPhase::Lingering)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.phase, MqttPhase::Lingering | MqttPhase::Gone)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.phase, MqttPhase::Gone)
    }

    pub fn hang_up(&mut self, _: &mut ClientContext<'_>) {
        self.input.has_peer_hung_up = true;
        match self.phase {
            MqttPhase::Open => self.close(MqttEnding::silent("the client closed the socket without DISCONNECT")),
            MqttPhase::Closing(_) => {}
            _ => self.phase = MqttPhase::Gone,
        }
    }

    pub fn force_close(&mut self, reason: &str, _: &mut ClientContext<'_>) {
        self.close(MqttEnding::refused(ReasonCode::AdministrativeAction, reason));
    }

    pub fn shut_down(&mut self, reason: &str) {
        self.close(MqttEnding::refused(ReasonCode::ServerShuttingDown, reason));
    }

    pub fn cut_off(&mut self, reason: &str, _: &mut ClientContext<'_>) {
        if let Some(session) = &mut self.session {
            session.give_up();
        }
        self.close(MqttEnding::refused(ReasonCode::ImplementationSpecificError, reason));
    }

    pub fn evict(&mut self, core: &mut ClientContext<'_>) {
        let bytes = self.memory().bytes;
        self.close(MqttEnding::silent(format!(
            "the broker is short of memory, and this connection holds {bytes} bytes"
        )));
        self.input.discard();
        self.resources.output.socket.discard();
        self.hang_up(core);
    }

    #[inline(always)]
    pub(super) fn close_on_error(&mut self, result: Result) {
        if let Err(ending) = result {
            self.close(ending);
        }
    }

    /// Does nothing if the connection is closing already.
    #[cold]
    pub(super) fn close(&mut self, ending: Box<MqttEnding>) {
        if matches!(self.phase, MqttPhase::Closing(_) | MqttPhase::Lingering | MqttPhase::Gone) {
            return;
        }
        match &*ending {
            MqttEnding::Requested { .. } => {
                let client = self.client();
                tracing::info!(peer = %client.origin().peer, user = ?client.user(), "connection closed by the client");
            }
            MqttEnding::Refused(_, reason) | MqttEnding::Silent(reason) => self.log_closing(reason),
        }
        if let Some(session) = &mut self.session {
            session.begin_closing(&ending);
        }
        self.phase = MqttPhase::Closing(ending);
        self.input.discard();
        self.resources.client.begin_closing();
    }

    pub(super) fn log_closing(&self, reason: &str) {
        let (client, client_id) = (self.client(), self.client().client_id());
        tracing::warn!(peer = %client.origin().peer, user = ?client.user(), ?client_id, reason, "closing connection");
    }

    #[inline]
    pub(super) fn can_end_closing(&self) -> bool {
        matches!(self.phase, MqttPhase::Closing(_)) && self.session.as_ref().is_none_or(ConnectedSession::is_closed)
    }

    #[inline]
    pub(super) fn end_closing(&mut self, now: Millis) {
        if !self.can_end_closing() {
            return;
        }
        let MqttPhase::Closing(ending) = std::mem::replace(&mut self.phase, MqttPhase::Gone) else { return };
        let is_accepted = self.session.take().is_some_and(|session| session.state.is_accepted());
        if self.input.has_peer_hung_up {
            return;
        }
        match *ending {
            MqttEnding::Refused(code, reason) if is_accepted => self.resources.output.disconnect(code, &reason),
            MqttEnding::Refused(code, reason) if self.owes_connack => self.resources.output.refuse(code, &reason),
            _ => {}
        }
        (self.phase, self.deadline) = (MqttPhase::Lingering, now + limits::CLOSE_MILLIS);
    }
}
