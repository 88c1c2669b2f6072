//! One run: rounds of random actions with an audit after each, and then the clean-up.

use std::collections::BTreeMap;

use springhare::queue::QueueFacts;

use super::actor::{Actor, Holdings};
use super::amqp10_client::Amqp10Client;
use super::channel::{Channel, Mode};
use super::client::{ActionMix, Client};
use super::coverage::{Coverage, Situation};
use super::model::Model;
use super::simulated_server::SimulatedServer;
use crate::client::TIMEOUT_STEPS;
use crate::crashes::{Protocols, setting};
use crate::features::plan::{one_in, pick};
use crate::world::Shard;

const RUNS: u64 = 40;
/// Longer than the pager rests, and far shorter than a connection's tick, which could hide a lost wake-up.
const PAUSE_MILLIS: u64 = 10;

struct Run {
    server: SimulatedServer,
    model: Model,
    mix: ActionMix,
    protocols: Protocols,
    clients: Vec<Box<dyn Actor>>,
}

impl Run {
    fn new(seed: u64, protocols: Protocols) -> Self {
        let mut server = SimulatedServer::start(seed);
        Self {
            mix: ActionMix::any(&mut server.world.random),
            server,
            model: Model::default(),
            protocols,
            clients: Vec::new(),
        }
    }

    fn connect(&mut self) {
        let key = self.server.connect();
        let (socket, random) = (&mut self.server.sockets[key], &mut self.server.world.random);
        // Only AMQP 0-9-1 clients declare queues, so the first client is one.
        if self.protocols == Protocols::Both && key > 0 && one_in(random, 3) {
            self.clients.push(Box::new(Amqp10Client::log_in(key, socket, random)));
        } else {
            self.clients.push(Box::new(Client::log_in(key, socket, random)));
        }
    }

    /// Now and then one shard stalls, so that the rings to it fill and the others get ahead of its catalog.
    fn round(&mut self) {
        let shards = self.server.world.shards.len();
        let random = &mut self.server.world.random;
        let client_count = random.usize(2..10);
        let steps = random.usize(20..400);
        let turns = pick(random, [1, 1, 3]);
        let mut stalled = None;
        for _ in 0..steps {
            if self.clients.len() < client_count {
                self.connect();
            }
            self.let_clients_act();
            let world = &mut self.server.world;
            world.now += u64::from(one_in(&mut world.random, 3));
            if one_in(&mut world.random, 30) {
                stalled = world.random.bool().then(|| world.random.usize(..shards));
            }
            for _ in 0..turns {
                let shard = self.server.world.random.usize(..shards);
                if stalled != Some(shard) {
                    self.server.turn(shard);
                }
            }
            self.remove_closed_clients();
        }
    }

    fn let_clients_act(&mut self) {
        let random = &mut self.server.world.random;
        let sockets = &mut self.server.sockets;
        for client in &mut self.clients {
            if one_in(random, client.read_one_in()) {
                let most_bytes = if one_in(random, 4) { random.usize(..2000) } else { usize::MAX };
                client.read(most_bytes, &mut sockets[client.socket()], &mut self.model);
            }
        }
        let client = random.choice(&mut self.clients).unwrap();
        let socket = &mut sockets[client.socket()];
        match random.u16(..400) {
            0 if !socket.client_is_gone => client.leave(socket, random, &mut self.model),
            1 if client.is_logged_in() => self.server.evict(client.socket()),
            _ => client.act(&self.mix, socket, random, &mut self.model),
        }
    }

    fn remove_closed_clients(&mut self) {
        let sockets = &mut self.server.sockets;
        for mut client in self.clients.extract_if(.., |it| sockets[it.socket()].broker_is_gone).collect::<Vec<_>>() {
            client.end(&mut sockets[client.socket()], &mut self.model);
        }
    }

    /// The clients read all that comes and start nothing, until nobody has anything to do.
    fn run_until_idle(&mut self) {
        for _ in 0..TIMEOUT_STEPS {
            let mut is_busy = false;
            for client in &mut self.clients {
                let socket = &mut self.server.sockets[client.socket()];
                socket.buffer_bytes = socket.buffer_bytes.max(20_000);
                is_busy |= client.read(usize::MAX, socket, &mut self.model);
            }
            for shard in 0..self.server.world.shards.len() {
                is_busy |= self.server.turn(shard);
            }
            self.remove_closed_clients();
            if !is_busy {
                return;
            }
        }
        panic!("the broker never rests");
    }

    /// Lets everything finish, and checks the result. Returns the queues that exist.
    fn settle_and_audit(&mut self) -> BTreeMap<String, QueueFacts> {
        self.run_until_idle();
        self.wait_until_unblocked();
        let shards = self.server.world.shards.iter_mut();
        let facts = shards.flat_map(|shard| shard.broker.operator().queues(0).0);
        let facts = facts.map(|facts| (facts.placed.definition.name.to_string(), facts)).collect();
        assert!(!self.clients.iter().any(|client| client.is_leaving()), "a connection never ends");
        let mut holdings = Holdings::default();
        for client in &mut self.clients {
            client.check_idle(&mut holdings, &mut self.model);
        }
        self.model.audit(&facts, &holdings.deliveries);
        self.check_that_nobody_starves(&holdings.consumers, &facts);
        self.model.coverage.note(Situation::Quiescence);
        facts
    }

