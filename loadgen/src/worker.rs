//! One thread of the load. It runs an event loop over its share of the connections, and is controlled by [`Command`]s.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use mio::{Events, Poll, Token, Waker};

use crate::client::Client;
use crate::client_set::ClientSet;
use crate::consumer::Consumer;
use crate::endpoint::Endpoint;
use crate::producer::Producer;
use crate::schedule::Clock;
use crate::turn::Wake;
use crate::{Error, Stats};

const WAKER_TOKEN: Token = Token(usize::MAX);
/// How long before a message is due its thread starts to spin, since a late wake-up would count as the broker's latency.
const SPIN_NS: u64 = 200_000;

/// What the thread that controls the run asks of a worker.
pub enum Command {
    /// Send the statistics since the last report.
    Report(Sender<Stats>),
    /// Stop publishing, and let the messages in flight arrive.
    Drain,
    /// Close all connections, and then end.
    Close,
}

/// How other threads wake a worker.
pub struct WorkerWaker {
    waker: Waker,
    /// Set while a producer of this worker waits for consumers to receive messages.
    awaits_arrival: AtomicBool,
}

impl WorkerWaker {
    pub fn wake(&self) -> io::Result<()> {
        self.waker.wake()
    }
}

/// Sends commands to a worker. Dropping it and waking the worker ends the worker at once.
pub type CommandSender = Sender<Command>;

/// The connections of one thread, and the statistics that it has not reported yet.
pub struct Worker<'a, E: Endpoint> {
    poll: Poll,
    commands: Receiver<Command>,
    consumers: ClientSet<'a, Consumer<'a, E>>,
    producers: ClientSet<'a, Producer<'a, E>>,
    stats: Stats,
    closing: bool,
}

impl<'a, E: Endpoint> Worker<'a, E> {
    pub fn new() -> io::Result<(Self, CommandSender, WorkerWaker)> {
        let poll = Poll::new()?;
        let waker = WorkerWaker { waker: Waker::new(poll.registry(), WAKER_TOKEN)?, awaits_arrival: false.into() };
        let (command_sender, commands) = mpsc::channel();
        let consumers = ClientSet::new();
        let producers = ClientSet::new();
        Ok((
            Self { poll, commands, consumers, producers, stats: Stats::default(), closing: false },
            command_sender,
            waker,
        ))
    }

    /// Consumers have even tokens.
    pub fn add_consumer(&mut self, client: Client<'a, Consumer<'a, E>>) -> io::Result<()> {
        self.consumers.add(client, self.poll.registry(), |index| Token(2 * index))
    }

    /// Producers have odd tokens.
    pub fn add_producer(&mut self, client: Client<'a, Producer<'a, E>>) -> io::Result<()> {
        self.producers.add(client, self.poll.registry(), |index| Token(2 * index + 1))
    }

    /// Works until all is closed or something fails, and returns what it has not reported yet.
    pub fn run(mut self, clock: Clock, wakers: &[WorkerWaker], own: usize) -> (Stats, Result<(), Error>) {
        let result = self.work(clock, wakers, own);
        (self.stats, result)
    }

    fn work(&mut self, clock: Clock, wakers: &[WorkerWaker], own: usize) -> Result<(), Error> {
        let mut events = Events::with_capacity(1024);
        let mut began_ns = clock.now_ns();
        while self.handle_commands() && !self.is_closed() {
            let before = (self.stats.received, self.stats.reconnections);
            // Consumers go first, because what they receive makes room for the producers.
            let mut wake = self.consumers.round(clock, began_ns, &mut self.stats, self.poll.registry())?;
            // A consumer that reconnects makes room too, by the messages that are then in doubt.
            if (self.stats.received, self.stats.reconnections) != before {
                for (index, waker) in wakers.iter().enumerate() {
                    if index != own && waker.awaits_arrival.swap(false, AcqRel) {
                        waker.wake()?;
                    }
                }
            }
            wake = wake.or(self.producers.round(clock, clock.now_ns(), &mut self.stats, self.poll.registry())?);
            // Something may have arrived just before the flag went up, so look once more before sleeping.
            if wake.on_arrival && !wakers[own].awaits_arrival.swap(true, AcqRel) {
                wake = Wake::NOW;
            }
            let done_ns = clock.now_ns();
            let timeout = timeout(wake, done_ns);
            self.wait(&mut events, timeout)?;
            let woken_ns = clock.now_ns();
            self.stats.busy_ns += if timeout == Some(Duration::ZERO) { woken_ns } else { done_ns } - began_ns;
            began_ns = woken_ns;
        }
        Ok(())
    }

    /// Carries out the waiting commands. Returns whether the worker should go on.
    fn handle_commands(&mut self) -> bool {
        loop {
            match self.commands.try_recv() {
                Ok(Command::Report(reply)) => _ = reply.send(std::mem::take(&mut self.stats)),
                Ok(Command::Drain) => {
                    self.consumers.drain();
                    self.producers.drain();
                }
                Ok(Command::Close) => {
                    self.consumers.close();
                    self.producers.close();
                    self.closing = true;
                }
                Err(error) => return error == TryRecvError::Empty,
            }
        }
    }

    fn is_closed(&self) -> bool {
        self.closing && self.consumers.is_closed() && self.producers.is_closed()
    }

    fn wait(&mut self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in events.iter() {
            match event.token() {
                WAKER_TOKEN => {}
                Token(token) if token % 2 == 0 => self.consumers.on_event(token / 2, event),
                Token(token) => self.producers.on_event(token / 2, event),
            }
        }
        Ok(())
    }
}

/// How long a worker may sleep. epoll counts in milliseconds and mio rounds up, so an exact time is rounded down here,
/// and the worker spins for the remainder.
fn timeout(wake: Wake, now_ns: u64) -> Option<Duration> {
    let rough = wake.roughly_at.map(|at_ns| Duration::from_nanos(at_ns.saturating_sub(now_ns)));
    let exact = wake.exactly_at.map(|at_ns| Duration::from_millis(at_ns.saturating_sub(now_ns + SPIN_NS) / 1_000_000));
    rough.into_iter().chain(exact).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_never_sleeps_past_a_due_message() {
        let due_in = |ns| timeout(Wake { exactly_at: Some(ns), ..Wake::roughly(1_000_000_000) }, 0);
        assert_eq!(due_in(5_100_000), Some(Duration::from_millis(4)));
        assert_eq!(due_in(900_000), Some(Duration::ZERO));
    }
}
