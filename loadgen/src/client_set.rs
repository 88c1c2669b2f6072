//! A worker's producers, or its consumers. In a round, only those get a turn that have had an event or are due, so that
//! a quiet connection costs next to nothing.

use std::io;

use mio::event::Event;
use mio::{Registry, Token};

use crate::client::Client;
use crate::connection::Role;
use crate::schedule::Clock;
use crate::turn::Wake;
use crate::{Error, Stats};

pub struct ClientSet<'a, R: Role> {
    clients: Vec<Client<'a, R>>,
    /// When each client needs its next turn. These are kept apart, so that a round reads few cache lines.
    wakes: Vec<Wake>,
}

impl<'a, R: Role> ClientSet<'a, R> {
    pub fn new() -> Self {
        Self { clients: Vec::new(), wakes: Vec::new() }
    }

    /// `token_of` gives the token for the client's index in this set.
    pub fn add(
        &mut self,
        mut client: Client<'a, R>,
        registry: &Registry,
        token_of: fn(usize) -> Token,
    ) -> io::Result<()> {
        client.register(registry, token_of(self.clients.len()))?;
        self.clients.push(client);
        self.wakes.push(Wake::NOW);
        Ok(())
    }

    pub fn on_event(&mut self, index: usize, event: &Event) {
        self.clients[index].on_event(event);
        self.wakes[index] = Wake::NOW;
    }

    /// Gives the clients their turns, and returns when the next round is needed.
    pub fn round(
        &mut self,
        clock: Clock,
        mut now_ns: u64,
        stats: &mut Stats,
        registry: &Registry,
    ) -> Result<Wake, Error> {
        let mut next_round = Wake::default();
        for (client, wake) in self.clients.iter_mut().zip(&mut self.wakes) {
            if wake.is_due(now_ns) {
                *wake = client.turn(clock, &mut now_ns, stats, registry)?;
            }
            next_round = next_round.or(*wake);
        }
        Ok(next_round)
    }

    pub fn drain(&mut self) {
        self.clients.iter_mut().for_each(Client::drain);
        self.wakes.fill(Wake::NOW);
    }

    pub fn close(&mut self) {
        self.clients.iter_mut().for_each(Client::close);
        self.wakes.fill(Wake::NOW);
    }

    pub fn is_closed(&self) -> bool {
        self.clients.iter().all(Client::is_closed)
    }
}
