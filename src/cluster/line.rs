//! A proxy's session with the node that hosts its queue: finding that node, and numbering what goes to and fro.

use super::letter::{Letter, Note, ToHost};
use super::post::Post;
use crate::catalog::QueueHosts;
use crate::id::{Millis, NEVER, NodeId, QueueId};

/// How long a node gets to answer, and the longest pause between two attempts.
const ATTACH_MILLIS: u64 = 2000;
const LONGEST_PAUSE_MILLIS: u64 = 200;
/// A bundle of notes ends with the message that brings it to this size.
const BUNDLE_BYTES: usize = 256 << 10;

pub struct Line {
    queue: QueueId,
    /// The node that has been asked, and the number of that session.
    proxy_session: Option<(NodeId, u64)>,
    is_attached: bool,
    bundles_in: u64,
    bundles_out: u64,
    notes: Vec<Note>,
    note_bytes: usize,
    /// When it may next ask a node.
    pub retry_at: Millis,
    attempts: usize,
    hint: Option<NodeId>,
}

impl Line {
    pub fn new(queue: QueueId) -> Self {
        let (proxy_session, is_attached, bundles_in, bundles_out, notes, note_bytes, retry_at, attempts, hint) =
            Default::default();
        Self { queue, proxy_session, is_attached, bundles_in, bundles_out, notes, note_bytes, retry_at, attempts, hint }
    }

    pub fn is_attached(&self) -> bool {
        self.is_attached
    }

    pub fn proxy_session(&self) -> Option<(NodeId, u64)> {
        self.proxy_session
    }

    /// Asks `leader`, or else the node that it has been pointed to, or else the hosts in turn.
    pub fn seek(
        &mut self,
        hosts: &QueueHosts,
        leader: Option<NodeId>,
        (boot, number): (u64, u64),
        now: Millis,
        post: &mut Post,
    ) {
        self.hang_up(None, now, post);
        let reachable = Vec::from_iter(hosts.all().map(|replica| replica.node()).filter(|node| post.reaches(*node)));
        let known = leader.into_iter().chain(self.hint.take()).find(|node| post.reaches(*node));
        self.proxy_session =
            known.or_else(|| reachable.get(self.attempts % reachable.len().max(1)).copied()).map(|node| (node, number));
        self.retry_at = if self.proxy_session.is_some() { now + ATTACH_MILLIS } else { NEVER };
        self.attempts += 1;
        self.send(ToHost::Attach { boot }, post);
    }

    pub fn attach(&mut self) {
        (self.is_attached, self.bundles_in, self.bundles_out, self.attempts) = (true, 0, 0, 0);
    }

    pub fn hang_up(&mut self, hint: Option<NodeId>, now: Millis, post: &mut Post) {
        self.send(ToHost::Detach, post);
        let pause = LONGEST_PAUSE_MILLIS.min(1 << self.attempts.min(16));
        *self =
            Self { retry_at: now + pause, attempts: self.attempts, hint: hint.or(self.hint), ..Self::new(self.queue) };
    }

    /// Whether no bundle of replies is missing before this one.
    pub fn expects(&mut self, bundle: u64) -> bool {
        self.bundles_in += 1;
        self.is_attached && self.bundles_in == bundle
    }

    /// It is dropped unless the line is attached.
    pub fn note(&mut self, note: Note, post: &mut Post) {
        if self.is_attached {
            self.note_bytes += if let Note::Publish(.., message) = &note { message.weight() } else { 0 };
            self.notes.push(note);
        }
        if self.note_bytes >= BUNDLE_BYTES {
            self.flush(post);
        }
    }

    pub fn flush(&mut self, post: &mut Post) {
        if !self.notes.is_empty() {
            (self.bundles_out, self.note_bytes) = (self.bundles_out + 1, 0);
            let notes = std::mem::take(&mut self.notes);
            self.send(ToHost::Notes(self.bundles_out, notes), post);
        }
    }

    fn send(&self, word: ToHost, post: &mut Post) {
        if let Some((node, number)) = self.proxy_session {
            post.send(node, self.queue, Letter::ToHost(number, word));
        }
    }
}
