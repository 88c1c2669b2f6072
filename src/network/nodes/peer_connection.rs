//! The packets to and from one other node: a connection for each direction and [`TrafficClass`], and the [`PeerLink`]
//! that watches over all four.

use std::io::{self, IoSlice};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{Notify, mpsc};

use super::handshake::{self, HANDSHAKE_TIMEOUT, PeerStream};
use crate::cluster::{self, LinkEvent, NodeHealth, PING_MILLIS, PacketHeader, PeerLink, PeerPacket, TrafficClass};
use crate::id::{Millis, Name, NodeId};
use crate::shard::ShardHandles;

/// Each packet begins with its header and the length of its peer messages.
const PREFIX_BYTES: usize = PacketHeader::BYTES + 8;
/// The most memory that is reserved for a packet ahead of its bytes.
const RESERVED_BYTES: usize = 1 << 30;
pub const TICK: Duration = Duration::from_millis(PING_MILLIS / 2);
const REDIAL_PAUSE: Duration = Duration::from_millis(200);

/// The sending side of one class of traffic.
struct OutboundPackets {
    /// The shards' send windows bound what this holds of bulk traffic.
    packets: mpsc::UnboundedSender<PeerPacket>,
    wants_ping: Notify,
    /// Notified when the other node has dialled this one, and so can be dialled.
    is_back: Notify,
}

/// Carries the packets between this node and one other, redials when a connection breaks, and tells the shards of
/// losses.
pub struct PeerConnection {
    node: NodeId,
    pub name: Name,
    shards: ShardHandles,
    began: Instant,
    /// The shards are sent their events under this lock, so that they get them in order.
    link: Mutex<PeerLink>,
    /// By [`TrafficClass`].
    outbound: [OutboundPackets; 2],
    /// Why the last attempt to connect failed. Both connections usually fail alike, and that is logged once.
    failure: Mutex<String>,
}

type PacketReceiver = mpsc::UnboundedReceiver<PeerPacket>;

/// The packets that wait for [`PeerConnection::run`], by [`TrafficClass`].
pub struct UnsentPackets([PacketReceiver; 2]);

impl PeerConnection {
    pub fn new(node: NodeId, name: Name, boot: u64, shards: ShardHandles) -> (Self, UnsentPackets) {
        let [(control, unsent_control), (bulk, unsent_bulk)] = TrafficClass::ALL.map(|_| mpsc::unbounded_channel());
        let outbound = [control, bulk].map(|packets| OutboundPackets {
            packets,
            wants_ping: Notify::new(),
            is_back: Notify::new(),
        });
        let began = Instant::now();
        let link = Mutex::new(PeerLink::new(boot));
        let failure = Mutex::default();
        (Self { node, name, shards, began, link, outbound, failure }, UnsentPackets([unsent_control, unsent_bulk]))
    }

    fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    fn lock(&self) -> MutexGuard<'_, PeerLink> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the other node's process runs and can be reached, even if one of the nodes has stalled.
    pub fn is_connected(&self) -> bool {
        self.lock().is_connected()
    }

    pub fn peer_health(&self) -> Option<NodeHealth> {
        self.lock().peer_health()
    }

    pub fn set_health(&self, health: NodeHealth) {
        self.update(|link| link.set_health(health));
    }

    pub fn lose(&self) {
        self.update(PeerLink::lose);
    }

    pub fn enqueue(&self, packet: PeerPacket) {
        // This fails only when the other node has been removed.
        let _ = self.outbound[packet.class() as usize].packets.send(packet);
    }

    fn update(&self, change: impl FnOnce(&mut PeerLink)) {
        self.update_and_deliver(|link| {
            change(link);
            None
        });
    }

    /// Tells the shards of any change of the link's status, and then gives them the peer messages that `change`
    /// returns.
    fn update_and_deliver(&self, change: impl FnOnce(&mut PeerLink) -> Option<Bytes>) {
        let mut link = self.lock();
        let was_up = link.is_up();
        let messages = change(&mut link);
        if let Some(is_up) = link.take_status_change() {
            for shard in self.shards.shards() {
                self.shards.send_link_event(shard, LinkEvent::StatusChanged(self.node, is_up));
            }
        }
        while let Some(packet) = link.next_acknowledged() {
            self.shards.send_link_event(packet.shard, LinkEvent::Acknowledged(self.node, packet.number));
        }
        for (shard, event) in
            cluster::split_by_shard(self.node, messages.unwrap_or_default(), self.shards.shards().count())
        {
            self.shards.send_link_event(shard, event);
        }
        let now = self.now();
        for class in TrafficClass::ALL.into_iter().filter(|class| link.wants_ping(*class, now)) {
            self.outbound[class as usize].wants_ping.notify_one();
        }
        match (was_up, link.is_up()) {
            (false, true) => tracing::info!(node = ?self.name, "in contact with a node"),
            (true, false) if link.peer_health() == Some(NodeHealth::Stalled) => {
                tracing::warn!(node = ?self.name, "a node has stalled, and counts as down");
            }
            (true, false) => tracing::warn!(node = ?self.name, "lost contact with a node"),
            _ => {}
        }
    }

