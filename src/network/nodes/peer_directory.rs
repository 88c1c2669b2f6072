//! The other members, as a node that has joined knows them: their addresses, and the connection to each.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use rustix::process::{Signal, getpid, kill_process};
use tokio::io::AsyncReadExt;
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;

use super::handshake::{self, HANDSHAKE_TIMEOUT, PeerCredentials, PeerStream};
use super::messages::{DialPurpose, DialResponse, MemberIdentity};
use super::peer_connection::PeerConnection;
use super::stall_watchdog::StallWatchdog;
use crate::broker::Operator;
use crate::catalog::{FormatLevel, Members};
use crate::cluster::{AdmissionRefusal, ShardEvent, TrafficClass};
use crate::id::{Name, NodeId, ShardId};
use crate::management::{ForwardedRequest, ForwardedResponse, OtherNodes};
use crate::shard::{DataDirectory, Server, ShardHandles, UnusableReason};

/// How far a node has got with its start.
#[derive(Clone, Debug, PartialEq)]
pub enum StartupProgress {
    CatchingUp,
    Ready,
    Refused(String),
}

/// One other member, with the tasks that send to it and receive from it. Dropping it ends those tasks.
struct PeerEntry {
    connection: Arc<PeerConnection>,
    address: String,
    sending: AbortHandle,
    /// By [`TrafficClass`].
    receiving: [Option<AbortHandle>; 2],
}

impl Drop for PeerEntry {
    fn drop(&mut self) {
        for task in self.receiving.iter().flatten().chain([&self.sending]) {
            task.abort();
        }
        self.connection.lose();
    }
}

/// The part of the [`PeerDirectory`] that changes, behind its lock.
#[derive(Default)]
struct KnownMembers {
    members: Members,
    peers: BTreeMap<NodeId, PeerEntry>,
    ready_shards: usize,
}

/// Keeps a [`PeerConnection`] to every other member, hands it the shards' packets, and decides which members may
/// connect.
pub struct PeerDirectory {
    pub member_identity: MemberIdentity,
    pub shards: ShardHandles,
    pub progress: watch::Sender<StartupProgress>,
    credentials: Arc<PeerCredentials>,
    /// The addresses in this node's settings. They take precedence over the addresses that the members announce.
    configured: Vec<(Name, String)>,
    known: Mutex<KnownMembers>,
    watchdog: StallWatchdog,
    data: Arc<DataDirectory>,
    /// The members that this node has yet to dial for the first time. Any of them may know that this node's data is an
    /// older copy, so it sends no packet to anybody until each has answered or proved to be unreachable.
    unasked: watch::Sender<BTreeSet<NodeId>>,
}

impl PeerDirectory {
    pub fn new(
        member_identity: MemberIdentity,
        server: &Server,
        credentials: Arc<PeerCredentials>,
        configured: Vec<(Name, String)>,
        largest_body_bytes: u64,
    ) -> Arc<Self> {
        let shards = server.handles();
        Arc::new(Self {
            member_identity,
            watchdog: StallWatchdog::new(shards.clone(), largest_body_bytes),
            shards,
            progress: watch::Sender::new(StartupProgress::CatchingUp),
            credentials,
            configured,
            known: Mutex::default(),
            data: server.directory(),
            unasked: watch::Sender::default(),
        })
    }

