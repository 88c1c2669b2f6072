//! Starts the worker threads of a run, sends them commands, and collects their statistics.

use std::sync::mpsc;
use std::thread::{Scope, ScopedJoinHandle};

use crate::endpoint::Endpoint;
use crate::schedule::Clock;
use crate::worker::{Command, CommandSender, Worker, WorkerWaker};
use crate::{Error, Stats};

/// The running workers.
pub struct WorkerPool<'a> {
    threads: Vec<ScopedJoinHandle<'a, (Stats, Result<(), Error>)>>,
    command_senders: Vec<CommandSender>,
    wakers: &'a [WorkerWaker],
}

impl<'a> WorkerPool<'a> {
    /// Starts a thread for each worker. The three lists are in the same order.
    pub fn spawn<'checker: 'a>(
        scope: &'a Scope<'a, '_>,
        workers: Vec<Worker<'checker, impl Endpoint>>,
        command_senders: Vec<CommandSender>,
        wakers: &'a [WorkerWaker],
        clock: Clock,
    ) -> Self {
        let spawn = |(index, worker)| scope.spawn(move || Worker::run(worker, clock, wakers, index));
        Self { threads: workers.into_iter().enumerate().map(spawn).collect(), command_senders, wakers }
    }

    /// Sends a command to every worker. A failed worker misses it, and that worker's error is collected by
    /// [`Self::join`].
    pub fn broadcast(&self, command: impl Fn() -> Command) {
        for command_sender in &self.command_senders {
            _ = command_sender.send(command());
        }
        for waker in self.wakers {
            _ = waker.wake();
        }
    }

    /// Sums the workers' statistics since the last call. The busy time is that of the busiest worker.
    pub fn collect(&self) -> Stats {
        let (reply, replies) = mpsc::channel();
        self.broadcast(move || Command::Report(reply.clone()));
        let mut sum = Stats::default();
        for stats in replies {
            let busy_ns = sum.busy_ns.max(stats.busy_ns);
            sum += &stats;
            sum.busy_ns = busy_ns;
        }
        sum
    }

    /// Until they are told to close, workers end only by failing.
    pub fn has_failed(&self) -> bool {
        self.threads.iter().any(ScopedJoinHandle::is_finished)
    }

    pub fn has_ended(&self) -> bool {
        self.threads.iter().all(ScopedJoinHandle::is_finished)
    }

    /// Ends the workers, adds their errors to `errors`, and returns their last statistics.
    pub fn join(mut self, errors: &mut Vec<Error>) -> Stats {
        self.command_senders.clear();
        for waker in self.wakers {
            _ = waker.wake();
        }
        let mut sum = Stats::default();
        for thread in self.threads {
            let (stats, result) = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            sum += &stats;
            if let Err(error) = result {
                errors.push(error);
            }
        }
        sum
    }
}
