//! How a connection closes: first its links, then its exclusive queues, and only then does it send `close`.

use wire::amqp10::{Close, condition};

use super::{Amqp10Connection, Amqp10Phase};
use crate::client::{ClientContext, ConnectionMemory};
use crate::frontend::amqp10::error::{Ending, ErrorScope, Result};
use crate::limits;

impl Amqp10Connection {
    pub fn has_said_all(&self) -> bool {
        matches!(self.phase, Amqp10Phase::Lingering)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.phase, Amqp10Phase::AwaitingClose | Amqp10Phase::Lingering | Amqp10Phase::Gone)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.phase, Amqp10Phase::Gone)
    }

    pub fn hang_up(&mut self, _: &mut ClientContext<'_>) {
        self.input.has_peer_hung_up = true;
        match self.phase {
            Amqp10Phase::Open => self.abandon("the client closed the socket without close"),
            Amqp10Phase::ClosingLinks(_) | Amqp10Phase::DeletingQueues(_) => {}
            _ => self.phase = Amqp10Phase::Gone,
        }
    }

    pub fn force_close(&mut self, reason: &str, _: &mut ClientContext<'_>) {
        match self.phase {
            Amqp10Phase::Handshake(_) => self.phase = Amqp10Phase::Gone,
            _ => self.close_on_error(Err(ErrorScope::Connection.error(condition::CONNECTION_FORCED, reason))),
        }
    }

    pub fn cut_off(&mut self, reason: &str, core: &mut ClientContext<'_>) {
        self.drop_waiting(core);
        self.force_close(reason, core);
    }

    fn drop_waiting(&mut self, core: &mut ClientContext<'_>) {
        let result = self.sessions.with_each_link(core, |link, context| {
            link.drop_waiting(context.connection);
            Ok(())
        });
        self.close_on_error(result);
    }

    /// A client that does not read cannot be told why it is closed.
    pub fn evict(&mut self, core: &mut ClientContext<'_>) {
        let memory = self.memory();
        let reason = format!("the broker is short of memory, and this connection holds {} bytes", memory.bytes);
        self.input.discard();
        self.is_input_garbled = true;
        self.drop_waiting(core);
        if self.is_open() && ConnectionMemory::is_little(memory.unsent_bytes) {
            return self.close_on_error(Err(ErrorScope::Connection.error(condition::RESOURCE_LIMIT_EXCEEDED, reason)));
        }
        self.output().discard();
        if self.is_open() {
            self.abandon(&reason);
        }
        self.hang_up(core);
    }

    #[inline(always)]
    pub(super) fn close_on_error(&mut self, result: Result) {
        let Err(error) = result else { return };
        match self.phase {
            Amqp10Phase::Open => {
                self.sessions.connection.log_closing("connection", &error.to_string());
                self.close(Ending::Error(error));
            }
            Amqp10Phase::Handshake(_) => self.follow_handshake(Err(error.to_string()), 0),
            _ => {}
        }
    }

    /// Closes the connection without telling the client, which is gone or does not listen.
    fn abandon(&mut self, reason: &str) {
        self.sessions.connection.log_closing("connection", reason);
        self.close(Ending::Silent);
    }

    #[cold]
    pub(super) fn close(&mut self, ending: Ending) {
        self.phase = Amqp10Phase::ClosingLinks(ending);
        self.input.take_stalled();
        self.sessions.connection.token_renewer = None;
        self.client_mut().begin_closing();
        self.affinity.stay();
        self.sessions.end_all();
    }

    pub(super) fn can_go_on_closing(&self) -> bool {
        match self.phase {
            Amqp10Phase::ClosingLinks(_) => !self.sessions.has_links(),
            Amqp10Phase::DeletingQueues(_) => !self.client().awaits_deletions(),
            _ => false,
        }
    }

    pub(super) fn go_on_closing(&mut self, until: usize, core: &mut ClientContext<'_>) {
        if let Amqp10Phase::ClosingLinks(ending) = &self.phase
            && !self.sessions.has_links()
        {
            self.phase = Amqp10Phase::DeletingQueues(ending.clone());
            self.sessions.drop_sessions();
        }
        let Amqp10Phase::DeletingQueues(ending) = &self.phase else { return };
        let connection = &mut self.sessions.connection;
        if !connection.client.delete_exclusive_queues(until, core) {
            return;
        }
        self.deadline = core.now + limits::CLOSE_MILLIS;
        if self.input.has_peer_hung_up || matches!(ending, Ending::Silent) {
            self.phase = Amqp10Phase::Gone;
            return;
        }
        connection.send(0, &Close { error: ending.error() });
        self.phase = match ending {
            Ending::Error(_) if !self.is_input_garbled => Amqp10Phase::AwaitingClose,
            Ending::Error(_) => Amqp10Phase::Lingering,
            _ => {
                let client = &connection.client;
                tracing::info!(peer = %client.origin().peer, user = ?client.user(), "connection closed by the client");
                Amqp10Phase::Lingering
            }
        };
    }
}
