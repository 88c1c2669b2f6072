//! A connection to a simulated node, with one session.

use std::collections::{BTreeMap, VecDeque};

use springhare::id::Millis;
use wire::amqp10::{Performative, frame};

use super::{Event, FrameReader, Message, Publish, Session, Settlement, log_in};
use crate::client::{FRAME_MAX, TIMEOUT_STEPS};
use crate::world::{Crashed, World};

/// Well within the broker's idle time-out.
const HEARTBEAT_MILLIS: Millis = 10_000;

pub struct Amqp10Client {
    shard: usize,
    slot: u32,
    frames: FrameReader,
    pub session: Session,
    /// The handles of the senders, by address.
    senders: BTreeMap<String, u32>,
    events: VecDeque<Event>,
    next_heartbeat: Millis,
    pub is_closed_by_broker: bool,
}

impl Amqp10Client {
    /// Connects to any shard, and waits for no reply.
    pub fn dial(world: &mut World, window: u32) -> Self {
        let shard = world.random.usize(..world.shards.len());
        let slot = world.shards[shard].accept("127.0.0.1:1");
        Self {
            shard,
            slot,
            frames: log_in(world.shards[shard].input.entry(slot).or_default(), FRAME_MAX),
            session: Session::begin(0, window),
            senders: BTreeMap::new(),
            events: VecDeque::new(),
            next_heartbeat: world.now + HEARTBEAT_MILLIS,
            is_closed_by_broker: false,
        }
    }

    /// Sends the message unsettled, on a link that is attached when its address is first used.
    pub fn publish(&mut self, address: &str, number: usize, message: Message<'_>) {
        let handle = *self.senders.entry(address.into()).or_insert_with(|| self.session.attach_sender(Some(address)));
        let (payload, settlement) = (message.encode(), Settlement::Unsettled);
        self.session.publish(handle, Publish { number, payload, settlement, frame_bytes: 4000, is_aborted: false });
    }

    /// Returns the link's handle, if there was a sender to the address.
    pub fn detach_sender(&mut self, address: &str) -> Option<u32> {
        self.senders.remove(address).inspect(|handle| self.session.detach(*handle))
    }

    pub fn write(&mut self, world: &mut World) {
        if world.now >= self.next_heartbeat {
            frame::put_empty(&mut self.session.output);
            self.next_heartbeat = world.now + HEARTBEAT_MILLIS;
        }
        if !self.session.output.is_empty() {
            world.shards[self.shard].input.entry(self.slot).or_default().append(&mut self.session.output);
        }
    }

    /// The next event, if it has come.
    pub fn try_receive(&mut self, world: &mut World) -> Option<Event> {
        self.frames.feed(&world.shards[self.shard].output.remove(&self.slot).unwrap_or_default());
        while self.events.is_empty() {
            let (_, body) = self.frames.next_frame()?;
            match Performative::decode(&body).unwrap() {
                (Performative::Open(_), _) => {}
                (Performative::Close(_), _) => self.is_closed_by_broker = true,
                (performative, payload) => self.events.extend(self.session.receive(performative, payload)),
            }
        }
        if let Some(Event::Detached { handle, .. }) = self.events.front() {
            self.senders.retain(|_, sender| sender != handle);
        }
        self.events.pop_front()
    }

    /// Advances the simulation until an event comes, or else until `is_done`.
    pub fn receive_until(
        &mut self,
        world: &mut World,
        is_done: impl Fn(&Session) -> bool,
    ) -> Result<Option<Event>, Crashed> {
        for _ in 0..TIMEOUT_STEPS {
            let event = self.try_receive(world);
            assert!(!self.is_closed_by_broker, "the broker has closed the connection");
            self.write(world);
            if event.is_some() || is_done(&self.session) {
                return Ok(event);
            }
            world.step()?;
        }
        panic!("no reply has come");
    }

    pub fn receive(&mut self, world: &mut World) -> Result<Event, Crashed> {
        self.receive_until(world, |_| false).map(Option::unwrap)
    }

    pub fn hang_up(&self, world: &mut World) {
        world.shards[self.shard].hang_up(self.slot);
    }

    /// True once, when the broker has closed the socket.
    pub fn finds_socket_closed(&self, world: &mut World) -> bool {
        world.shards[self.shard].take_closed(self.slot)
    }
}
