//! The other members, as a node that has joined knows them: where they are, and the trunk to each.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use rustix::process::{Signal, getpid, kill_process};
use tokio::io::AsyncReadExt;
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;

use super::handshake::{self, PATIENCE, PeerCredentials, Stream};
use super::messages::{Card, Purpose, Verdict};
use super::trunk::Trunk;
use super::watchdog::Watchdog;
use crate::broker::Operator;
use crate::catalog::{FormatLevel, Members};
use crate::cluster::{AdmissionRefusal, ShardEvent, TrafficClass};
use crate::id::{Name, NodeId, ShardId};
use crate::management::{ForwardedRequest, ForwardedResponse, OtherNodes};
use crate::shard::{DataDirectory, Server, ShardHandles, Unfitness};

/// How far a node has got with its start.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    CatchingUp,
    Ready,
    TurnedAway(String),
}

struct Peer {
    trunk: Arc<Trunk>,
    address: String,
    sending: AbortHandle,
    /// By [`TrafficClass`].
    receiving: [Option<AbortHandle>; 2],
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.receiving.iter().flatten().chain([&self.sending]).for_each(AbortHandle::abort);
        self.trunk.lose();
    }
}

#[derive(Default)]
struct Known {
    members: Members,
    peers: BTreeMap<NodeId, Peer>,
    ready_shards: usize,
}

pub struct Directory {
    pub card: Card,
    pub shards: ShardHandles,
    pub progress: watch::Sender<Progress>,
    credentials: Arc<PeerCredentials>,
    /// The addresses that this node has been given. They count for more than those which the members give.
    given: Vec<(Name, String)>,
    known: Mutex<Known>,
    watchdog: Watchdog,
    data: Arc<DataDirectory>,
    /// The members that this node has yet to dial for the first time. Any of them may know that this node's data is an
    /// older copy, so it sends no packet to anybody until each has answered or proved to be out of reach.
    unasked: watch::Sender<BTreeSet<NodeId>>,
}

