//! Finds stalls. A queue or a producer is stalled if it has outstanding messages and the broker makes no progress on
//! them.
//!
//! Each queue and producer is watched separately, so that one stuck queue is noticed among many that make progress.

use std::time::Duration;

use crate::Workload;
use crate::delivery_checker::DeliveryChecker;

/// Watches all queues and producers of a run, and describes each stall.
pub struct Watchdog<'a> {
    checker: &'a DeliveryChecker,
    /// If producers wait for confirms, commits or replies, the verb for that in the description of a stall.
    answer: Option<&'static str>,
    timeout: Duration,
    /// The longest pause of a slow consumer between two messages. It does not count against the broker.
    consumer_pause: Duration,
    queues: Vec<ProgressWatch>,
    producers: Vec<ProgressWatch>,
    stalls: Vec<String>,
}

/// Remembers when one queue or producer last made progress.
#[derive(Clone, Default)]
struct ProgressWatch {
    progress: u64,
    since: Duration,
    waiting: bool,
    stalled: bool,
}

impl ProgressWatch {
    /// Returns true once, when the stall is found.
    fn observe(&mut self, outstanding: bool, progress: u64, now: Duration, timeout: Duration) -> bool {
        if !self.waiting || progress != self.progress {
            self.progress = progress;
            self.since = now;
        }
        let stalls = outstanding && !self.stalled && now - self.since >= timeout;
        self.stalled |= stalls;
        self.waiting = outstanding && !self.stalled;
        stalls
    }
}

impl<'a> Watchdog<'a> {
    pub fn new(checker: &'a DeliveryChecker, workload: &Workload) -> Self {
        Self {
            checker,
            answer: workload.max_unanswered().map(|_| match workload {
                Workload { rpc: Some(_), .. } => "brought a reply to",
                Workload { confirm: Some(_), .. } => "confirmed",
                _ => "committed",
            }),
            timeout: workload.stall_timeout,
            consumer_pause: workload.consumer_rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate))
                + Duration::from_micros(workload.consumer_latencies_us().most()),
            queues: vec![ProgressWatch::default(); checker.queues.len()],
            producers: vec![ProgressWatch::default(); checker.producers.len()],
            stalls: Vec::new(),
        }
    }

    /// Returns whether the producers have finished and nothing is left that is worth waiting for.
    pub fn observe(&mut self, now: Duration) -> bool {
        // A client that cannot reconnect fails by itself. Until it is back, the broker's time does not run.
        if self.checker.disconnected_clients() > 0 {
            for watch in self.queues.iter_mut().chain(&mut self.producers) {
                watch.since = now;
            }
            return false;
        }
        // `finished` is read first, so that the counts below are final if it is true.
        let finished = self.checker.have_producers_finished();
        let timeout = self.timeout;
        for (index, (producer, watch)) in self.checker.producers.iter().zip(&mut self.producers).enumerate() {
            let (done, verb) =
                self.answer.map_or((producer.written.get(), "read"), |verb| (producer.answered.get(), verb));
            let blocked = producer.blocked().clone();
            let outstanding = done < producer.sent.get() || blocked.is_some() && !finished;
            if watch.observe(outstanding, done, now, timeout) {
                self.stalls.push(match blocked {
                    Some(reason) => format!("the broker blocked producer {index} for {timeout:?}: {reason}"),
                    None => format!("the broker {verb} nothing of producer {index} for {timeout:?}"),
                });
            }
        }
        for (queue, watch) in self.checker.queues.iter().zip(&mut self.queues) {
            let outstanding = queue.outstanding();
            if watch.observe(outstanding > 0, queue.deliveries(), now, timeout + self.consumer_pause) {
                self.stalls.push(format!(
                    "queue {} delivered nothing for {timeout:?}, with {outstanding} to come",
                    queue.name()
                ));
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
        let mut watch = ProgressWatch::default();
        let seconds = Duration::from_secs;
        let found = (0..)
            .zip(seen)
            .filter(|(at, (outstanding, done))| watch.observe(*outstanding, *done, seconds(*at), seconds(3)));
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
