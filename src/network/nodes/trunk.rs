//! The packets to and from one other node: one connection for each direction, and the [`Link`] that watches over both.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::sync::{Notify, mpsc};

use super::handshake::{PATIENCE, Stream};
use crate::cluster::{self, Head, Link, Mail, PING_MILLIS};
use crate::id::{Millis, Name, NodeId};
use crate::shard::Remote;

/// Each packet begins with its head and the length of its letters.
const PREFIX_BYTES: usize = Head::BYTES + 8;
const READ_BYTES: usize = 256 << 10;
const TICK: Duration = Duration::from_millis(PING_MILLIS / 2);

pub struct Trunk {
    node: NodeId,
    pub name: Name,
    shards: Remote,
    began: Instant,
    /// The shards are told under this lock, so that they hear things in their order.
    link: Mutex<Link>,
    wants_ping: Notify,
    /// The other node has dialled, and so can be dialled.
    pub is_back: Notify,
    pub packets: mpsc::UnboundedSender<Vec<u8>>,
}

pub type Packets = mpsc::UnboundedReceiver<Vec<u8>>;

impl Trunk {
    pub fn new(node: NodeId, name: Name, boot: u64, shards: Remote) -> (Self, Packets) {
        let ((packets, queue), link) = (mpsc::unbounded_channel(), Mutex::new(Link::new(boot)));
        (
            Self {
                node,
                name,
                shards,
                began: Instant::now(),
                link,
                wants_ping: Notify::new(),
                is_back: Notify::new(),
                packets,
            },
            queue,
        )
    }

    fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    fn lock(&self) -> MutexGuard<'_, Link> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_up(&self) -> bool {
        self.lock().is_up()
    }

    /// Gives the shards the link's news, and then the letters that `change` lets through.
    fn update(&self, change: impl FnOnce(&mut Link) -> Option<Bytes>) {
        let mut link = self.lock();
        let (was_up, letters) = (link.is_up(), change(&mut link));
        if let Some(is_up) = link.take_news() {
            self.shards.shards().for_each(|shard| self.shards.mail(shard, Mail::Contact(self.node, is_up)));
        }
        for (shard, mail) in cluster::sort(self.node, letters.unwrap_or_default(), self.shards.shards().count()) {
            self.shards.mail(shard, mail);
        }
        if link.wants_ping(self.now()) {
            self.wants_ping.notify_one();
        }
        match (was_up, link.is_up()) {
            (false, true) => tracing::info!(node = ?self.name, "in contact with a node"),
            (true, false) => tracing::warn!(node = ?self.name, "lost contact with a node"),
            _ => {}
        }
    }

    pub fn lose(&self) {
        self.update(|link| {
            link.lose();
            None
        });
    }

    /// Notices silence, and asks for pings. It never ends.
    pub async fn keep_time(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            self.update(|link| {
                link.tick(self.now());
                None
            });
        }
    }

    pub async fn receive(&self, mut stream: Stream) -> io::Result<()> {
        let mut input = BytesMut::new();
        loop {
            while let Some((head, mut rest)) = input.split_first_chunk().filter(|_| input.len() >= PREFIX_BYTES)
                && let (head, length) = (Head::read(head), rest.get_u64_le() as usize)
                && rest.len() >= length
            {
                let letters = input.split_to(PREFIX_BYTES + length).freeze().slice(PREFIX_BYTES..);
                self.update(|link| link.receive(head, self.now()).then_some(letters));
            }
            if input.capacity() - input.len() < READ_BYTES / 4 {
                input.reserve(READ_BYTES.max(input.len()));
            }
            if stream.read_buf(&mut input).await? == 0 {
                return Ok(());
            }
            self.lock().note_progress(self.now());
        }
    }

    /// Ends when the other node hangs up, or when the link has been down for so long that a new connection may help.
    /// Only the second is worth a complaint.
    pub async fn send(&self, stream: Stream, packets: &mut Packets) -> Option<&'static str> {
        let (mut input, output) = tokio::io::split(stream);
        let is_stuck = async {
            let mut was_up_at = Instant::now();
            while was_up_at.elapsed() < PATIENCE {
                tokio::time::sleep(TICK).await;
                was_up_at = if self.is_up() { Instant::now() } else { was_up_at };
            }
        };
        let write = async {
            let (mut output, mut packet) = (BufWriter::with_capacity(16 << 10, output), Vec::new());
            loop {
                let mut prefix = Vec::with_capacity(PREFIX_BYTES);
                self.lock().stamp(self.now()).write(&mut prefix);
                prefix.put_u64_le(packet.len() as u64);
                output.write_all_buf(&mut Buf::chain(&prefix[..], &packet[..])).await?;
                if packets.is_empty() {
                    output.flush().await?;
                }
                packet = tokio::select! {
                    biased;
                    Some(packet) = packets.recv() => packet,
                    () = self.wants_ping.notified() => Vec::new(),
                };
            }
        };
        tokio::select! {
            io::Result::<()>::Err(_) = write => None,
            _ = input.read_u8() => None,
            () = is_stuck => Some("nothing comes back: it is frozen, or cannot reach this node at the address in its --peers"),
        }
    }

    /// While there is no connection. They count as lost.
    pub fn discard(&self, packets: &mut Packets) {
        while packets.try_recv().is_ok() {
            self.lock().stamp(self.now());
        }
    }
}
