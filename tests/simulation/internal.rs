//! The internal front end, and through it the core's credit, which AMQP 0-9-1 cannot grant.

use std::sync::mpsc;

use springhare::auth::{Origin, Principal};
use springhare::client::{Completion, ConsumerOptions, CreditChange, DeliveryTags, Operation, QueueDeclaration};
use springhare::command::Settlement;
use springhare::frontend::internal::{EventSink, InternalEvent, InternalLogin, InternalRequest};
use springhare::id::ConnectionId;
use springhare::message::{Encoding, Message};
use wire::amqp091::Method::BasicGet;
use wire::value::TableBuf;

use crate::amqp10::{self, Amqp10Client, Publish};
use crate::client::Client;
use crate::world::World;

pub const QUEUE: &str = "jobs";

pub struct InternalUser {
    id: ConnectionId,
    events: mpsc::Receiver<InternalEvent>,
}

impl InternalUser {
    pub fn connect(world: &mut World) -> Self {
        let address = "127.0.0.1:1".parse().unwrap();
        let login = InternalLogin {
            principal: Principal::trusted("guest".into()),
            origin: Origin::new(address, address),
            vhost: "/".into(),
        };
        let (sender, events) = mpsc::channel();
        let sink = EventSink::new(move |event| _ = sender.send(event));
        Self { id: world.shards[0].broker.operator().connect(login, sink).unwrap(), events }
    }

    pub fn submit(&self, world: &mut World, request: InternalRequest) {
        world.shards[0].broker.operator().submit(self.id, request);
    }

    /// Declares a durable queue, and publishes messages whose bodies are their numbers.
    pub fn fill(&self, world: &mut World, arguments: TableBuf, count: usize) {
        let queue = QueueDeclaration { name: QUEUE.into(), durable: true, arguments, ..Default::default() };
        self.submit(world, InternalRequest::Operation(Operation::DeclareQueue(queue)));
        for number in 1..=count {
            self.submit(world, InternalRequest::Publish(persistent_message(&number.to_string())));
        }
    }

    pub fn consume(&self, world: &mut World, credit: Option<u32>) {
        let options = ConsumerOptions { tag: "link".into(), queue: QUEUE.into(), credit, ..Default::default() };
        self.submit(world, InternalRequest::Operation(Operation::Consume(options)));
    }

    pub fn change_credit(&self, world: &mut World, change: CreditChange) {
        self.submit(world, InternalRequest::ChangeCredit { consumer_tag: "link".into(), change });
    }

    /// The bodies that have been delivered since the last call, and a word for the end of a drain or of the connection.
    pub fn heard(&self) -> Vec<String> {
        let describe = |event| match event {
            InternalEvent::Delivered { message, .. } => Some(String::from_utf8_lossy(message.body()).into_owned()),
            InternalEvent::Drained { .. } => Some("drained".into()),
            InternalEvent::Closed(Ok(())) => Some("closed".into()),
            InternalEvent::Closed(Err(refusal)) => Some(format!("{:?}", refusal.kind)),
            _ => None,
        };
        self.events.try_iter().filter_map(describe).collect()
    }
}

fn persistent_message(body: &str) -> Message {
    Message::new(b"", QUEUE.as_bytes(), &[0x10, 0, 2], body.as_bytes()).unwrap()
}

fn let_time_pass(world: &mut World) {
    for _ in 0..2000 {
        world.step().unwrap();
    }
}

fn filled(memory_bytes: usize, count: usize) -> (World, InternalUser) {
    let mut world = World::new(1);
    world.memory_bytes = memory_bytes;
    world.start(2, u64::MAX).unwrap();
    let user = InternalUser::connect(&mut world);
    user.fill(&mut world, TableBuf::default(), count);
    let_time_pass(&mut world);
    (world, user)
}

