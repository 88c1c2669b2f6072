//! How a connection closes: first its sessions, and only then does it send its last frame.

use wire::stream::{RequestKind, ResponseCode, ServerCommand};

use super::{StreamConnection, StreamPhase};
use crate::client::ClientContext;
use crate::frontend::stream::error::{Result, StreamEnding};
use crate::frontend::stream::resources::ReplyTo;
use crate::limits;

impl StreamConnection {
    pub fn has_said_all(&self) -> bool {
        matches!(self.phase, StreamPhase::Lingering)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.phase, StreamPhase::Lingering | StreamPhase::Gone)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.phase, StreamPhase::Gone)
    }

    pub fn hang_up(&mut self, _: &mut ClientContext<'_>) {
        self.input.has_peer_hung_up = true;
        match self.phase {
            StreamPhase::Open => self.close(StreamEnding::silent("the client closed the socket without Close")),
            StreamPhase::FinishingRequest(_) | StreamPhase::ClosingSessions(_) => {}
            _ => self.phase = StreamPhase::Gone,
        }
    }

    pub fn force_close(&mut self, reason: &str, _: &mut ClientContext<'_>) {
        self.close(StreamEnding::silent(reason));
    }

    /// A closing connection takes no further frame, so nothing that waits is carried out.
    pub fn cut_off(&mut self, reason: &str, core: &mut ClientContext<'_>) {
        self.force_close(reason, core);
    }

    pub fn evict(&mut self, core: &mut ClientContext<'_>) {
        let bytes = self.memory().bytes;
        self.force_close(&format!("the broker is short of memory, and this connection holds {bytes} bytes"), core);
        self.input.discard();
        self.resources.output.discard();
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
    fn close(&mut self, ending: StreamEnding) {
        if !matches!(self.phase, StreamPhase::Handshake | StreamPhase::EnteringVhost(..) | StreamPhase::Open) {
            return;
        }
        match &ending {
            StreamEnding::Requested(_) => {
                let client = self.client();
                tracing::info!(peer = %client.origin().peer, user = ?client.user(), "connection closed by the client");
            }
            StreamEnding::Violation(_, reason) | StreamEnding::Silent(reason) => self.log_closing(reason),
        }
        self.phase = StreamPhase::FinishingRequest(ending);
        self.input.discard();
        self.resources.client.begin_closing();
        self.affinity.stay();
    }

    pub(super) fn log_closing(&self, reason: &str) {
        tracing::warn!(peer = %self.client().origin().peer, user = ?self.client().user(), reason, "closing connection");
    }

    pub(super) fn can_go_on_closing(&self) -> bool {
        match self.phase {
            StreamPhase::FinishingRequest(_) => !self.sessions.is_busy(),
            StreamPhase::ClosingSessions(_) => self.sessions.is_empty(),
            _ => false,
        }
    }

    pub(super) fn go_on_closing(&mut self, core: &mut ClientContext<'_>) {
        if !self.can_go_on_closing() {
            return;
        }
        match std::mem::replace(&mut self.phase, StreamPhase::Gone) {
            StreamPhase::FinishingRequest(ending) => {
                self.sessions.close_all(&mut self.resources, core);
                self.phase = StreamPhase::ClosingSessions(ending);
            }
            StreamPhase::ClosingSessions(ending) if !self.input.has_peer_hung_up => {
                self.send_last_frame(ending);
                self.deadline = core.now + limits::CLOSE_MILLIS;
                self.phase = StreamPhase::Lingering;
            }
            _ => {}
        }
    }

    fn send_last_frame(&mut self, ending: StreamEnding) {
        match ending {
            StreamEnding::Requested(correlation_id) => {
                self.resources
                    .respond_with_code(ReplyTo { correlation_id, kind: RequestKind::Close }, ResponseCode::Ok);
            }
            StreamEnding::Violation(code, reason) => {
                self.resources.send(ServerCommand::Close { correlation_id: 1, code, reason: &reason });
            }
            StreamEnding::Silent(_) => {}
        }
    }
}