    fn known(&self) -> MutexGuard<'_, KnownMembers> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn on_shard_event(self: &Arc<Self>, event: ShardEvent) {
        let mut known = self.known();
        match event {
            ShardEvent::Packet(packet) => {
                if let Some(peer) = known.peers.get(&packet.to) {
                    peer.connection.enqueue(packet);
                }
            }
            ShardEvent::Running(shard, disk) => self.watchdog.take_answer(shard, disk),
            ShardEvent::Ready => {
                known.ready_shards += 1;
                if known.ready_shards == self.shards.shards().count()
                    && *self.progress.borrow() == StartupProgress::CatchingUp
                {
                    self.progress.send_replace(StartupProgress::Ready);
                }
            }
            ShardEvent::Failed(reason) => _ = self.stop(reason),
            // A new node's catalog begins with older members than those that it was told of.
            ShardEvent::Members(members) if members.last < known.members.last => {}
            ShardEvent::Members(members) => {
                known.peers.retain(|node, _| !members.has_removed(*node));
                let others = members.nodes.iter().filter(|(node, _)| **node != self.member_identity.member.node);
                let are_first_members = known.members.nodes.is_empty();
                self.unasked.send_modify(|unasked| {
                    if are_first_members {
                        unasked.extend(others.clone().map(|(node, _)| *node));
                    }
                    unasked.retain(|node| !members.has_removed(*node));
                });
                for (node, member) in others {
                    self.ensure_peer(*node, &member.name, &member.address, &mut known);
                }
                known.members = members;
            }
        }
    }

    /// Returns the entry of a member, with its address brought up to date. A new member is dialled from now on.
    fn ensure_peer<'a>(
        self: &Arc<Self>,
        node: NodeId,
        name: &Name,
        address: &str,
        known: &'a mut KnownMembers,
    ) -> &'a mut PeerEntry {
        let peer = known.peers.entry(node).or_insert_with(|| {
            let (connection, unsent) =
                PeerConnection::new(node, name.clone(), self.member_identity.member.boot, self.shards.clone());
            let connection = Arc::new(connection);
            let sender = connection.clone();
            let directory = self.clone();
            let sending = tokio::spawn(async move { sender.run(unsent, |class| directory.link(node, class)).await });
            PeerEntry { connection, address: String::new(), sending: sending.abort_handle(), receiving: [None, None] }
        });
        peer.address = self
            .configured
            .iter()
            .find(|(configured, _)| configured == name)
            .map_or(address, |(_, address)| address)
            .into();
        peer
    }

    pub async fn watch_for_stalls(self: Arc<Self>) {
        self.watchdog.run(|| self.known().peers.values().map(|peer| peer.connection.clone()).collect()).await
    }

    async fn dial(&self, node: NodeId, purpose: DialPurpose) -> io::Result<PeerStream> {
        let address = self.known().peers.get(&node).map(|peer| peer.address.clone());
        self.credentials.dial(&address.ok_or(io::ErrorKind::NotFound)?, &purpose).await
    }

    /// Makes a connection for packets. It is returned only when no member can still refuse this node's first dial.
    async fn link(&self, node: NodeId, class: TrafficClass) -> io::Result<PeerStream> {
        let welcomed = self.introduce_to(node, class).await;
        self.unasked.send_modify(|unasked| _ = unasked.remove(&node));
        let stream = welcomed?;
        let _ = self.unasked.subscribe().wait_for(BTreeSet::is_empty).await;
        match &*self.progress.borrow() {
            StartupProgress::Refused(_) => Err(io::Error::other("this node is stopping")),
            StartupProgress::CatchingUp | StartupProgress::Ready => Ok(stream),
        }
    }

    async fn introduce_to(&self, node: NodeId, class: TrafficClass) -> io::Result<PeerStream> {
        let mut stream = self.dial(node, DialPurpose::Link(self.member_identity.clone(), node, class)).await?;
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake::receive(&mut stream)).await?? {
            DialResponse::Welcome => Ok(stream),
            DialResponse::Never(reason) => {
                self.stop(reason.clone())?;
                Err(io::Error::other(reason))
            }
            DialResponse::OlderCopy => {
                // Without the mark, a restart at a time when that member is down would let this node vote.
                let marked = self.data.mark_unusable(UnusableReason::OlderCopy);
                let reason = UnusableReason::OlderCopy.explain(&self.member_identity.name);
                self.stop(reason.clone())?;
                Err(marked.map_or_else(io::Error::other, |()| io::Error::other(reason)))
            }
            DialResponse::NotNow(reason) => Err(io::Error::other(reason)),
            other => Err(io::Error::other(format!("it has answered {other:?}"))),
        }
    }

    /// Ends this node's start with `reason`, or stops the node if it has started.
    fn stop(&self, reason: String) -> io::Result<()> {
        if self.progress.send_replace(StartupProgress::Refused(reason.clone())) == StartupProgress::Ready {
            tracing::error!(reason, "turned away by the cluster: stopping");
            kill_process(getpid(), Signal::TERM)?;
        }
        Ok(())
    }

    /// Returns the refusal for a member that has dialled this node as `meant`, or `None` if the member may connect.
    pub async fn check_member(&self, member_identity: &MemberIdentity, meant: NodeId) -> Option<DialResponse> {
        let name = &member_identity.name;
        let own = &self.member_identity.name;
        let peer = member_identity.member.clone();
        if member_identity.cluster != self.member_identity.cluster {
            return Some(DialResponse::NotNow(format!("{name} and {own} belong to different clusters")));
        }
        if self.known().members.has_removed(peer.node) {
            let remedy = "start it with an empty data directory, to join as a new member";
            return Some(DialResponse::Never(format!("{name} has been removed from the cluster; {remedy}")));
        }
        let response = match self.ask_catalog(move |shard| shard.admission_refusal(&peer)).await {
            None => DialResponse::NotNow("it is stopping".into()),
            Some(Some(AdmissionRefusal::OlderCopy)) => {
                tracing::error!(node = ?name, "refused a member whose data directory is an older copy");
                DialResponse::OlderCopy
            }
            Some(Some(AdmissionRefusal::OlderVersion(level))) => DialResponse::Never(older_version(name, level)),
            Some(None) if meant != self.member_identity.member.node => {
                DialResponse::NotNow(format!("another member is at this address now, named {own}"))
            }
            Some(None) => return None,
        };
        Some(response)
    }

    /// Runs `request` on the shard that has the catalog's replica. Returns `None` if that shard has stopped.
    pub async fn ask_catalog<T: Send + 'static>(
        &self,
        request: impl FnOnce(Operator<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        let (tell, told) = oneshot::channel();
        self.shards.operate(ShardId::WRITER, |shard| _ = tell.send(request(shard)));
        told.await.ok()
    }

    /// How many members this node has in its catalog and has a link to, including itself.
    pub async fn reachable_members(&self) -> usize {
        let count = self.ask_catalog(|shard| {
            let members = &shard.catalog().membership()?.members().nodes;
            Some(shard.cluster_status()?.reachable.iter().filter(|node| members.contains_key(node)).count())
        });
        count.await.flatten().unwrap_or(0)
    }

    /// Takes a member's packets of one class from `stream` from now on, in place of any earlier connection.
    pub fn listen_to(self: &Arc<Self>, member_identity: &MemberIdentity, class: TrafficClass, stream: PeerStream) {
        let mut known = self.known();
        let peer =
            self.ensure_peer(member_identity.member.node, &member_identity.name, &member_identity.address, &mut known);
        let connection = peer.connection.clone();
        let receiving = tokio::spawn(async move { connection.receive(class, stream).await });
        if let Some(earlier) = peer.receiving[class as usize].replace(receiving.abort_handle()) {
            earlier.abort();
        }
    }

    /// Whether this node, or a member that it is connected to, has this name.
    pub fn is_running(&self, name: &Name) -> bool {
        self.member_identity.name == *name
            || self.known().peers.values().any(|peer| peer.connection.name == *name && peer.connection.is_connected())
    }
}

pub fn older_version(name: &Name, level: FormatLevel) -> String {
    format!("the cluster uses format level {level}, which the springhare on {name} does not know; upgrade it")
}

impl OtherNodes for PeerDirectory {
    fn ask(self: Arc<Self>, node: NodeId, request: ForwardedRequest) -> ForwardedResponse {
        Box::pin(async move {
            let mut stream =
                self.dial(node, DialPurpose::Ask(self.member_identity.clone(), node, request)).await.ok()?;
            let DialResponse::Answered(status, length) = handshake::receive(&mut stream).await.ok()? else {
                return None;
            };
            let mut body = Vec::new();
            (stream.take(length).read_to_end(&mut body).await.ok()? as u64 == length)
                .then(|| (status, Bytes::from(body)))
        })
    }
}
