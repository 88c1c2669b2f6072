//! An AMQP 0-9-1 connection with a few channels, which picks its next action at random.

use std::collections::BTreeMap;

use fastrand::Rng;
use wire::amqp091::Method::{self, *};
use wire::amqp091::frame;
use wire::client::amqp091::{CLOSE_CONNECTION, Login, Reply, ReplyReader, client_properties};

use super::actor::{Actor, Holdings};
use super::channel::{Channel, Mode};
use super::coverage::Situation;
use super::model::Model;
use super::simulated_server::Socket;
use crate::client::FRAME_MAX;
use crate::features::plan::{one_in, pick};

const CHANNELS: u16 = 3;
/// Clients use only the latest queues, so that each of these is busy.
pub const QUEUES_IN_USE: usize = 5;

#[derive(Clone, Copy, Debug)]
pub enum Action {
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

    pub fn choose(&self, random: &mut Rng) -> Action {
        *random.choice(&self.actions).unwrap()
    }

    pub fn body_bytes(&self, random: &mut Rng) -> usize {
        random.usize(..=self.largest_body_bytes)
    }
}

pub struct Client {
    socket: usize,
    pub channels: BTreeMap<u16, Channel>,
    read_one_in: u8,
    is_logged_in: bool,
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

    pub fn flush(&mut self, socket: &mut Socket) {
        for channel in self.channels.values_mut() {
            socket.to_broker.append(&mut channel.output);
        }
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
}

impl Actor for Client {
    fn socket(&self) -> usize {
        self.socket
    }

    fn read_one_in(&self) -> u8 {
        self.read_one_in
    }

    fn is_logged_in(&self) -> bool {
        self.is_logged_in
    }

    fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    fn act(&mut self, mix: &ActionMix, socket: &mut Socket, random: &mut Rng, model: &mut Model) {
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
        let action = if model.queues.len() < 3 { Action::NewQueue } else { mix.choose(random) };
        match action {
            _ if !channel.is_open() => {}
            Action::Leave => return self.leave(socket, random, model),
            Action::NewQueue => channel.declare(model.plan_queue(self.socket, random), random.bool(), model),
            _ => use_queue(action, mix, self.socket, channel, random, model),
        }
        self.flush(socket);
    }

    fn leave(&mut self, socket: &mut Socket, random: &mut Rng, model: &mut Model) {
        if random.bool() {
            socket.disconnect(random);
            for channel in self.channels.values() {
                channel.on_client_lost(model);
            }
            model.coverage.note(Situation::LostClient);
        } else if !self.is_leaving {
            send(socket, CLOSE_CONNECTION);
        }
        self.is_leaving = true;
    }

    fn read(&mut self, most_bytes: usize, socket: &mut Socket, model: &mut Model) -> bool {
        let bytes = socket.read(most_bytes);
        self.replies.feed(&bytes);
        while let Some(reply) = self.replies.next_reply().unwrap() {
            self.on_reply(&reply, socket, model);
        }
        !bytes.is_empty()
    }

    fn end(&mut self, socket: &mut Socket, model: &mut Model) {
        self.read(usize::MAX, socket, model);
        assert!(socket.client_is_gone, "the broker has dropped a client for no reason");
        for channel in self.channels.values_mut() {
            channel.end(model);
        }
        for queue in model.queues.iter_mut() {
            queue.may_be_deleted |= queue.owner == Some(self.socket);
        }
    }

    fn check_idle(&mut self, holdings: &mut Holdings, model: &mut Model) {
        for channel in self.channels.values_mut() {
            holdings.consumers.extend(channel.check_idle(model));
            holdings.deliveries.extend(channel.held());
        }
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
                channel.publish(target, mix.body_bytes(random), random.bool(), model);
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
