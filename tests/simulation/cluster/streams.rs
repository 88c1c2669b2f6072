//! The streams of a simulated cluster, and their clients.

use springhare::catalog::FormatLevel;
use springhare::id::NodeId;

use super::message_ledger::Check;
use super::nodes::Nodes;
use super::run::Run;
use crate::streams::{STREAMS, StreamLedger, StreamUser, declare_streams};

const MOST_USERS: usize = 4;

/// A user, with the node that it is connected to and that node's boot.
struct ConnectedUser(StreamUser, NodeId, u64);

#[derive(Default)]
pub struct StreamClients {
    are_declared: bool,
    users: Vec<ConnectedUser>,
    pub ledger: StreamLedger,
}

impl StreamClients {
    fn drop_disconnected(&mut self, nodes: &Nodes) {
        self.users.retain(|ConnectedUser(_, id, boot)| {
            nodes.all.get(id).is_some_and(|it| it.is_running() && it.boot() == *boot)
        });
    }

    pub fn act(&mut self, nodes: &mut Nodes) {
        self.drop_disconnected(nodes);
        let (roll, index) = (nodes.random.u8(..100), nodes.random.usize(..self.users.len().max(1)));
        if self.users.is_empty() || roll < 6 && self.users.len() < MOST_USERS {
            if let Some(id) = nodes.any(|node| node.is_ready).filter(|_| self.are_declared) {
                let node = nodes.node(id);
                self.users.push(ConnectedUser(StreamUser::random(&mut self.ledger, &mut node.world), id, node.boot()));
            }
            return;
        }
        let ConnectedUser(user, node, _) = &mut self.users[index];
        match roll {
            0..2 => user.hang_up(&mut nodes.node(*node).world),
            2..40 => user.act(&mut self.ledger, &mut nodes.node(*node).world),
            _ => {}
        }
    }

    pub fn read(&mut self, nodes: &mut Nodes) -> Check {
        self.drop_disconnected(nodes);
        for index in (0..self.users.len()).rev() {
            let ConnectedUser(user, node, _) = &mut self.users[index];
            if !user.read(&mut self.ledger, &mut nodes.node(*node).world)? {
                self.users.remove(index);
            }
        }
        Ok(())
    }

    pub fn are_answered(&self) -> bool {
        self.users.iter().all(|ConnectedUser(user, ..)| !user.has_open_publishes())
    }

    pub fn are_gone(&self) -> bool {
        self.users.is_empty()
    }

    pub fn hang_up_all(&mut self, nodes: &mut Nodes) {
        self.drop_disconnected(nodes);
        for ConnectedUser(user, node, _) in &mut self.users {
            user.hang_up(&mut nodes.node(*node).world);
        }
    }
}

impl Run {
    /// Does nothing if the streams exist, or if some node is too old for them.
    pub fn declare_streams(&mut self) -> Check {
        let is_single = self.nodes.all.values().all(|node| node.introduction.is_none());
        if self.streams.are_declared || !is_single && self.level() < FormatLevel::WITH_STREAMS {
            return Ok(());
        }
        let node = self.nodes.any(|node| node.is_ready).ok_or("no node is ready")?;
        let user = self.connect(node);
        declare_streams(&self.users[user].client, &mut self.nodes.node(node).world);
        self.wait_until("the streams are declared", |run| {
            run.users.last().is_some_and(|user| user.heard.ends_with(&["QueueDeclareOk"; STREAMS.len()]))
        })?;
        self.streams.are_declared = true;
        Ok(())
    }

    pub fn use_streams(&mut self, steps: usize) -> Check {
        (0..steps).try_for_each(|_| {
            self.streams.act(&mut self.nodes);
            self.step(5)
        })
    }

    /// Reads the streams to their ends, after all other clients have gone.
    pub fn check_streams(&mut self) -> Check {
        for stream in (0..STREAMS.len()).filter(|_| self.streams.are_declared).collect::<Vec<_>>() {
            let id = self.nodes.any(|_| true).unwrap();
            let (node, streams) = (self.nodes.node(id), &mut self.streams);
            let inspector = StreamUser::inspector(stream, &mut streams.ledger, &mut node.world);
            streams.users.push(ConnectedUser(inspector, id, node.boot()));
            let mut outcome = None;
            self.wait_until("a stream is read to its end", |run| {
                let reading = run.streams.users.last().and_then(|user| user.0.whole_reading());
                outcome = reading.map(|reading| run.streams.ledger.check_whole(reading));
                outcome.is_some()
            })?;
            outcome.unwrap()?;
        }
        self.hang_up_all()
    }
}
