//! One run: rounds of disorder with an audit after each, and then the clearing up.

use std::collections::BTreeMap;

use springhare::queue::QueueFacts;

use super::channel::{Channel, Mode};
use super::client::{Client, Habits};
use super::ledger::Ledger;
use super::machine::Machine;
use super::sightings::{Sightings, Situation};
use crate::client::PATIENCE_STEPS;
use crate::crashes::setting;
use crate::features::plan::{one_in, pick};
use crate::world::Shard;

const RUNS: u64 = 40;
/// Longer than the pager rests, and far shorter than a connection's tick, which could hide a lost wake-up.
const PAUSE_MILLIS: u64 = 10;

struct Run {
    machine: Machine,
    ledger: Ledger,
    habits: Habits,
    clients: Vec<Client>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut machine = Machine::start(seed);
        Self { habits: Habits::any(&mut machine.world.random), machine, ledger: Ledger::default(), clients: Vec::new() }
    }

    fn connect(&mut self) {
        let key = self.machine.connect();
        self.clients.push(Client::log_in(key, &mut self.machine.sockets[key], &mut self.machine.world.random));
    }

    /// Now and then one shard stalls, so that the rings to it fill and the others get ahead of its catalog.
    fn round(&mut self) {
        let (shards, random) = (self.machine.world.shards.len(), &mut self.machine.world.random);
        let (crowd, steps, turns) = (random.usize(2..10), random.usize(20..400), pick(random, [1, 1, 3]));
        let mut stalled = None;
        for _ in 0..steps {
            if self.clients.len() < crowd {
                self.connect();
            }
            self.let_clients_act();
            let world = &mut self.machine.world;
            world.now += u64::from(one_in(&mut world.random, 3));
            if one_in(&mut world.random, 30) {
                stalled = world.random.bool().then(|| world.random.usize(..shards));
            }
            for _ in 0..turns {
                let shard = self.machine.world.random.usize(..shards);
                _ = stalled != Some(shard) && self.machine.turn(shard);
            }
            self.forget_the_gone();
        }
    }

    fn let_clients_act(&mut self) {
        let (random, sockets) = (&mut self.machine.world.random, &mut self.machine.sockets);
        for client in &mut self.clients {
            if one_in(random, client.sloth) {
                let most_bytes = if one_in(random, 4) { random.usize(..2000) } else { usize::MAX };
                client.read(most_bytes, &mut sockets[client.socket], &mut self.ledger);
            }
        }
        let client = random.choice(&mut self.clients).unwrap();
        let socket = &mut sockets[client.socket];
        match random.u16(..400) {
            0 if !socket.client_is_gone => client.leave(socket, random, &mut self.ledger),
            1 if client.is_logged_in => self.machine.evict(client.socket),
            _ => client.act(&self.habits, socket, random, &mut self.ledger),
        }
    }

    fn forget_the_gone(&mut self) {
        let sockets = &mut self.machine.sockets;
        for mut client in self.clients.extract_if(.., |it| sockets[it.socket].broker_is_gone).collect::<Vec<_>>() {
            client.end(&mut sockets[client.socket], &mut self.ledger);
        }
    }

    /// The clients read all that comes and start nothing, until nobody has anything to do.
    fn work_off(&mut self) {
        for _ in 0..PATIENCE_STEPS {
            let mut is_busy = false;
            for client in &mut self.clients {
                let socket = &mut self.machine.sockets[client.socket];
                socket.buffer_bytes = socket.buffer_bytes.max(20_000);
                is_busy |= client.read(usize::MAX, socket, &mut self.ledger);
            }
            (0..self.machine.world.shards.len()).for_each(|shard| is_busy |= self.machine.turn(shard));
            self.forget_the_gone();
            if !is_busy {
                return;
            }
        }
        panic!("the broker never rests");
    }

    /// Lets everything finish, and judges the result. Returns the queues that there are.
    fn rest(&mut self) -> BTreeMap<String, QueueFacts> {
        self.work_off();
        self.wait_for_relief();
        let shards = self.machine.world.shards.iter_mut();
        let facts = shards.flat_map(|shard| shard.broker.operator().queues(0).0);
        let facts = facts.map(|facts| (facts.placed.definition.name.to_string(), facts)).collect();
        assert!(!self.clients.iter().any(Client::is_leaving), "a connection never ends");
        let (mut held, mut consumers) = (Vec::new(), Vec::new());
        for channel in self.clients.iter_mut().flat_map(|client| client.channels.values_mut()) {
            consumers.extend(channel.come_to_rest(&mut self.ledger));
            held.extend(channel.held());
        }
        self.ledger.audit(&facts, &held);
        self.check_that_nobody_starves(&consumers, &facts);
        self.ledger.seen.note(Situation::Rest);
        facts
    }

    /// Lets time pass only while publishers may be waiting for the pager or the log.
    fn wait_for_relief(&mut self) {
        for pauses in 0.. {
            let is_pressed = |Shard { broker, .. }: &mut Shard| {
                let store = broker.store();
                store.unwritten_bytes() > store.unwritten_limit_bytes() / 2 || broker.memory().is_exhausted()
            };
            let Some(shard) = self.machine.world.shards.iter_mut().position(is_pressed) else { return };
            assert!(pauses < 500, "shard {shard} blocks publishers for good");
            self.machine.world.now += PAUSE_MILLIS;
            self.work_off();
        }
    }

    fn check_that_nobody_starves(&mut self, consumers: &[(usize, bool)], facts: &BTreeMap<String, QueueFacts>) {
        for (index, queue) in self.ledger.queues.iter().enumerate() {
            let rooms: Vec<_> = consumers.iter().filter(|(its, _)| *its == index).map(|(_, room)| *room).collect();
            let (ready, known) = facts.get(&queue.name).map_or((0, 0), |facts| (facts.ready.count, facts.consumers));
            assert_eq!(known, rooms.len(), "consumers of {}", queue.name);
            // A client is not told which consumer is the active one.
            let is_hungry = rooms.contains(&true) && !(queue.is_single_active && rooms.contains(&false));
            assert!(!is_hungry || ready == 0, "a consumer starves beside {ready} messages: {}", queue.name);
            self.ledger.seen.note_if(is_hungry, Situation::IdleConsumer);
        }
    }

    fn send_everyone_away(&mut self) -> BTreeMap<String, QueueFacts> {
        for client in &mut self.clients {
            client.leave(&mut self.machine.sockets[client.socket], &mut self.machine.world.random, &mut self.ledger);
        }
        let left = self.rest();
        assert!(!self.machine.world.shards.iter().any(|shard| shard.broker.has_connections()));
        left
    }

    /// One last client does `deed` to each queue that is left.
    fn with_each(&mut self, left: &BTreeMap<String, QueueFacts>, deed: impl Fn(&mut Channel, usize, &mut Ledger)) {
        self.connect();
        let mut channel = Channel::open(1, Mode::Plain, &mut self.ledger);
        for queue in 0..self.ledger.queues.len() {
            if left.contains_key(&self.ledger.queues[queue].name) {
                deed(&mut channel, queue, &mut self.ledger);
            }
        }
        let client = self.clients.last_mut().unwrap();
        client.channels.insert(1, channel);
        client.flush(&mut self.machine.sockets[client.socket]);
        self.rest();
    }

    fn clear_up(&mut self) {
        let left = self.send_everyone_away();
        for queue in self.ledger.queues.iter().filter(|queue| left.contains_key(&queue.name)) {
            let is_used_up = queue.auto_deletes && queue.has_had_consumer && !queue.is_redeclared;
            assert!(queue.owner.is_none() && !is_used_up, "{} outlives its clients", queue.name);
        }
        self.with_each(&left, |channel, queue, ledger| channel.consume(queue, true, 0, ledger));
        self.check_that_nothing_is_kept();
        self.with_each(&left, Channel::delete);
        assert_eq!(self.send_everyone_away().len(), 0, "queues are left over");
        self.check_that_nothing_is_kept();
        for _ in 0..8 {
            self.machine.world.now += 1000;
            self.work_off();
        }
        for shard in &mut self.machine.world.shards {
            assert_eq!(shard.broker.operator().catalog().topology("/").unwrap().queue_count(), 0);
            assert_eq!(shard.broker.next_deadline(), None, "an empty shard still wakes up");
        }
    }

    fn check_that_nothing_is_kept(&mut self) {
        for shard in &mut self.machine.world.shards {
            assert!(shard.broker.memory().is_empty(), "left over: {:?}", shard.broker.memory());
            let in_log = shard.broker.store().streams().find(|(stream, _)| stream.owner > 0);
            assert!(in_log.is_none(), "left over: {in_log:?}");
        }
    }
}

fn run(seed: u64) -> Sightings {
    let mut run = Run::new(seed);
    for _ in 0..run.machine.world.random.u8(1..6) {
        run.round();
        run.rest();
    }
    run.clear_up();
    run.ledger.seen.add(run.machine.seen);
    run.ledger.seen
}

#[test]
fn a_crowd_of_careless_clients_gets_all_that_it_is_promised() {
    let (first, runs, mut seen) =
        (setting("SPRINGHARE_SEED", 1), setting("SPRINGHARE_CROWDS", RUNS), Sightings::default());
    for seed in first..first + runs {
        seen.add(std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed} fails")));
    }
    println!("{seen:?}");
    assert!(runs < RUNS || seen.never_seen().is_empty(), "never seen: {:?}", seen.never_seen());
}
