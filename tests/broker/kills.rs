//! The broker is killed under load again and again, and every confirmed message is accounted for.
//!
//! `SPRINGHARE_KILLS` sets how often, and `SPRINGHARE_SEED` chooses other moments and numbers of shards.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, mem, thread};

use fastrand::Rng;
use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Broker, Client, Stop, eventually, without_io_uring};

const UNCONFIRMED_MAX: usize = 64;

/// Each key has one publisher, and the queues that are bound with it share its bodies.
const ROUTES: [(&str, &[(&str, ConsumerBehaviour)]); 3] = [
    ("a", &[("prompt", ConsumerBehaviour::Acks)]),
    ("b", &[("careful", ConsumerBehaviour::Commits)]),
    (
        "c",
        &[
            ("straggling", ConsumerBehaviour::LeavesSome),
            ("backlog", ConsumerBehaviour::Absent),
            ("prompt too", ConsumerBehaviour::Acks),
        ],
    ),
];

/// What a queue's consumer does.
#[derive(Clone, Copy, PartialEq)]
enum ConsumerBehaviour {
    Acks,
    /// Acks in transactions.
    Commits,
    /// Leaves a few messages unacked, which gives compaction work.
    LeavesSome,
    Absent,
}

#[test]
fn no_confirmed_message_is_lost_however_often_the_broker_is_killed() {
    kill_repeatedly();
}

#[test]
fn no_confirmed_message_is_lost_to_kills_without_io_uring() {
    without_io_uring(kill_repeatedly);
}

fn kill_repeatedly() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let kills = setting("SPRINGHARE_KILLS", 5);
    let mut rng = Rng::with_seed(setting("SPRINGHARE_SEED", 1));
    let mut broker = Broker::start(2, &["--segment-size", "256KiB"]);
    let mut routes = ROUTES.map(|(key, queues)| Route::declare(&mut broker.connect(), key, queues));

    for _ in 0..kills {
        kill_under_load(&mut broker, &mut routes, &mut rng);
        if rng.u8(..4) == 0 {
            broker.start_and_kill(rng.usize(1..=4), Duration::from_millis(rng.u64(..50)));
        }
        broker.start_again(rng.usize(1..=4));
    }

    for Route { publisher, readers } in &mut routes {
        for reader in readers {
            reader.take_the_rest(broker.connect());
            let lost = Vec::from_iter(publisher.confirmed.difference(&reader.acked));
            assert!(lost.is_empty(), "{} lost {} messages, from {:?} on", reader.queue, lost.len(), lost[0]);
            println!("{}: all {} confirmed messages came out", reader.queue, publisher.confirmed.len());
        }
    }
    broker.stop(Stop::Clean);
    broker.data().assert_intact();
}

fn kill_under_load(broker: &mut Broker, routes: &mut [Route], rng: &mut Rng) {
    let confirmed_publishers = &AtomicUsize::new(0);
    thread::scope(|scope| {
        for Route { publisher, readers } in routes {
            for reader in readers.iter_mut().filter(|reader| reader.behaviour != ConsumerBehaviour::Absent) {
                let client = reader.subscribe(broker.connect());
                let rng = rng.fork();
                scope.spawn(move || reader.consume_until_killed(client, rng));
            }
            let client = broker.connect();
            scope.spawn(move || publisher.publish_until_killed(client, confirmed_publishers));
        }
        eventually("every publisher has a confirm", || confirmed_publishers.load(Relaxed) == ROUTES.len());
        thread::sleep(Duration::from_millis(rng.u64(..120)));
        broker.stop(Stop::Kill);
    });
}

/// The number, repeated so that sizes vary and every byte can be checked.
fn body(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(if number.is_multiple_of(101) { 2000 } else { 1 + number as usize % 97 })
}

struct Route {
    publisher: Publisher,
    readers: Vec<Reader>,
}