impl Directory {
    pub fn new(
        card: Card,
        server: &Server,
        credentials: Arc<PeerCredentials>,
        given: Vec<(Name, String)>,
    ) -> Arc<Self> {
        let (progress, known) = (watch::Sender::new(Progress::CatchingUp), Mutex::default());
        let (shards, data, unasked) = (server.remote(), server.directory(), watch::Sender::default());
        let watchdog = Watchdog::new(shards.clone());
        Arc::new(Self { card, shards, progress, credentials, given, known, watchdog, data, unasked })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take_news(self: &Arc<Self>, news: ShardEvent) {
        let mut known = self.known();
        match news {
            ShardEvent::Packet(packet) => _ = known.peers.get(&packet.to).map(|peer| peer.trunk.enqueue(packet)),
            ShardEvent::Running(shard, disk) => self.watchdog.take_answer(shard, disk),
            ShardEvent::Ready => {
                known.ready_shards += 1;
                if known.ready_shards == self.shards.shards().count() && *self.progress.borrow() == Progress::CatchingUp
                {
                    self.progress.send_replace(Progress::Ready);
                }
            }
            ShardEvent::Failed(reason) => _ = self.stop(reason),
            // A new node's catalog begins with older members than those that it was told of.
            ShardEvent::Members(members) if members.last < known.members.last => {}
            ShardEvent::Members(members) => {
                known.peers.retain(|node, _| !members.has_removed(*node));
                let others = members.nodes.iter().filter(|(node, _)| **node != self.card.member.node);
                let is_first_news = known.members.nodes.is_empty();
                self.unasked.send_modify(|unasked| {
                    unasked.extend(others.clone().map(|(node, _)| *node).filter(|_| is_first_news));
                    unasked.retain(|node| !members.has_removed(*node));
                });
                for (node, member) in others {
                    self.meet(*node, &member.name, &member.address, &mut known);
                }
                known.members = members;
            }
        }
    }

    fn meet<'a>(self: &Arc<Self>, node: NodeId, name: &Name, address: &str, known: &'a mut Known) -> &'a mut Peer {
        let peer = known.peers.entry(node).or_insert_with(|| {
            let (trunk, unsent) = Trunk::new(node, name.clone(), self.card.member.boot, self.shards.clone());
            let trunk = Arc::new(trunk);
            let (sender, directory) = (trunk.clone(), self.clone());
            let sending = tokio::spawn(async move { sender.run(unsent, |class| directory.link(node, class)).await });
            Peer { trunk, address: String::new(), sending: sending.abort_handle(), receiving: [None, None] }
        });
        peer.address =
            self.given.iter().find(|(given, _)| given == name).map_or(address, |(_, address)| address).into();
        peer
    }

    pub async fn watch_for_stalls(self: Arc<Self>) {
        self.watchdog.run(|| self.known().peers.values().map(|peer| peer.trunk.clone()).collect()).await
    }

    async fn dial(&self, node: NodeId, purpose: Purpose) -> io::Result<Stream> {
        let address = self.known().peers.get(&node).map(|peer| peer.address.clone());
        self.credentials.dial(&address.ok_or(io::ErrorKind::NotFound)?, &purpose).await
    }

    async fn link(&self, node: NodeId, class: TrafficClass) -> io::Result<Stream> {
        let welcomed = self.introduce_to(node, class).await;
        self.unasked.send_modify(|unasked| _ = unasked.remove(&node));
        let stream = welcomed?;
        let _ = self.unasked.subscribe().wait_for(BTreeSet::is_empty).await;
        match &*self.progress.borrow() {
            Progress::TurnedAway(_) => Err(io::Error::other("this node is stopping")),
            Progress::CatchingUp | Progress::Ready => Ok(stream),
        }
    }

    async fn introduce_to(&self, node: NodeId, class: TrafficClass) -> io::Result<Stream> {
        let mut stream = self.dial(node, Purpose::Link(self.card.clone(), node, class)).await?;
        match tokio::time::timeout(PATIENCE, handshake::receive(&mut stream)).await?? {
            Verdict::Welcome => Ok(stream),
            Verdict::Never(reason) => {
                self.stop(reason.clone())?;
                Err(io::Error::other(reason))
            }
            Verdict::OlderCopy => {
                // Without the mark, a restart at a time when that member is down would let this node vote.
                let (marked, reason) =
                    (self.data.mark_unfit(Unfitness::OlderCopy), Unfitness::OlderCopy.explain(&self.card.name));
                self.stop(reason.clone())?;
                Err(marked.map_or_else(io::Error::other, |()| io::Error::other(reason)))
            }
            Verdict::NotNow(reason) => Err(io::Error::other(reason)),
            other => Err(io::Error::other(format!("it has answered {other:?}"))),
        }
    }

    /// Ends this node's start with `reason`, or stops the node if it has started.
    fn stop(&self, reason: String) -> io::Result<()> {
        if self.progress.send_replace(Progress::TurnedAway(reason.clone())) == Progress::Ready {
            tracing::error!(reason, "turned away by the cluster: stopping");
            kill_process(getpid(), Signal::TERM)?;
        }
        Ok(())
    }

    /// Why the member that has dialled `meant` is not let in, if it is not.
    pub async fn objection(&self, card: &Card, meant: NodeId) -> Option<Verdict> {
        let (name, own, peer) = (&card.name, &self.card.name, card.member.clone());
        if card.cluster != self.card.cluster {
            return Some(Verdict::NotNow(format!("{name} and {own} belong to different clusters")));
        }
        if self.known().members.has_removed(peer.node) {
            let remedy = "start it with an empty data directory, to join as a new member";
            return Some(Verdict::Never(format!("{name} has been removed from the cluster; {remedy}")));
        }
        let verdict = match self.ask_catalog(move |shard| shard.objection_to(&peer)).await {
            None => Verdict::NotNow("it is stopping".into()),
            Some(Some(AdmissionRefusal::OlderCopy)) => {
                tracing::error!(node = ?name, "refused a member whose data directory is an older copy");
                Verdict::OlderCopy
            }
            Some(Some(AdmissionRefusal::OlderVersion(level))) => Verdict::Never(older_version(name, level)),
            Some(None) if meant != self.card.member.node => {
                Verdict::NotNow(format!("another member is at this address now, named {own}"))
            }
            Some(None) => return None,
        };
        Some(verdict)
    }

    /// Asks the shard that has the catalog's group. `None` if it has stopped.
    pub async fn ask_catalog<T: Send + 'static>(
        &self,
        question: impl FnOnce(Operator<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        let (tell, told) = oneshot::channel();
        self.shards.operate(ShardId::WRITER, |shard| _ = tell.send(question(shard)));
        told.await.ok()
    }

    /// Takes packets from this connection from now on.
    pub fn listen_to(self: &Arc<Self>, card: &Card, class: TrafficClass, stream: Stream) {
        let mut known = self.known();
        let peer = self.meet(card.member.node, &card.name, &card.address, &mut known);
        let trunk = peer.trunk.clone();
        let receiving = tokio::spawn(async move { trunk.receive(class, stream).await });
        peer.receiving[class as usize].replace(receiving.abort_handle()).inspect(AbortHandle::abort);
    }

    pub fn is_running(&self, name: &Name) -> bool {
        self.card.name == *name
            || self.known().peers.values().any(|peer| peer.trunk.name == *name && peer.trunk.is_connected())
    }
}

pub fn older_version(name: &Name, level: FormatLevel) -> String {
    format!("the cluster uses format level {level}, which the springhare on {name} does not know; upgrade it")
}

impl OtherNodes for Directory {
    fn ask(self: Arc<Self>, node: NodeId, question: ForwardedRequest) -> ForwardedResponse {
        Box::pin(async move {
            let mut stream = self.dial(node, Purpose::Ask(self.card.clone(), node, question)).await.ok()?;
            let Verdict::Answered(status, length) = handshake::receive(&mut stream).await.ok()? else { return None };
            let mut body = Vec::new();
            (stream.take(length).read_to_end(&mut body).await.ok()? as u64 == length)
                .then(|| (status, Bytes::from(body)))
        })
    }
}
