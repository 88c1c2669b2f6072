//! Performs the runs of a comparison. Brokers take turns, so that a change in the machine's speed affects them all
//! alike.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::compared_broker::ComparedBroker;
use super::compared_workload::ComparedWorkload;
use super::results::{Case, Series, Settings};
use super::standard_workload::{Goal, SWEEP_RATES};
use crate::{PrometheusEndpoint, run};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

/// Runs each chosen workload against each broker, and prints the progress.
pub struct Runner<'a> {
    pub brokers: &'a [ComparedBroker],
    pub settings: &'a Settings,
    pub stop: &'a AtomicBool,
    pub progress: &'a mut dyn Write,
    pub prometheus: Option<PrometheusEndpoint>,
}

impl Runner<'_> {
    /// Returns one case for each workload, or one for each rate of a workload that tries several rates. A broker that
    /// does not keep up with one rate is left out of the later ones.
    pub fn run_all(mut self, chosen: &[ComparedWorkload]) -> Vec<Case> {
        let mut cases = Vec::new();
        for (number, workload) in (1..).zip(chosen) {
            let rates = if workload.goal == Goal::Sweep { SWEEP_RATES.map(Some).to_vec() } else { vec![None] };
            let mut remaining: Vec<_> = (0..self.brokers.len()).collect();
            for rate in rates {
                let series =
                    |broker: &ComparedBroker| Series::new(&broker.name, workload.flags(rate, broker, self.settings));
                let mut case = Case::new(workload, rate, self.brokers.iter().map(series).collect());
                self.run_case(&mut case, &remaining, &format!("[{number:>2}/{}]", chosen.len()));
                remaining.retain(|index| case.keeps_up(&case.series[*index]));
                if case.series.iter().any(|series| !series.runs.is_empty() || !series.failures.is_empty()) {
                    cases.push(case);
                }
            }
        }
        cases
    }

    /// Runs a case repeatedly against the brokers whose indexes are in `remaining`.
    fn run_case(&mut self, case: &mut Case, remaining: &[usize], heading: &str) {
        let mut order = remaining.to_vec();
        let repeats = self.settings.repeats;
        let width = self.brokers.iter().map(|broker| broker.name.len()).max().unwrap_or(0);
        for repeat in 1..=repeats {
            for &index in &order {
                let series = &mut case.series[index];
                let broker = &self.brokers[index];
                if self.stop.load(Relaxed) || !series.failures.is_empty() {
                    continue;
                }
                _ = write!(
                    self.progress,
                    "{heading} {:<14} run {repeat}/{repeats}  {:<width$}  ",
                    case.name, broker.name
                );
                self.await_idle_brokers();
                if let Some(prometheus) = &mut self.prometheus {
                    prometheus.begin_run(&case.name, &broker.name);
                }
                let workload = series.workload();
                let report = run(&broker.broker, &workload, self.stop, |interval| {
                    if let Some(prometheus) = &mut self.prometheus {
                        prometheus.update(interval);
                    }
                });
                let outcome =
                    if self.stop.load(Relaxed) { "interrupted".into() } else { series.add(&workload, report) };
                _ = writeln!(self.progress, "{outcome}");
            }
            // The order alternates, so that no broker always comes first.
            order.reverse();
        }
    }

    /// Waits until the brokers use little CPU, for at most the length of a run. A broker that is still cleaning up
    /// after its run would slow the next one.
    fn await_idle_brokers(&self) {
        let processes = self.brokers.iter().filter_map(|compared| compared.broker.process);
        let used = || processes.clone().filter_map(|process| process.cpu_time()).sum::<Duration>();
        let began = Instant::now();
        while began.elapsed().as_secs_f64() < self.settings.time_s {
            let before = used();
            thread::sleep(SAMPLE_INTERVAL);
            if used().saturating_sub(before) < SAMPLE_INTERVAL / 10 {
                return;
            }
        }
    }
}
