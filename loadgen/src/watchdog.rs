//! Finds stalls: a queue or a producer to which the broker owes something, and for which it does nothing.
//!
//! Each is watched by itself, so that one stuck queue shows among many that move.

use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use crate::Workload;
use crate::ledger::Ledger;

pub struct Watchdog<'a> {
    ledger: &'a Ledger,
    /// What the broker does to a message, if producers wait for that.
    answer: Option<&'static str>,
    timeout: Duration,
    /// A slow consumer's rest between two messages is not the broker's fault.
    consumer_rest: Duration,
    queues: Vec<Watch>,
    producers: Vec<Watch>,
    stalls: Vec<String>,
}

#[derive(Clone, Default)]
struct Watch {
    progress: u64,
    since: Duration,
    waiting: bool,
    stalled: bool,
}

impl Watch {
    /// Returns true once, when the stall is found.
    fn observe(&mut self, owed: bool, progress: u64, now: Duration, timeout: Duration) -> bool {
        if !self.waiting || progress != self.progress {
            (self.progress, self.since) = (progress, now);
        }
        let stalls = owed && !self.stalled && now - self.since >= timeout;
        self.stalled |= stalls;
        self.waiting = owed && !self.stalled;
        stalls
    }
}

impl<'a> Watchdog<'a> {
    pub fn new(ledger: &'a Ledger, workload: &Workload) -> Self {
        Self {
            ledger,
            answer: workload.confirm.map(|_| "confirmed").or(workload.rpc.map(|_| "brought a reply to")),
            timeout: workload.stall_timeout,
            consumer_rest: workload.consumer_rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate)),
            queues: vec![Watch::default(); ledger.queues.len()],
            producers: vec![Watch::default(); ledger.producers.len()],
            stalls: Vec::new(),
        }
    }

    /// Returns whether the producers have finished and nothing is left that is worth waiting for.
    pub fn observe(&mut self, now: Duration) -> bool {
        // Read first, so that the counts below are final if this is true.
        let finished = self.ledger.producers.iter().all(|producer| producer.finished.load(Acquire));
        let timeout = self.timeout;
        for (index, (producer, watch)) in self.ledger.producers.iter().zip(&mut self.producers).enumerate() {
            let (done, verb) =
                self.answer.map_or((producer.written.get(), "read"), |verb| (producer.answered.get(), verb));
            let blocked = producer.blocked().clone();
            let owed = done < producer.sent.get() || blocked.is_some() && !finished;
            if watch.observe(owed, done, now, timeout) {
                self.stalls.push(match blocked {
                    Some(reason) => format!("the broker blocked producer {index} for {timeout:?}: {reason}"),
                    None => format!("the broker {verb} nothing of producer {index} for {timeout:?}"),
                });
            }
        }
        for (queue, watch) in self.ledger.queues.iter().zip(&mut self.queues) {
            let owed = queue.owed();
            if watch.observe(owed > 0, queue.deliveries(), now, timeout + self.consumer_rest) {
                self.stalls
                    .push(format!("queue {} delivered nothing for {timeout:?}, with {owed} to come", queue.name()));
            }
        }
        finished && !self.queues.iter().chain(&self.producers).any(|watch| watch.waiting)
    }

    pub fn stalls(&self) -> &[String] {
        &self.stalls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a watch with a timeout of 3 s finds a stall, given what it sees in each.
    fn stalls(seen: &[(bool, u64)]) -> Vec<u64> {
        let (mut watch, seconds) = (Watch::default(), Duration::from_secs);
        let found = (0..).zip(seen).filter(|(at, (owed, done))| watch.observe(*owed, *done, seconds(*at), seconds(3)));
        found.map(|(at, _)| at).collect()
    }

    #[test]
    fn idle_time_does_not_count_towards_a_stall() {
        assert_eq!(stalls(&[(false, 0), (false, 0), (true, 0), (true, 0), (true, 0), (true, 0), (true, 0)]), [5]);
    }

    #[test]
    fn slow_progress_is_no_stall() {
        assert_eq!(stalls(&[(true, 0), (true, 0), (true, 1), (true, 1), (true, 2), (true, 2)]), [0u64; 0]);
    }
}
