//! The runs of a comparison. Brokers take turns, so that a change in the machine's mood meets them all.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::contender::Contender;
use super::results::{Case, Series, Settings};
use super::standard::{self, Goal, SWEEP_RATES, Standard};
use crate::run;

const GLANCE: Duration = Duration::from_millis(20);

pub struct Turns<'a> {
    pub brokers: &'a [Contender],
    pub settings: &'a Settings,
    pub stop: &'a AtomicBool,
    pub progress: &'a mut dyn Write,
}

impl Turns<'_> {
    pub fn take(mut self, chosen: &[&Standard]) -> Vec<Case> {
        // Random, so that nothing is touched that was in a broker before.
        let label = format!("compare-{:08x}", fastrand::u32(..));
        let mut cases = Vec::new();
        for (number, standard) in (1..).zip(chosen) {
            let rates = if standard.goal == Goal::Sweep { SWEEP_RATES.map(Some).to_vec() } else { vec![None] };
            let mut playing: Vec<_> = (0..self.brokers.len()).collect();
            for rate in rates {
                let series =
                    |broker: &Contender| Series::new(&broker.name, standard.flags(&label, rate, broker, self.settings));
                let mut case = Case::new(standard, rate, self.brokers.iter().map(series).collect());
                self.play(&mut case, &playing, &format!("[{number:>2}/{}]", chosen.len()));
                playing.retain(|index| case.keeps_up(&case.series[*index]));
                if case.series.iter().any(|series| !series.runs.is_empty() || !series.failures.is_empty()) {
                    cases.push(case);
                }
            }
        }
        cases
    }

    fn play(&mut self, case: &mut Case, playing: &[usize], heading: &str) {
        let mut order = playing.to_vec();
        let (repeats, width) = (self.settings.repeats, self.brokers.iter().map(|it| it.name.len()).max().unwrap_or(0));
        for repeat in 1..=repeats {
            for &index in &order {
                let (series, broker) = (&mut case.series[index], &self.brokers[index]);
                if self.stop.load(Relaxed) || !series.failures.is_empty() {
                    continue;
                }
                _ = write!(
                    self.progress,
                    "{heading} {:<14} run {repeat}/{repeats}  {:<width$}  ",
                    case.name, broker.name
                );
                self.await_quiet();
                let workload = standard::parse(&series.flags);
                let report = run(&broker.broker, &workload, self.stop, |_| {});
                let outcome =
                    if self.stop.load(Relaxed) { "interrupted".into() } else { series.add(&workload, report) };
                _ = writeln!(self.progress, "{outcome}");
            }
            // So that no broker always comes first.
            order.reverse();
        }
    }

    /// A broker that still tidies up after its turn would slow the next one. The wait lasts a run at most.
    fn await_quiet(&self) {
        let processes = self.brokers.iter().filter_map(|contender| contender.broker.process);
        let used = || processes.clone().filter_map(|process| process.cpu_time()).sum::<Duration>();
        let began = Instant::now();
        while began.elapsed().as_secs_f64() < self.settings.time_s {
            let before = used();
            thread::sleep(GLANCE);
            if used().saturating_sub(before) < GLANCE / 10 {
                return;
            }
        }
    }
}
