//! A connection with a few channels, which picks its next action at random.

use std::collections::BTreeMap;

use fastrand::Rng;
use wire::amqp091::Method::{self, *};
use wire::amqp091::frame;
use wire::client::amqp091::{CLOSE_CONNECTION, Login, Reply, ReplyReader, client_properties};

use super::channel::{Channel, Mode};
use super::coverage::Situation;
use super::model::Model;
use super::simulated_server::Socket;
use crate::client::FRAME_MAX;
use crate::features::plan::{one_in, pick};

const CHANNELS: u16 = 3;
/// Clients use only the latest queues, so that each of these is busy.
const QUEUES_IN_USE: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Action {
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

/// The weight of each action, on average over all runs.
const ACTIONS: [(Action, usize); 15] = [
    (Action::NewQueue, 1),
    (Action::Redeclare, 3),
    (Action::Purge, 3),
    (Action::Delete, 2),
    (Action::Publish, 30),
    (Action::Commit, 16),
    (Action::Rollback, 3),
    (Action::Prefetch, 4),
    (Action::Consume, 10),
    (Action::Cancel, 3),
    (Action::Get, 8),
    (Action::Settle, 40),
    (Action::Recover, 1),
    (Action::CloseChannel, 3),
    (Action::Leave, 2),
];

/// The actions that the clients of one run choose from. Each run leaves some out and makes others more frequent.
pub struct ActionMix {
    actions: Vec<Action>,
    largest_body_bytes: usize,
}

impl ActionMix {
    pub fn any(random: &mut Rng) -> Self {
        let actions =
            ACTIONS.into_iter().flat_map(|(action, weight)| vec![action; weight * pick(random, [0, 1, 1, 1, 1, 3])]);
        let actions = actions.chain([Action::Publish; 10]).collect();
        Self { actions, largest_body_bytes: pick(random, [20, 20, 20, 20, 500, 500, 9000, 9000, 9000, 300_000]) }
    }
}

pub struct Client {
    pub socket: usize,
    pub channels: BTreeMap<u16, Channel>,
    /// The client reads at only one in this many steps.
    pub read_one_in: u8,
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
            read_one_in: pick(random, [1, 1, 3, 100]),
            is_logged_in: false,
            replies: ReplyReader::new(FRAME_MAX),
            is_leaving: false,
        }
    }

    pub fn act(&mut self, mix: &ActionMix, socket: &mut Socket, random: &mut Rng, model: &mut Model) {
        let number = random.u16(1..=CHANNELS);
        if self.is_leaving {
            return;
        }
        let Some(channel) = self.channels.get_mut(&number) else {
            let mode = pick(random, [Mode::Plain, Mode::Confirms, Mode::Confirms, Mode::Transactions]);
            let channel = self.channels.entry(number).or_insert(Channel::open(number, mode, model));
            for _ in 0..random.u8(..3) {
                set_any_prefetch(channel, random);
            }
            return self.flush(socket);
        };
        let action = if model.queues.len() < 3 { Action::NewQueue } else { *random.choice(&mix.actions).unwrap() };
        match action {
            _ if !channel.is_open() => {}
            Action::Leave => return self.leave(socket, random, model),
            Action::NewQueue => channel.declare(model.plan_queue(self.socket, random), random.bool(), model),
            _ => use_queue(action, mix, self.socket, channel, random, model),
        }
        self.flush(socket);
    }

    pub fn flush(&mut self, socket: &mut Socket) {
        for channel in self.channels.values_mut() {
            socket.to_broker.append(&mut channel.output);
        }
    }

    /// Closes the connection properly, or just disconnects. After a disconnect the broker may get only a part of the
    /// output, even half a frame.
    pub fn leave(&mut self, socket: &mut Socket, random: &mut Rng, model: &mut Model) {
        if random.bool() {
            socket.to_broker.truncate(if random.bool() { random.usize(..=socket.to_broker.len()) } else { usize::MAX });
            socket.client_is_gone = true;
            for channel in self.channels.values() {
                channel.on_client_lost(model);
            }
            model.coverage.note(Situation::LostClient);
        } else if !self.is_leaving {
            send(socket, CLOSE_CONNECTION);
        }
        self.is_leaving = true;
    }

    /// Reads at most so much. Returns whether there was anything.
    pub fn read(&mut self, most_bytes: usize, socket: &mut Socket, model: &mut Model) -> bool {
        let count = if socket.client_is_gone { 0 } else { most_bytes.min(socket.to_client.len()) };
        self.replies.feed(&socket.to_client[..count]);
        socket.to_client.drain(..count);
        while let Some(reply) = self.replies.next_reply().unwrap() {
            self.on_reply(&reply, socket, model);
        }
        count > 0
    }

    fn on_reply(&mut self, reply: &Reply, socket: &mut Socket, model: &mut Model) {
        match (self.channels.get_mut(&reply.channel), reply.method()) {
            (Some(channel), _) => {
                channel.on_reply(reply, model);
                let answer = std::mem::take(&mut channel.output);
                socket.to_broker.extend(if self.is_leaving { Vec::new() } else { answer });
                self.channels.retain(|_, channel| !channel.is_closed);
            }
            (None, ConnectionStart { .. } | ConnectionTune { .. } | ConnectionUnblocked {}) => {}
            (None, ConnectionOpenOk {}) => self.is_logged_in = true,
            (None, ConnectionBlocked { .. }) => model.coverage.note(Situation::Blocked),
            (None, ConnectionClose { reply_code: 320, .. }) => {
                send(socket, ConnectionCloseOk {});
                self.is_leaving = true;
                socket.client_is_gone = true;
                model.coverage.note(Situation::Eviction);
            }
            (None, ConnectionCloseOk {}) if self.is_leaving => socket.client_is_gone = true,
            (None, method) => panic!("{method:?} on channel {}", reply.channel),
        }
    }

    /// The broker has dropped its connection.
    pub fn end(&mut self, socket: &mut Socket, model: &mut Model) {
        self.read(usize::MAX, socket, model);
        assert!(socket.client_is_gone, "the broker has dropped a client for no reason");
        for channel in self.channels.values_mut() {
            channel.end(model);
        }
        for queue in model.queues.iter_mut() {
            queue.may_be_deleted |= queue.owner == Some(self.socket);
        }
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

fn use_queue(
    action: Action,
    mix: &ActionMix,
    socket: usize,
    channel: &mut Channel,
    random: &mut Rng,
    model: &mut Model,
) {
    let queue = random.usize(model.queues.len().saturating_sub(QUEUES_IN_USE)..model.queues.len());
    let plan = &mut model.queues[queue];
    let is_foreign = plan.owner.is_some_and(|owner| owner != socket);
    let may_lose = !plan.is_lossless;
    match action {
        Action::Publish => {
            let target = (!one_in(random, 4)).then_some(queue);
            for _ in 0..pick(random, [1, 1, 3, 12]) {
                channel.publish(target, random.usize(..=mix.largest_body_bytes), random.bool(), model);
            }
        }
        Action::Commit | Action::Rollback => channel.end_transaction(matches!(action, Action::Commit), model),
        Action::Prefetch => set_any_prefetch(channel, random),
        Action::Cancel => channel.cancel(random, model),
        Action::Settle => {
            for _ in 0..random.u8(1..6) {
                channel.settle(random, model);
            }
        }
        Action::Recover => channel.recover(),
        Action::CloseChannel => channel.close(),
        _ if is_foreign => {}
        _ if matches!(action, Action::Redeclare) || !plan.is_declared || plan.was_reported_missing && random.bool() => {
            plan.is_redeclared = true;
            channel.declare(queue, one_in(random, 4), model);
        }
        Action::Consume => channel.consume(queue, may_lose && random.bool(), pick(random, [0, 0, 0, 1]), model),
        Action::Get => channel.get(queue, may_lose && random.bool(), model),
        Action::Purge if may_lose => channel.purge(queue, model),
        Action::Delete if may_lose => channel.delete(queue, model),
        _ => {}
    }
}
