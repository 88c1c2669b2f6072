//! A producer or consumer over the whole run. It outlives its connection: if the run allows for it, a client that loses
//! its connection makes a new one, and meanwhile holds up no other client of its thread.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use mio::{Registry, Token};

use crate::connection::{Connection, Role};
use crate::connector::{ClientId, Connector};
use crate::delivery_checker::DeliveryChecker;
use crate::endpoint::Opened;
use crate::schedule::Clock;
use crate::turn::Wake;
use crate::{Error, RecoveryInterval, Stats};

/// How often a client looks whether its attempt to reconnect has ended.
const POLL_NS: u64 = 2_000_000;

pub struct Client<'a, R: Role> {
    id: ClientId,
    role: R,
    state: ClientState<R>,
    connector: Arc<Connector>,
    checker: &'a DeliveryChecker,
    /// The index of the node that the client used or tried last.
    node: usize,
    token: Token,
}

enum ClientState<R: Role> {
    Connected(Box<Connection<R>>),
    Reconnecting(Reconnection<R>),
    Closed,
}

struct Reconnection<R: Role> {
    interval: RecoveryInterval,
    /// Why the connection was lost.
    cause: String,
    next_attempt_ns: u64,
    attempt: Option<JoinHandle<Result<Opened<R::Endpoint>, Error>>>,
    /// The first attempt that fails after this time is the last.
    give_up_ns: u64,
}

impl<'a, R: Role> Client<'a, R> {
    pub fn connect(
        id: ClientId,
        mut role: R,
        connector: &Arc<Connector>,
        checker: &'a DeliveryChecker,
    ) -> Result<Self, Error> {
        let opened = connector.connect(id)?;
        let node = opened.node;
        let state = ClientState::Connected(Connection::new(opened, &mut role, 0)?.into());
        Ok(Self { id, role, state, connector: Arc::clone(connector), checker, node, token: Token(0) })
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        self.token = token;
        match &self.state {
            ClientState::Connected(connection) => connection.register(registry, token),
            _ => Ok(()),
        }
    }

    pub fn on_event(&mut self, event: &mio::event::Event) {
        if let ClientState::Connected(connection) = &mut self.state {
            connection.on_event(event);
        }
    }

    pub fn drain(&mut self) {
        self.role.drain();
    }

    pub fn close(&mut self) {
        match &mut self.state {
            ClientState::Connected(connection) => connection.close(&mut self.role),
            _ => self.state = ClientState::Closed,
        }
    }

    pub fn is_closed(&self) -> bool {
        match &self.state {
            ClientState::Connected(connection) => connection.is_closed(),
            ClientState::Reconnecting(_) => false,
            ClientState::Closed => true,
        }
    }

    /// Reads, lets the role act, and writes. `now_ns` is refreshed after a read, because a latency must not end before
    /// its message has arrived.
    #[inline]
    pub fn turn(
        &mut self,
        clock: Clock,
        now_ns: &mut u64,
        stats: &mut Stats,
        registry: &Registry,
    ) -> Result<Wake, Error> {
        let result = match &mut self.state {
            ClientState::Connected(connection) => match connection.turn(&mut self.role, clock, now_ns, stats) {
                Err(error) if connection.is_open() => self.on_error(error, *now_ns, stats),
                result => result,
            },
            _ => self.reconnect(*now_ns, stats, registry),
        };
        result.map_err(|source| Error::Client { client: self.id.to_string(), source: source.into() })
    }

    #[cold]
    fn on_error(&mut self, error: Error, now_ns: u64, stats: &mut Stats) -> Result<Wake, Error> {
        let Some(interval) = self.connector.broker.recovery.filter(|_| error.is_outage()) else { return Err(error) };
        self.checker.note_disconnected();
        self.role.on_disconnected(now_ns, stats);
        let next_attempt_ns = now_ns + interval.pick_ns();
        let give_up_ns = next_attempt_ns + self.connector.workload.stall_timeout.as_nanos() as u64;
        let cause = error.to_string();
        self.state =
            ClientState::Reconnecting(Reconnection { interval, cause, next_attempt_ns, attempt: None, give_up_ns });
        Ok(Wake::NOW)
    }

    /// Starts an attempt when one is due, and takes its result.
    #[cold]
    fn reconnect(&mut self, now_ns: u64, stats: &mut Stats, registry: &Registry) -> Result<Wake, Error> {
        let ClientState::Reconnecting(reconnection) = &mut self.state else { return Ok(Wake::default()) };
        if now_ns < reconnection.next_attempt_ns {
            return Ok(Wake::roughly(reconnection.next_attempt_ns));
        }
        if reconnection.attempt.is_none() {
            self.node += 1;
            let (connector, id, node) = (Arc::clone(&self.connector), self.id, self.node);
            reconnection.attempt =
                Some(thread::Builder::new().spawn(move || connector.reconnect::<R::Endpoint>(id, node))?);
        }
        let Some(attempt) = reconnection.attempt.take_if(|attempt| attempt.is_finished()) else {
            return Ok(Wake::roughly(now_ns + POLL_NS));
        };
        match attempt.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(opened) => {
                self.node = opened.node;
                self.state = ClientState::Connected(Connection::new(opened, &mut self.role, now_ns)?.into());
                self.register(registry, self.token)?;
                self.checker.note_reconnected();
                stats.reconnections += 1;
            }
            Err(_) if now_ns < reconnection.give_up_ns => {
                reconnection.next_attempt_ns = now_ns + reconnection.interval.pick_ns();
            }
            Err(error) => return Err(Error::Reconnect { lost: reconnection.cause.clone(), source: error.into() }),
        }
        Ok(Wake::NOW)
    }
}