    /// Lets time pass only while publishers may be waiting for the pager or the log.
    fn wait_until_unblocked(&mut self) {
        for pauses in 0.. {
            let is_under_pressure = |Shard { broker, .. }: &mut Shard| {
                let store = broker.store();
                store.unwritten_bytes() > store.unwritten_limit_bytes() / 2 || broker.memory().is_exhausted()
            };
            let Some(shard) = self.server.world.shards.iter_mut().position(is_under_pressure) else { return };
            assert!(pauses < 500, "shard {shard} blocks publishers for good");
            self.server.world.now += PAUSE_MILLIS;
            self.run_until_idle();
        }
    }

    fn check_that_nobody_starves(&mut self, consumers: &[(usize, bool)], facts: &BTreeMap<String, QueueFacts>) {
        for (index, queue) in self.model.queues.iter().enumerate() {
            let rooms: Vec<_> = consumers.iter().filter(|(other, _)| *other == index).map(|(_, room)| *room).collect();
            let (ready, known) = facts.get(&queue.name).map_or((0, 0), |facts| (facts.ready.count, facts.consumers));
            assert_eq!(known, rooms.len(), "consumers of {}", queue.name);
            // A client is not told which consumer is the active one.
            let has_room = rooms.contains(&true) && !(queue.is_single_active && rooms.contains(&false));
            assert!(!has_room || ready == 0, "a consumer starves beside {ready} messages: {}", queue.name);
            self.model.coverage.note_if(has_room, Situation::IdleConsumer);
        }
    }

    fn disconnect_all(&mut self) -> BTreeMap<String, QueueFacts> {
        for client in &mut self.clients {
            client.leave(&mut self.server.sockets[client.socket()], &mut self.server.world.random, &mut self.model);
        }
        let left = self.settle_and_audit();
        assert!(!self.server.world.shards.iter().any(|shard| shard.broker.has_connections()));
        left
    }

    /// One last client applies `action` to each queue that is left.
    fn with_each(&mut self, left: &BTreeMap<String, QueueFacts>, action: impl Fn(&mut Channel, usize, &mut Model)) {
        let key = self.server.connect();
        let mut client = Client::log_in(key, &mut self.server.sockets[key], &mut self.server.world.random);
        let mut channel = Channel::open(1, Mode::Plain, &mut self.model);
        for queue in 0..self.model.queues.len() {
            if left.contains_key(&self.model.queues[queue].name) {
                action(&mut channel, queue, &mut self.model);
            }
        }
        client.channels.insert(1, channel);
        client.flush(&mut self.server.sockets[key]);
        self.clients.push(Box::new(client));
        self.settle_and_audit();
    }

    fn clear_up(&mut self) {
        let left = self.disconnect_all();
        for queue in self.model.queues.iter().filter(|queue| left.contains_key(&queue.name)) {
            let is_used_up = queue.auto_deletes && queue.has_had_consumer && !queue.is_redeclared;
            assert!(queue.owner.is_none() && !is_used_up, "{} outlives its clients", queue.name);
        }
        self.with_each(&left, |channel, queue, model| channel.consume(queue, true, 0, model));
        self.check_that_nothing_is_kept();
        self.with_each(&left, Channel::delete);
        assert_eq!(self.disconnect_all().len(), 0, "queues are left over");
        self.check_that_nothing_is_kept();
        for _ in 0..8 {
            self.server.world.now += 1000;
            self.run_until_idle();
        }
        for shard in &mut self.server.world.shards {
            assert_eq!(shard.broker.operator().catalog().topology("/").unwrap().queue_count(), 0);
            assert_eq!(shard.broker.next_deadline(), None, "an empty shard still wakes up");
        }
    }

    fn check_that_nothing_is_kept(&mut self) {
        for shard in &mut self.server.world.shards {
            assert!(shard.broker.memory().is_empty(), "left over: {:?}", shard.broker.memory());
            let in_log = shard.broker.store().lanes().find(|(stream, _)| stream.owner > 0);
            assert!(in_log.is_none(), "left over: {in_log:?}");
        }
    }
}

fn run(seed: u64, protocols: Protocols) -> Coverage {
    let mut run = Run::new(seed, protocols);
    for _ in 0..run.server.world.random.u8(1..6) {
        run.round();
        run.settle_and_audit();
    }
    run.clear_up();
    run.model.coverage.add(run.server.coverage);
    run.model.coverage
}

#[test]
fn a_crowd_of_careless_clients_gets_all_that_it_is_promised() {
    let first = setting("SPRINGHARE_SEED", 1);
    let runs = setting("SPRINGHARE_CROWDS", RUNS);
    let mut coverage = Coverage::default();
    for seed in first..first + runs {
        coverage.add(
            std::panic::catch_unwind(|| run(seed, Protocols::Both)).unwrap_or_else(|_| panic!("seed {seed} fails")),
        );
    }
    println!("{coverage:?}");
    assert!(runs < RUNS || coverage.never_reached().is_empty(), "never seen: {:?}", coverage.never_reached());
}

#[test]
fn a_closing_channel_may_send_back_messages_of_a_queue_that_is_then_deleted() {
    run(282, Protocols::Amqp091);
}
