//! A connection with a few channels, which picks its next deed at random.

use std::collections::BTreeMap;

use fastrand::Rng;
use wire::amqp091::Method::{self, *};
use wire::amqp091::frame;
use wire::client::amqp091::{CLOSE_CONNECTION, Login, Reply, ReplyReader, client_properties};

use super::channel::{Channel, Mode};
use super::ledger::Ledger;
use super::machine::Socket;
use super::sightings::Situation;
use crate::client::FRAME_MAX;
use crate::features::plan::{one_in, pick};

const CHANNELS: u16 = 3;
/// Clients use only the latest queues, so that each of these is busy.
const QUEUES_IN_USE: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Deed {
    NewQueue,
    Redeclare,
    Purge,
    Delete,
    Publish,
    Commit,
    Rollback,
    Prefetch,
    Consume,
    Cancel,
    Get,
    Settle,
    Recover,
    CloseChannel,
    Leave,
}

/// How often each is done, on average over all runs.
const DEEDS: [(Deed, usize); 15] = [
    (Deed::NewQueue, 1),
    (Deed::Redeclare, 3),
    (Deed::Purge, 3),
    (Deed::Delete, 2),
    (Deed::Publish, 30),
    (Deed::Commit, 16),
    (Deed::Rollback, 3),
    (Deed::Prefetch, 4),
    (Deed::Consume, 10),
    (Deed::Cancel, 3),
    (Deed::Get, 8),
    (Deed::Settle, 40),
    (Deed::Recover, 1),
    (Deed::CloseChannel, 3),
    (Deed::Leave, 2),
];

/// What the clients of one run tend to do. Each run leaves some deeds out and overdoes others.
pub struct Habits {
    deeds: Vec<Deed>,
    largest_body_bytes: usize,
}

impl Habits {
    pub fn any(random: &mut Rng) -> Self {
        let deeds = DEEDS.into_iter().flat_map(|(deed, weight)| vec![deed; weight * pick(random, [0, 1, 1, 1, 1, 3])]);
        let deeds = deeds.chain([Deed::Publish; 10]).collect();
        Self { deeds, largest_body_bytes: pick(random, [20, 20, 20, 20, 500, 500, 9000, 9000, 9000, 300_000]) }
    }
}

pub struct Client {
    pub socket: usize,
    pub channels: BTreeMap<u16, Channel>,
    /// It reads only at one in so many of its chances.
    pub sloth: u8,
    pub is_logged_in: bool,
    replies: ReplyReader,
    is_leaving: bool,
}

impl Client {
    pub fn log_in(key: usize, socket: &mut Socket, random: &mut Rng) -> Self {
        let properties = client_properties(["consumer_cancel_notify", "connection.blocked"]);
        Login { client_properties: properties.as_table(), channel_max: 100, frame_max: FRAME_MAX, ..Login::GUEST }
            .write_all(&mut socket.to_broker);
        Self {
            socket: key,
            channels: BTreeMap::new(),
            sloth: pick(random, [1, 1, 3, 100]),
            is_logged_in: false,
            replies: ReplyReader::new(FRAME_MAX),
            is_leaving: false,
        }
    }

    pub fn act(&mut self, habits: &Habits, socket: &mut Socket, random: &mut Rng, ledger: &mut Ledger) {
        let number = random.u16(1..=CHANNELS);
        if self.is_leaving {
            return;
        }
        let Some(channel) = self.channels.get_mut(&number) else {
            let mode = pick(random, [Mode::Plain, Mode::Confirms, Mode::Confirms, Mode::Transactions]);
            let channel = self.channels.entry(number).or_insert(Channel::open(number, mode, ledger));
            (0..random.u8(..3)).for_each(|_| set_any_prefetch(channel, random));
            return self.flush(socket);
        };
        let deed = if ledger.queues.len() < 3 { Deed::NewQueue } else { *random.choice(&habits.deeds).unwrap() };
        match deed {
            _ if !channel.is_open() => {}
            Deed::Leave => return self.leave(socket, random, ledger),
            Deed::NewQueue => channel.declare(ledger.plan_queue(self.socket, random), random.bool(), ledger),
            _ => use_queue(deed, habits, self.socket, channel, random, ledger),
        }
        self.flush(socket);
    }

    pub fn flush(&mut self, socket: &mut Socket) {
        self.channels.values_mut().for_each(|channel| socket.to_broker.append(&mut channel.output));
    }