impl Route {
    fn declare(client: &mut Client, key: &'static str, queues: &[(&'static str, ConsumerBehaviour)]) -> Self {
        let readers = queues.iter().map(|&(queue, behaviour)| {
            client.call(durable(declare(queue)));
            client.call(bind(queue, "amq.direct", key));
            Reader {
                queue,
                behaviour,
                previous: 0,
                seen: Default::default(),
                acked: Default::default(),
                committed: Default::default(),
            }
        });
        Self { publisher: Publisher { key, sent: 0, confirmed: BTreeSet::new() }, readers: readers.collect() }
    }
}

/// Numbers its messages from 1, through all runs of the broker.
struct Publisher {
    key: &'static str,
    sent: u64,
    confirmed: BTreeSet<u64>,
}

impl Publisher {
    fn publish_until_killed(&mut self, mut client: Client, confirmed_publishers: &AtomicUsize) {
        client.call(CONFIRM);
        let sent_before = self.sent;
        let confirmed_before = self.confirmed.len();
        let mut open = BTreeSet::new();
        loop {
            while open.len() < UNCONFIRMED_MAX {
                self.sent += 1;
                open.insert(self.sent);
                client.publish_persistent("amq.direct", self.key, body(self.sent));
            }
            let Ok(reply) = client.try_receive() else { return };
            let BasicAck { delivery_tag, multiple } = reply.method() else { panic!("got {:?}", reply.method()) };
            if self.confirmed.len() == confirmed_before {
                confirmed_publishers.fetch_add(1, Relaxed);
            }
            let last = sent_before + delivery_tag;
            self.confirmed.extend(open.extract_if(if multiple { 0 } else { last }..=last, |_| true));
        }
    }
}

/// What has come out of one queue.
struct Reader {
    queue: &'static str,
    behaviour: ConsumerBehaviour,
    /// The last delivery on this connection.
    previous: u64,
    seen: BTreeSet<u64>,
    /// Messages that the broker may have removed.
    acked: BTreeSet<u64>,
    /// Messages that the broker must have removed.
    committed: BTreeSet<u64>,
}

impl Reader {
    fn subscribe(&mut self, mut client: Client) -> Client {
        self.previous = 0;
        if self.behaviour == ConsumerBehaviour::Commits {
            client.call(TxSelect {});
        }
        client.call(consume(self.queue));
        client
    }

    fn consume_until_killed(&mut self, mut client: Client, mut rng: Rng) {
        let mut transaction = Vec::new();
        let mut committing = VecDeque::new();
        while let Ok(reply) = client.try_receive() {
            if let TxCommitOk {} = reply.method() {
                self.committed.extend::<Vec<_>>(committing.pop_front().unwrap());
                continue;
            }
            let (tag, is_flagged) = reply.delivery();
            let number = self.check(&reply.body, is_flagged);
            if self.behaviour == ConsumerBehaviour::LeavesSome && number.is_multiple_of(32) && rng.u8(..4) > 0 {
                continue;
            }
            client.send(ack(tag));
            if self.behaviour != ConsumerBehaviour::Commits {
                self.acked.insert(number);
                continue;
            }
            transaction.push(number);
            if transaction.len() == 50 {
                client.send(TxCommit {});
                self.acked.extend(&transaction);
                committing.push_back(mem::take(&mut transaction));
            }
        }
    }

    fn take_the_rest(&mut self, mut client: Client) {
        self.previous = 0;
        let depth = client.depth(self.queue);
        client.call(no_ack(consume(self.queue)));
        for _ in 0..depth {
            let reply = client.receive();
            let number = self.check(&reply.body, reply.delivery().1);
            self.acked.insert(number);
        }
    }

    /// Returns the number of a delivered message.
    fn check(&mut self, delivered: &[u8], is_flagged: bool) -> u64 {
        let queue = self.queue;
        let number = u64::from_be_bytes(*delivered.first_chunk().unwrap());
        assert!(delivered == body(number), "{queue}: the body of {number} has changed");
        assert!(number > self.previous, "{queue}: {number} came after {}", self.previous);
        assert!(self.seen.insert(number) || is_flagged, "{queue}: {number} came again without the flag");
        assert!(!self.committed.contains(&number), "{queue}: {number} came again after its ack was committed");
        self.previous = number;
        number
    }
}