    /// Sends the packets on connections that `dial` makes, notices silence, and asks for pings. It never ends.
    pub async fn run<Dialling>(
        &self,
        UnsentPackets([control, bulk]): UnsentPackets,
        dial: impl Fn(TrafficClass) -> Dialling,
    ) where
        Dialling: Future<Output = io::Result<PeerStream>>,
    {
        let tick = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.update(|link| link.tick(self.now()));
            }
        };
        tokio::select! {
            () = self.keep_sending(TrafficClass::Control, control, &dial) => {}
            () = tick => {}
            () = self.keep_sending(TrafficClass::Bulk, bulk, &dial) => {}
        }
    }

    async fn keep_sending<Dialling>(
        &self,
        class: TrafficClass,
        mut packets: PacketReceiver,
        dial: impl Fn(TrafficClass) -> Dialling,
    ) where
        Dialling: Future<Output = io::Result<PeerStream>>,
    {
        loop {
            // What was sent while there was no connection counts as lost.
            while let Ok(packet) = packets.try_recv() {
                self.lock().next_header(class, packet.bulk, self.now());
            }
            let (failure, pause) = match dial(class).await {
                Ok(stream) => (self.send(class, stream, &mut packets).await.unwrap_or_default().into(), REDIAL_PAUSE),
                Err(error) => (error.to_string(), REDIAL_PAUSE.max(handshake::pause_after(&error))),
            };
            self.log_failure(failure);
            let _ = tokio::time::timeout(pause, self.outbound[class as usize].is_back.notified()).await;
        }
    }

    fn log_failure(&self, failure: String) {
        let mut last = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        if !failure.is_empty() && failure != *last {
            tracing::warn!(node = ?self.name, reason = failure, "cannot connect to a node");
        }
        *last = failure;
    }

    /// Ends when the other node hangs up, or when the nodes have not heard each other for so long that a new connection
    /// may help. Returns a reason to log only in the second case.
    async fn send(
        &self,
        class: TrafficClass,
        stream: PeerStream,
        packets: &mut PacketReceiver,
    ) -> Option<&'static str> {
        let (mut input, output) = tokio::io::split(stream);
        let is_stuck = async {
            let mut was_connected_at = Instant::now();
            while was_connected_at.elapsed() < HANDSHAKE_TIMEOUT {
                tokio::time::sleep(HANDSHAKE_TIMEOUT / 4).await;
                if self.is_connected() {
                    was_connected_at = Instant::now();
                }
            }
        };
        let write = async {
            let mut output = BufWriter::with_capacity(16 << 10, output);
            let mut next = None::<PeerPacket>;
            loop {
                let (tag, messages) = next.map(|packet| (packet.bulk, packet.messages)).unwrap_or_default();
                let mut prefix = Vec::with_capacity(PREFIX_BYTES);
                self.lock().next_header(class, tag, self.now()).write(&mut prefix);
                prefix.put_u64_le(messages.len() as u64);
                write_slices(&mut output, &[&[&prefix[..]], &messages.slices()[..]].concat()).await?;
                drop(messages);
                if packets.is_empty() {
                    output.flush().await?;
                }
                next = tokio::select! {
                    biased;
                    Some(packet) = packets.recv() => Some(packet),
                    () = self.outbound[class as usize].wants_ping.notified() => None,
                };
            }
        };
        tokio::select! {
            io::Result::<()>::Err(_) = write => None,
            _ = input.read_u8() => None,
            () = is_stuck => Some("nothing comes back: it is frozen, or cannot reach this node at the address in its --peers"),
        }
    }

    /// Takes packets from a connection that the other node has made, until that connection ends.
    pub async fn receive(&self, class: TrafficClass, stream: PeerStream) {
        self.outbound[class as usize].is_back.notify_one();
        // The dialler reports what has gone wrong.
        let _ = self.read_packets(class, stream).await;
        self.update(|link| link.lose_connection(class));
    }

    /// Reads each packet into a buffer of its own size, in which a follower then keeps its entries.
    async fn read_packets(&self, class: TrafficClass, mut stream: PeerStream) -> io::Result<()> {
        loop {
            let mut header = [0; PacketHeader::BYTES];
            stream.read_exact(&mut header).await?;
            let length = stream.read_u64_le().await? as usize;
            let mut messages = Vec::new();
            while let missing @ 1.. = length - messages.len() {
                self.lock().record_progress(class, self.now());
                if messages.len() == messages.capacity() {
                    messages.reserve_exact(missing.min(RESERVED_BYTES));
                }
                if stream.read_buf(&mut (&mut messages).limit(missing)).await? == 0 {
                    return Ok(());
                }
            }
            let header = PacketHeader::read(&header);
            self.update_and_deliver(|link| link.receive(class, header, self.now()).then(|| messages.into()));
        }
    }
}

async fn write_slices(output: &mut (impl AsyncWrite + Unpin), slices: &[&[u8]]) -> io::Result<()> {
    let mut slices = Vec::from_iter(slices.iter().map(|slice| IoSlice::new(slice)));
    let mut unwritten = &mut slices[..];
    while !unwritten.is_empty() {
        match output.write_vectored(unwritten).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut unwritten, written),
        }
    }
    Ok(())
}
