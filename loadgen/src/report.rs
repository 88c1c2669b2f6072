//! What a run measured, and how that reads as text.

use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::{Error, Usage};

/// Counts and latencies over some stretch of time. Latencies start at a message's intended time of sending.
#[derive(Clone, Default)]
pub struct Stats {
    pub sent: u64,
    /// Confirmed or committed.
    pub confirmed: u64,
    pub replied: u64,
    pub nacked: u64,
    pub returned: u64,
    pub received: u64,
    /// Received, but not sent by this run.
    pub foreign: u64,
    /// Received again, and flagged as redelivered.
    pub redelivered: u64,
    /// Received again without that flag.
    pub duplicated: u64,
    pub reordered: u64,
    /// Messages that had the wrong size, came from the wrong queue, or were never sent.
    pub wrong: u64,
    pub reconnections: u64,
    pub latency: Latencies,
    pub confirm_latency: Latencies,
    pub round_trip: Latencies,
    /// How far producers with a rate were behind their schedule.
    pub send_delay: Latencies,
    /// For how long the busiest thread did anything but wait for the broker.
    pub busy_ns: u64,
}

impl Stats {
    pub(crate) fn has_messages(&self) -> bool {
        self.sent + self.confirmed + self.replied + self.nacked + self.returned + self.received > 0
    }

    pub(crate) fn without_times(self) -> Self {
        Self {
            latency: Latencies::default(),
            confirm_latency: Latencies::default(),
            round_trip: Latencies::default(),
            send_delay: Latencies::default(),
            busy_ns: 0,
            ..self
        }
    }
}

impl AddAssign<&Self> for Stats {
    fn add_assign(&mut self, other: &Self) {
        self.sent += other.sent;
        self.confirmed += other.confirmed;
        self.replied += other.replied;
        self.nacked += other.nacked;
        self.returned += other.returned;
        self.received += other.received;
        self.foreign += other.foreign;
        self.redelivered += other.redelivered;
        self.reconnections += other.reconnections;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.wrong += other.wrong;
        self.latency += &other.latency;
        self.confirm_latency += &other.confirm_latency;
        self.round_trip += &other.round_trip;
        self.send_delay += &other.send_delay;
        self.busy_ns += other.busy_ns;
    }
}

/// A histogram of times, to three significant digits.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are within the five that a histogram allows"))
    }
}

impl AddAssign<&Self> for Latencies {
    fn add_assign(&mut self, other: &Self) {
        self.0 += &other.0;
    }
}

impl Latencies {
    #[inline]
    pub(crate) fn record(&mut self, time_ns: u64, count: u64) {
        self.0.record_n(time_ns, count).expect("the histogram grows to fit");
    }

    pub fn nanoseconds(&self) -> &Histogram<u64> {
        &self.0
    }

    pub fn at_us(&self, percentile: f64) -> f64 {
        self.0.value_at_percentile(percentile) as f64 / 1e3
    }
}

/// About one second of a run, or what is left at its end.
pub struct Interval {
    /// The end of the interval, measured from the start of the run.
    pub end: Duration,
    pub duration: Duration,
    /// Whether the end of the run cut the interval short.
    pub is_partial: bool,
    pub stats: Stats,
    /// The broker's reason, while it blocks a producer.
    pub blocked: Option<String>,
    /// How many producers and consumers are trying to reconnect.
    pub disconnected_clients: usize,
}

impl Interval {
    /// One of the interval's counts, for a second.
    pub fn rate(&self, count: u64) -> f64 {
        count as f64 / self.duration.as_secs_f64()
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = &self.stats;
        let rate = |count| self.rate(count);
        write!(f, "{:3.0} s  sent {:.0}/s", self.end.as_secs_f64(), rate(stats.sent))?;
        if stats.confirmed > 0 {
            write!(f, ", confirmed {:.0}/s", rate(stats.confirmed))?;
        }
        write!(f, ", received {:.0}/s", rate(stats.received))?;
        for (name, times) in
            [("latency", &stats.latency), ("confirm", &stats.confirm_latency), ("round trip", &stats.round_trip)]
        {
            if !times.0.is_empty() {
                let [median, high, max] = [50.0, 99.0, 100.0].map(|percentile| times.at_us(percentile));
                write!(f, ", {name} p50/p99/max {median:.0}/{high:.0}/{max:.0} µs")?;
            }
        }
        let events = [
            (stats.redelivered, "redelivered"),
            (self.disconnected_clients as u64, "disconnected"),
            (stats.reconnections, "reconnected"),
        ];
        for (count, name) in events.into_iter().filter(|(count, _)| *count > 0).chain(faults(stats)) {
            write!(f, ", {count} {name}")?;
        }
        if let Some(reason) = &self.blocked {
            write!(f, ", blocked: {reason}")?;
        }
        Ok(())
    }
}