#[test]
fn a_consumer_gets_as_many_messages_as_it_has_credit_for_whether_it_acks_or_not() {
    let (mut world, user) = filled(64 << 20, 10);
    user.consume(&mut world, Some(2));
    let_time_pass(&mut world);
    assert_eq!(user.heard(), ["1", "2"]);

    user.submit(&mut world, InternalRequest::Settle(DeliveryTags::All, Settlement::Ack));
    let_time_pass(&mut world);
    assert_eq!(user.heard(), [""; 0]);

    for (changes, bodies) in [
        ([CreditChange::Add(1), CreditChange::Add(1)], ["3", "4"]),
        ([CreditChange::Set(2), CreditChange::Set(2)], ["5", "6"]),
    ] {
        for change in changes {
            user.change_credit(&mut world, change);
        }
        let_time_pass(&mut world);
        assert_eq!(user.heard(), bodies);
    }
}

#[test]
fn a_drain_delivers_what_is_ready_even_from_the_disk_and_gives_up_the_rest_of_the_credit() {
    for memory_bytes in [64 << 20, 256] {
        let (mut world, user) = filled(memory_bytes, 3);
        user.consume(&mut world, Some(10));
        user.change_credit(&mut world, CreditChange::Drain);
        let_time_pass(&mut world);
        assert_eq!(user.heard(), ["1", "2", "3", "drained"]);

        for body in ["4", "5"] {
            user.submit(&mut world, InternalRequest::Publish(persistent_message(body)));
        }
        let_time_pass(&mut world);
        assert_eq!(user.heard(), [""; 0]);
        user.change_credit(&mut world, CreditChange::Add(1));
        user.change_credit(&mut world, CreditChange::Drain);
        let_time_pass(&mut world);
        assert_eq!(user.heard(), ["4", "drained"]);
    }
}

#[test]
fn a_refusal_closes_the_connection_and_puts_its_deliveries_back_unflagged() {
    let (mut world, user) = filled(64 << 20, 1);
    user.consume(&mut world, None);
    let_time_pass(&mut world);
    user.change_credit(&mut world, CreditChange::Add(1));
    let_time_pass(&mut world);
    assert_eq!(user.heard(), ["1", "Invalid"]);

    let next = InternalUser::connect(&mut world);
    next.submit(&mut world, InternalRequest::Operation(Operation::Get { queue: QUEUE.into(), no_ack: true }));
    let_time_pass(&mut world);
    assert!(matches!(next.events.try_recv(), Ok(InternalEvent::Completed(Completion::Got(got))) if !got.redelivered));
}

#[test]
fn a_message_in_another_encoding_survives_a_restart_and_reaches_both_front_ends() {
    const DURABLE_HEADER: &[u8] = b"\0\x53\x70\xc0\x02\x01\x41";
    const VALUE_SECTION: &[u8] = b"\0\x53\x77\xa1\x05value";
    let (mut world, _user) = filled(64 << 20, 0);
    let_time_pass(&mut world);
    let mut publisher = Amqp10Client::dial(&mut world, amqp10::WIDE_WINDOW);
    let handle = publisher.session.attach_sender(Some(&format!("/queues/{QUEUE}")));
    for number in 0..2 {
        let (payload, settlement) = ([DURABLE_HEADER, VALUE_SECTION].concat(), amqp10::Settlement::Unsettled);
        publisher.session.publish(handle, Publish { number, payload, settlement, frame_bytes: 100, is_aborted: false });
    }
    while publisher.receive_until(&mut world, |session| session.open_publishes() == 0).unwrap().is_some() {}
    world.cut_power();
    world.start(2, u64::MAX).unwrap();

    let mut client = Client::connect(&mut world, 0);
    let reply = client.call(&mut world, BasicGet { queue: QUEUE, no_ack: true }).unwrap();
    assert_eq!((reply.properties().kind, &reply.body[..]), (Some(&b"amqp-1.0"[..]), VALUE_SECTION));

    let user = InternalUser::connect(&mut world);
    user.consume(&mut world, Some(1));
    let_time_pass(&mut world);
    let is_original =
        |event| matches!(event, InternalEvent::Delivered { message, .. } if message.encoding() == Encoding::Amqp10);
    assert!(user.events.try_iter().any(is_original));
}
