//! The packets to and from one other node: a connection for each direction and [`TrafficClass`], and the [`Link`] that
//! watches over all four.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::sync::{Notify, mpsc};

use super::handshake::{self, PATIENCE, Stream};
use crate::cluster::{self, Link, LinkEvent, NodeHealth, PING_MILLIS, Packet, PacketHeader, TrafficClass};
use crate::id::{Millis, Name, NodeId};
use crate::shard::ShardHandles;

/// Each packet begins with its head and the length of its letters.
const PREFIX_BYTES: usize = PacketHeader::BYTES + 8;
const READ_BYTES: usize = 256 << 10;
pub const TICK: Duration = Duration::from_millis(PING_MILLIS / 2);
const REDIAL: Duration = Duration::from_millis(200);

/// The sending side of one class of traffic.
struct Outbound {
    /// The shards' send windows bound what this holds of bulk traffic.
    packets: mpsc::UnboundedSender<Packet>,
    wants_ping: Notify,
    /// The other node has dialled, and so can be dialled.
    is_back: Notify,
}

pub struct Trunk {
    node: NodeId,
    pub name: Name,
    shards: ShardHandles,
    began: Instant,
    /// The shards are told under this lock, so that they hear things in their order.
    link: Mutex<Link>,
    /// By [`TrafficClass`].
    outbound: [Outbound; 2],
    /// Why it last failed to connect. Both connections usually fail alike, and that is logged once.
    complaint: Mutex<String>,
}

type Packets = mpsc::UnboundedReceiver<Packet>;

/// The packets that wait for [`Trunk::run`], by [`TrafficClass`].
pub struct Unsent([Packets; 2]);

impl Trunk {
    pub fn new(node: NodeId, name: Name, boot: u64, shards: ShardHandles) -> (Self, Unsent) {
        let [(control, unsent_control), (bulk, unsent_bulk)] = TrafficClass::ALL.map(|_| mpsc::unbounded_channel());
        let outbound =
            [control, bulk].map(|packets| Outbound { packets, wants_ping: Notify::new(), is_back: Notify::new() });
        let (began, link, complaint) = (Instant::now(), Mutex::new(Link::new(boot)), Mutex::default());
        (Self { node, name, shards, began, link, outbound, complaint }, Unsent([unsent_control, unsent_bulk]))
    }

    fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    fn lock(&self) -> MutexGuard<'_, Link> {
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
        self.update(Link::lose);
    }

    pub fn enqueue(&self, packet: Packet) {
        // This fails only when the other node has been removed.
        let _ = self.outbound[packet.class() as usize].packets.send(packet);
    }

    fn update(&self, change: impl FnOnce(&mut Link)) {
        self.update_and_deliver(|link| {
            change(link);
            None
        });
    }

    /// Gives the shards the link's news, and then the letters that `change` lets through.
    fn update_and_deliver(&self, change: impl FnOnce(&mut Link) -> Option<Bytes>) {
        let mut link = self.lock();
        let (was_up, letters) = (link.is_up(), change(&mut link));
        if let Some(is_up) = link.take_news() {
            self.shards.shards().for_each(|shard| self.shards.mail(shard, LinkEvent::Contact(self.node, is_up)));
        }
        while let Some(packet) = link.next_acknowledged() {
            self.shards.mail(packet.shard, LinkEvent::Acknowledged(self.node, packet.number));
        }
        for (shard, mail) in cluster::sort(self.node, letters.unwrap_or_default(), self.shards.shards().count()) {
            self.shards.mail(shard, mail);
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
    pub async fn run<Dialling>(&self, Unsent([control, bulk]): Unsent, dial: impl Fn(TrafficClass) -> Dialling)
    where
        Dialling: Future<Output = io::Result<Stream>>,
    {
        let keep_time = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.update(|link| link.tick(self.now()));
            }
        };
        tokio::select! {
            () = self.keep_sending(TrafficClass::Control, control, &dial) => {}
            () = keep_time => {}
            () = self.keep_sending(TrafficClass::Bulk, bulk, &dial) => {}
        }
    }

    async fn keep_sending<Dialling>(
        &self,
        class: TrafficClass,
        mut packets: Packets,
        dial: impl Fn(TrafficClass) -> Dialling,
    ) where
        Dialling: Future<Output = io::Result<Stream>>,
    {
        loop {
            // What was sent while there was no connection counts as lost.
            while let Ok(packet) = packets.try_recv() {
                self.lock().stamp(class, packet.bulk, self.now());
            }
            let (complaint, pause) = match dial(class).await {
                Ok(stream) => (self.send(class, stream, &mut packets).await.unwrap_or_default().into(), REDIAL),
                Err(error) => (error.to_string(), REDIAL.max(handshake::pause_after(&error))),
            };
            self.complain(complaint);
            let _ = tokio::time::timeout(pause, self.outbound[class as usize].is_back.notified()).await;
        }
    }

    fn complain(&self, complaint: String) {
        let mut last = self.complaint.lock().unwrap_or_else(PoisonError::into_inner);
        if !complaint.is_empty() && complaint != *last {
            tracing::warn!(node = ?self.name, reason = complaint, "cannot connect to a node");
        }
        *last = complaint;
    }

    /// Ends when the other node hangs up, or when the nodes have not heard each other for so long that a new connection
    /// may help. Only the second is worth a complaint.
    async fn send(&self, class: TrafficClass, stream: Stream, packets: &mut Packets) -> Option<&'static str> {
        let (mut input, output) = tokio::io::split(stream);
        let is_stuck = async {
            let mut was_connected_at = Instant::now();
            while was_connected_at.elapsed() < PATIENCE {
                tokio::time::sleep(PATIENCE / 4).await;
                was_connected_at = if self.is_connected() { Instant::now() } else { was_connected_at };
            }
        };
        let write = async {
            let (mut output, mut next) = (BufWriter::with_capacity(16 << 10, output), None::<Packet>);
            loop {
                let (tag, letters) = next.map(|packet| (packet.bulk, packet.letters)).unwrap_or_default();
                let mut prefix = Vec::with_capacity(PREFIX_BYTES);
                self.lock().stamp(class, tag, self.now()).write(&mut prefix);
                prefix.put_u64_le(letters.len() as u64);
                output.write_all_buf(&mut Buf::chain(&prefix[..], &letters[..])).await?;
                drop(letters);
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

    /// Takes packets from a connection that the other node has made, until that ends.
    pub async fn receive(&self, class: TrafficClass, stream: Stream) {
        self.outbound[class as usize].is_back.notify_one();
        // The dialler reports what has gone wrong.
        let _ = self.read_packets(class, stream).await;
        self.update(|link| link.lose_connection(class));
    }

    async fn read_packets(&self, class: TrafficClass, mut stream: Stream) -> io::Result<()> {
        let mut input = BytesMut::new();
        loop {
            while let Some((head, mut rest)) = input.split_first_chunk().filter(|_| input.len() >= PREFIX_BYTES)
                && let (head, length) = (PacketHeader::read(head), rest.get_u64_le() as usize)
                && rest.len() >= length
            {
                let letters = input.split_to(PREFIX_BYTES + length).freeze().slice(PREFIX_BYTES..);
                self.update_and_deliver(|link| link.receive(class, head, self.now()).then_some(letters));
            }
            if input.capacity() - input.len() < READ_BYTES / 4 {
                input.reserve(READ_BYTES.max(input.len()));
            }
            if stream.read_buf(&mut input).await? == 0 {
                return Ok(());
            }
            self.lock().note_progress(class, self.now());
        }
    }
}