/// The result of a run.
#[derive(Default)]
pub struct Report {
    /// How long the load lasted, without the warm-up and the drain.
    pub duration: Duration,
    /// What happened in that time. Rates come from this.
    pub load: Stats,
    /// What the broker used in that time, if its process is known.
    pub usage: Option<Usage>,
    /// Like `load`, but it includes the drain, so that the slowest messages are not left out, and the counts of the
    /// warm-up.
    pub total: Stats,
    /// Lost messages, counted once for each queue that should have delivered them. It is `None` if an error cut the run
    /// short.
    pub lost: Option<u64>,
    /// Messages that did not arrive and are not lost, because they went with a connection before the broker had promised
    /// to keep them.
    pub in_doubt: u64,
    pub stalls: Vec<String>,
    pub errors: Vec<Error>,
}

impl Report {
    /// Describes each error, stall and failed check. It is empty if the broker did all that it should.
    pub fn problems(&self) -> Vec<String> {
        let lost = self.lost.filter(|lost| *lost > 0).map(|lost| (lost, "lost"));
        let faults = lost.into_iter().chain(faults(&self.total)).map(|(count, name)| format!("{count} {name}"));
        let stalls = self.stalls.iter().map(|stall| format!("stalled: {stall}"));
        self.errors.iter().map(Error::to_string).chain(stalls).chain(faults).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let load = &self.load;
        let total = &self.total;
        let seconds = self.duration.as_secs_f64();
        writeln!(f, "{:<12}{:>12}{:>12}", format!("{seconds:.2} s"), "messages", "a second")?;
        for (name, in_total, under_load) in [
            ("sent", total.sent, load.sent),
            ("confirmed", total.confirmed, load.confirmed),
            ("replied", total.replied, load.replied),
            ("returned", total.returned, load.returned),
            ("received", total.received, load.received),
            ("redelivered", total.redelivered, load.redelivered),
            ("foreign", total.foreign, load.foreign),
        ] {
            if in_total > 0 {
                writeln!(f, "{name:<12}{in_total:>12}{:>12.0}", under_load as f64 / seconds)?;
            }
        }

        let columns = [
            ("min", 0.0),
            ("p50", 50.0),
            ("p95", 95.0),
            ("p99", 99.0),
            ("p99.9", 99.9),
            ("p99.99", 99.99),
            ("max", 100.0),
        ];
        let rows = [
            ("end to end", &total.latency),
            ("confirm", &total.confirm_latency),
            ("round trip", &total.round_trip),
            ("send delay", &total.send_delay),
        ];
        for (row, (name, times)) in rows.iter().filter(|(_, times)| !times.0.is_empty()).enumerate() {
            if row == 0 {
                writeln!(f, "\n{:<12}{}", "µs", columns.map(|(title, _)| format!("{title:>10}")).concat())?;
            }
            writeln!(f, "{name:<12}{}", columns.map(|(_, at)| format!("{:>10.0}", times.at_us(at))).concat())?;
        }

        if total.reconnections > 0 {
            write!(f, "\nreconnected {}, in doubt {}", total.reconnections, self.in_doubt)?;
        }
        let Stats { duplicated, reordered, wrong, nacked, .. } = total;
        if total.received == total.foreign && self.lost == Some(0) {
            return writeln!(f, "\nnacked {nacked}; no message of this run was consumed, so none was checked");
        }
        let lost = self.lost.map_or("unknown".into(), |lost| lost.to_string());
        writeln!(f, "\nlost {lost}, duplicated {duplicated}, reordered {reordered}, wrong {wrong}, nacked {nacked}")
    }
}

fn faults(stats: &Stats) -> impl Iterator<Item = (u64, &'static str)> {
    let Stats { duplicated, reordered, wrong, nacked, .. } = *stats;
    let counts = [(duplicated, "duplicated"), (reordered, "reordered"), (wrong, "wrong"), (nacked, "nacked")];
    counts.into_iter().filter(|(count, _)| *count > 0)
}
