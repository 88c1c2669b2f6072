//! A proxy's end of its session with the node that hosts its queue: finding that node, and numbering the batches.

use crate::catalog::QueueHosts;
use crate::cluster::peer::{PeerMessage, PeerOutbox, ProxyCommand, ToHost};
use crate::id::{Millis, NEVER, NodeId, QueueId};

/// How long a node gets to answer a request to attach.
const ATTACH_MILLIS: u64 = 2000;
/// The longest pause between two attempts to attach.
const LONGEST_PAUSE_MILLIS: u64 = 200;
/// A batch of commands ends with the publish that brings it to this size.
const BATCH_BYTES: usize = 256 << 10;

/// Identifies a new session: the boot of the proxy's node, and a number that the shard has not used before.
#[derive(Clone, Copy)]
pub struct NewSession {
    pub boot: u64,
    pub number: u64,
}

/// Attaches a proxy to the host of its queue, and batches the proxy's commands. The host's end is a `ProxySession`.
pub struct ProxySessionClient {
    queue: QueueId,
    /// The node that has been asked to attach, and the number of that session.
    proxy_session: Option<(NodeId, u64)>,
    is_attached: bool,
    batches_in: u64,
    batches_out: u64,
    commands: Vec<ProxyCommand>,
    batch_bytes: usize,
    /// When a node may next be asked to attach.
    retry_at: Millis,
    attempts: usize,
    /// The node that the last host has named as its likely successor.
    hint: Option<NodeId>,
}

impl ProxySessionClient {
    pub fn new(queue: QueueId) -> Self {
        Self {
            queue,
            proxy_session: None,
            is_attached: false,
            batches_in: 0,
            batches_out: 0,
            commands: Vec::new(),
            batch_bytes: 0,
            retry_at: 0,
            attempts: 0,
            hint: None,
        }
    }

    pub fn retry_at(&self) -> Millis {
        self.retry_at
    }

    pub fn retry_now(&mut self, now: Millis) {
        self.retry_at = now;
    }

    pub fn is_attached(&self) -> bool {
        self.is_attached
    }

    pub fn proxy_session(&self) -> Option<(NodeId, u64)> {
        self.proxy_session
    }

    /// Asks a node to attach: `leader`, or else the node that the last host has named, or else the `hosts` in turn.
    pub fn find_host(
        &mut self,
        hosts: &QueueHosts,
        leader: Option<NodeId>,
        NewSession { boot, number }: NewSession,
        now: Millis,
        peer_outbox: &mut PeerOutbox,
    ) {
        self.disconnect(None, now, peer_outbox);
        let reachable =
            Vec::from_iter(hosts.all().map(|replica| replica.node()).filter(|node| peer_outbox.reaches(*node)));
        let known = leader.into_iter().chain(self.hint.take()).find(|node| peer_outbox.reaches(*node));
        self.proxy_session =
            known.or_else(|| reachable.get(self.attempts % reachable.len().max(1)).copied()).map(|node| (node, number));
        self.retry_at = if self.proxy_session.is_some() { now + ATTACH_MILLIS } else { NEVER };
        self.attempts += 1;
        self.send(ToHost::Attach { boot }, peer_outbox);
    }

    pub fn attach(&mut self) {
        self.is_attached = true;
        self.batches_in = 0;
        self.batches_out = 0;
        self.attempts = 0;
    }

    pub fn disconnect(&mut self, hint: Option<NodeId>, now: Millis, peer_outbox: &mut PeerOutbox) {
        self.send(ToHost::Detach, peer_outbox);
        let pause = LONGEST_PAUSE_MILLIS.min(1 << self.attempts.min(16));
        *self =
            Self { retry_at: now + pause, attempts: self.attempts, hint: hint.or(self.hint), ..Self::new(self.queue) };
    }

    /// Counts a batch of replies. Returns whether it is the next one of an attached session.
    pub fn expects(&mut self, batch: u64) -> bool {
        self.batches_in += 1;
        self.is_attached && self.batches_in == batch
    }

    /// Adds a command to the next batch. The command is dropped unless the session is attached.
    pub fn push(&mut self, command: ProxyCommand, peer_outbox: &mut PeerOutbox) {
        if self.is_attached {
            if let ProxyCommand::Publish(.., message) = &command {
                self.batch_bytes += message.weight();
            }
            self.commands.push(command);
        }
        if self.batch_bytes >= BATCH_BYTES {
            self.flush(peer_outbox);
        }
    }

    pub fn flush(&mut self, peer_outbox: &mut PeerOutbox) {
        if !self.commands.is_empty() {
            self.batches_out += 1;
            self.batch_bytes = 0;
            let commands = std::mem::take(&mut self.commands);
            self.send(ToHost::Commands(self.batches_out, commands), peer_outbox);
        }
    }

    fn send(&self, message: ToHost, peer_outbox: &mut PeerOutbox) {
        if let Some((node, number)) = self.proxy_session {
            peer_outbox.send(node, self.queue, PeerMessage::ToHost(number, message));
        }
    }
}
