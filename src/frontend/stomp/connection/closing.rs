//! How a connection reports errors and closes: first its session, then its exclusive queues, and only then does it send its
//! last frame.

use super::{StompConnection, StompPhase};
use crate::client::{ClientContext, ConnectionMemory};
use crate::frontend::stomp::error::{Result, StompError};
use crate::frontend::stomp::resources::ReceiptId;
use crate::limits;
use crate::refusal::RefusalKind;

/// Why a connection closes. This decides the last frame that the client gets.
#[derive(Debug)]
pub(super) enum StompEnding {
    /// The client has sent DISCONNECT.
    Requested(Option<ReceiptId>),
    Error(Box<StompError>),
}

impl StompConnection {
    pub fn has_said_all(&self) -> bool {
        matches!(self.phase, StompPhase::Lingering)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.phase, StompPhase::Lingering | StompPhase::Gone)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.phase, StompPhase::Gone)
    }

    pub fn hang_up(&mut self, _: &mut ClientContext<'_>) {
        self.input.has_peer_hung_up = true;
        match self.phase {
            StompPhase::Open => self.close_for("Connection lost", "the client closed the socket without DISCONNECT"),
            StompPhase::FinishingRequest(_) | StompPhase::ClosingSession(_) | StompPhase::DeletingQueues(_) => {}
            _ => self.phase = StompPhase::Gone,
        }
    }

    pub fn force_close(&mut self, reason: &str, _: &mut ClientContext<'_>) {
        self.close(StompEnding::Error(RefusalKind::Disconnected.because(reason).into()));
    }

    pub fn cut_off(&mut self, reason: &str, core: &mut ClientContext<'_>) {
        if let Some(session) = &mut self.session {
            session.drop_request();
        }
        self.force_close(reason, core);
    }

    /// A client that does not read cannot be told why it is closed.
    pub fn evict(&mut self, core: &mut ClientContext<'_>) {
        let ConnectionMemory { bytes, unsent_bytes, .. } = self.memory();
        self.cut_off(&format!("the broker is short of memory, and this connection holds {bytes} bytes"), core);
        if !ConnectionMemory::is_little(unsent_bytes) {
            self.output().discard();
            self.hang_up(core);
        }
    }

    /// Tells the client of an error, at once or as the connection's last frame.
    #[inline(always)]
    pub(super) fn report(&mut self, result: Result) {
        if let Err(error) = result {
            self.report_error(error);
        }
    }

    #[cold]
    fn report_error(&mut self, error: Box<StompError>) {
        if let StompPhase::AwaitingConnect = self.phase {
            self.errors_before_login += 1;
        }
        if error.closes_connection || !self.is_open() && self.errors_before_login >= limits::STOMP_LOGIN_ERRORS {
            return self.close(StompEnding::Error(error));
        }
        let (peer, user) = (self.client().origin().peer, self.client().user());
        tracing::warn!(%peer, ?user, reason = error.to_string(), "refusing a STOMP frame");
        self.resources.send_error(&error, &[]);
    }

    pub(super) fn close_for(&mut self, message: &'static str, detail: &str) {
        self.close(StompEnding::Error(StompError::fatal(message, detail)));
    }

    /// If the connection is closing already, an error can only replace the receipt of a DISCONNECT that has not been earned.
    #[cold]
    pub(super) fn close(&mut self, ending: StompEnding) {
        match (&self.phase, &ending) {
            (StompPhase::AwaitingConnect | StompPhase::AwaitingBackend(_) | StompPhase::Open, _)
            | (StompPhase::FinishingRequest(StompEnding::Requested(_)), StompEnding::Error(_)) => {}
            _ => return,
        }
        match &ending {
            StompEnding::Requested(_) => {
                let client = self.client();
                tracing::info!(peer = %client.origin().peer, user = ?client.user(), "connection closed by the client");
            }
            StompEnding::Error(error) => self.log_closing(&error.to_string()),
        }
        self.phase = StompPhase::FinishingRequest(ending);
        self.input.discard();
        self.resources.client.begin_closing();
        self.resources.stay_on_shard();
    }

    pub(super) fn log_closing(&self, reason: &str) {
        tracing::warn!(peer = %self.client().origin().peer, user = ?self.client().user(), reason, "closing connection");
    }

    pub(super) fn can_go_on_closing(&self) -> bool {
        match self.phase {
            StompPhase::FinishingRequest(_) => self.session.as_ref().is_none_or(|session| !session.is_busy()),
            StompPhase::ClosingSession(_) => self.session.is_none(),
            StompPhase::DeletingQueues(_) => !self.client().awaits_deletions(),
            _ => false,
        }
    }

    pub(super) fn go_on_closing(&mut self, until: usize, core: &mut ClientContext<'_>) {
        if !self.can_go_on_closing() {
            return;
        }
        let client = &mut self.resources.client;
        self.phase = match (std::mem::replace(&mut self.phase, StompPhase::Gone), &mut self.session) {
            (StompPhase::FinishingRequest(ending), Some(session)) => {
                if session.abort_transactions() {
                    StompPhase::FinishingRequest(ending)
                } else {
                    session.core.close(client);
                    StompPhase::ClosingSession(ending)
                }
            }
            (
                StompPhase::FinishingRequest(ending)
                | StompPhase::ClosingSession(ending)
                | StompPhase::DeletingQueues(ending),
                _,
            ) => {
                if !client.delete_exclusive_queues(until, core) {
                    StompPhase::DeletingQueues(ending)
                } else if self.input.has_peer_hung_up {
                    StompPhase::Gone
                } else {
                    self.send_last_frame(ending);
                    self.deadline = core.now + limits::CLOSE_MILLIS;
                    StompPhase::Lingering
                }
            }
            (phase, _) => phase,
        };
    }

    fn send_last_frame(&mut self, ending: StompEnding) {
        match ending {
            StompEnding::Requested(Some(receipt)) => self.resources.send_receipt(&receipt),
            StompEnding::Requested(None) => {}
            StompEnding::Error(error) => self.resources.send_error(&error, &[]),
        }
    }
}