    /// Says goodbye, or vanishes. Then the broker may not get all that it has written, even half a frame.
    pub fn leave(&mut self, socket: &mut Socket, random: &mut Rng, ledger: &mut Ledger) {
        if random.bool() {
            socket.to_broker.truncate(if random.bool() { random.usize(..=socket.to_broker.len()) } else { usize::MAX });
            socket.client_is_gone = true;
            self.channels.values().for_each(|channel| channel.vanish(ledger));
            ledger.seen.note(Situation::Vanishing);
        } else if !self.is_leaving {
            send(socket, CLOSE_CONNECTION);
        }
        self.is_leaving = true;
    }

    /// Reads at most so much. Returns whether there was anything.
    pub fn read(&mut self, most_bytes: usize, socket: &mut Socket, ledger: &mut Ledger) -> bool {
        let count = if socket.client_is_gone { 0 } else { most_bytes.min(socket.to_client.len()) };
        self.replies.feed(&socket.to_client[..count]);
        socket.to_client.drain(..count);
        while let Some(reply) = self.replies.next_reply().unwrap() {
            self.hear(&reply, socket, ledger);
        }
        count > 0
    }

    fn hear(&mut self, reply: &Reply, socket: &mut Socket, ledger: &mut Ledger) {
        match (self.channels.get_mut(&reply.channel), reply.method()) {
            (Some(channel), _) => {
                channel.hear(reply, ledger);
                let answer = std::mem::take(&mut channel.output);
                socket.to_broker.extend(if self.is_leaving { Vec::new() } else { answer });
                self.channels.retain(|_, channel| !channel.is_closed);
            }
            (None, ConnectionStart { .. } | ConnectionTune { .. } | ConnectionUnblocked {}) => {}
            (None, ConnectionOpenOk {}) => self.is_logged_in = true,
            (None, ConnectionBlocked { .. }) => ledger.seen.note(Situation::Blocked),
            (None, ConnectionClose { reply_code: 320, .. }) => {
                send(socket, ConnectionCloseOk {});
                (self.is_leaving, socket.client_is_gone) = (true, true);
                ledger.seen.note(Situation::Eviction);
            }
            (None, ConnectionCloseOk {}) if self.is_leaving => socket.client_is_gone = true,
            (None, method) => panic!("{method:?} on channel {}", reply.channel),
        }
    }

    /// The broker has dropped its connection.
    pub fn end(&mut self, socket: &mut Socket, ledger: &mut Ledger) {
        self.read(usize::MAX, socket, ledger);
        assert!(socket.client_is_gone, "the broker has dropped a client for no reason");
        self.channels.values_mut().for_each(|channel| channel.end(ledger));
        ledger.queues.iter_mut().for_each(|queue| queue.is_doomed |= queue.owner == Some(self.socket));
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }
}

fn send(socket: &mut Socket, method: Method<'_>) {
    frame::put_method(&mut socket.to_broker, 0, &method);
}

fn set_any_prefetch(channel: &mut Channel, random: &mut Rng) {
    channel.set_prefetch(pick(random, [0, 1, 1, 3, 20]), random.bool());
}

fn use_queue(deed: Deed, habits: &Habits, socket: usize, channel: &mut Channel, random: &mut Rng, ledger: &mut Ledger) {
    let queue = random.usize(ledger.queues.len().saturating_sub(QUEUES_IN_USE)..ledger.queues.len());
    let plan = &mut ledger.queues[queue];
    let (is_foreign, may_lose) = (plan.owner.is_some_and(|owner| owner != socket), !plan.is_precious);
    match deed {
        Deed::Publish => {
            let target = (!one_in(random, 4)).then_some(queue);
            for _ in 0..pick(random, [1, 1, 3, 12]) {
                channel.publish(target, random.usize(..=habits.largest_body_bytes), random.bool(), ledger);
            }
        }
        Deed::Commit | Deed::Rollback => channel.end_transaction(matches!(deed, Deed::Commit), ledger),
        Deed::Prefetch => set_any_prefetch(channel, random),
        Deed::Cancel => channel.cancel(random, ledger),
        Deed::Settle => (0..random.u8(1..6)).for_each(|_| channel.settle(random, ledger)),
        Deed::Recover => channel.recover(),
        Deed::CloseChannel => channel.close(),
        _ if is_foreign => {}
        _ if matches!(deed, Deed::Redeclare) || !plan.is_declared || plan.was_missed && random.bool() => {
            plan.is_redeclared = true;
            channel.declare(queue, one_in(random, 4), ledger);
        }
        Deed::Consume => channel.consume(queue, may_lose && random.bool(), pick(random, [0, 0, 0, 1]), ledger),
        Deed::Get => channel.get(queue, may_lose && random.bool(), ledger),
        Deed::Purge if may_lose => channel.purge(queue, ledger),
        Deed::Delete if may_lose => channel.delete(queue, ledger),
        _ => {}
    }
}
