//! The figures that matter most in each workload, and how the first broker compares with each of the others.

use serde::Serialize;

use super::metric::{CONFIRM_P50, CONFIRM_P99, CPU, Metric, P50, P99, RATE, number};
use super::ratio::{Doubt, MIN_RUNS, Ratio, RatioInterval};
use super::results::{Case, RunWarning, Series};
use super::standard_workload::{Goal, SWEEP};
use super::tables::{UNKNOWN, marked};

#[derive(Serialize)]
pub struct SummaryRow {
    pub workload: String,
    pub figure: &'static str,
    /// One for each broker, in their order.
    pub values: Vec<Option<f64>>,
    /// The values as they are shown.
    #[serde(skip)]
    pub cells: Vec<String>,
    /// The first broker against each of the others, in their order.
    pub ratios: Vec<Ratio>,
}

pub fn summarize(cases: &[Case], confidence_percent: f64) -> Vec<SummaryRow> {
    let (sweep, others): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.goal == Goal::Sweep);
    let mut rows = Vec::new();
    for case in others {
        let has_confirms = case.series.iter().any(|series| CONFIRM_P50.value(series).is_some());
        let metrics: &[Metric] = match case.goal {
            Goal::Latency if has_confirms => &[P50, P99, CONFIRM_P50, CONFIRM_P99],
            Goal::Latency => &[P50, P99],
            _ => &[RATE, CPU],
        };
        for metric in metrics {
            let ratio = |theirs| ratio_of(metric, &case.series[0], theirs, confidence_percent);
            rows.push(SummaryRow {
                workload: case.name.clone(),
                figure: metric.name,
                values: case
                    .series
                    .iter()
                    .map(|series| metric.value(series).filter(|_| series.failures.is_empty()))
                    .collect(),
                cells: case.series.iter().map(|series| marked(metric, series)).collect(),
                ratios: case.series[1..].iter().map(ratio).collect(),
            });
        }
    }
    if !sweep.is_empty() {
        rows.push(sweep_row(&sweep));
    }
    rows
}

fn ratio_of(metric: &Metric, ours: &Series, theirs: &Series, confidence_percent: f64) -> Ratio {
    if !ours.failures.is_empty() || !theirs.failures.is_empty() {
        return Ratio::new(None, None, Some(Doubt::FailedRun));
    }
    let (above, below) = if metric.more_is_better { (ours, theirs) } else { (theirs, ours) };
    let ratio = metric.value(above).zip(metric.value(below)).map(|(above, below)| above / below);
    let interval = RatioInterval::of(&metric.of_each_run(above), &metric.of_each_run(below), confidence_percent);
    let behind = if ratio > Some(1.0) { theirs } else { ours };
    let runs = || ours.runs.iter().chain(&theirs.runs);
    let doubt = if runs().any(|run| run.is_too_short) {
        Some(Doubt::RunTooShort)
    } else if !runs().all(|run| metric.is_measured_in(run)) {
        Some(Doubt::NotMeasured)
    } else if ours.has(RunWarning::MissedSchedule) || theirs.has(RunWarning::MissedSchedule) {
        Some(Doubt::MissedSchedule)
    } else if metric.is_limited_by_the_generator && behind.has(RunWarning::GeneratorBound) {
        Some(Doubt::GeneratorBound)
    } else {
        None
    };
    Ratio::new(ratio, interval, doubt)
}

/// What the sweep shows of the highest rate at which a broker stays on schedule.
struct Capacity {
    /// The highest step at which every run was on schedule.
    held: Option<f64>,
    /// The first step above all at which any run was on schedule. It is infinite if no such step was tried.
    not_held: f64,
    doubt: Option<Doubt>,
}

impl Capacity {
    fn of(steps: &[&Case], broker: usize) -> Self {
        let mut capacity = Self { held: None, not_held: f64::INFINITY, doubt: None };
        for case in steps {
            let (rate, series) = (f64::from(case.sweep_rate.unwrap_or(0)), &case.series[broker]);
            let on_schedule = series.runs.iter().filter(|run| run.mark.is_none()).count();
            if !series.failures.is_empty() {
                capacity.doubt = Some(Doubt::FailedRun);
            } else if on_schedule > 0 {
                capacity.not_held = f64::INFINITY;
            } else if !series.runs.is_empty() {
                capacity.not_held = capacity.not_held.min(rate);
            }
            if on_schedule > 0 && on_schedule == series.runs.len() && series.failures.is_empty() {
                capacity.held = Some(rate);
            }
            if (1..MIN_RUNS).contains(&series.runs.len()) {
                capacity.doubt.get_or_insert(Doubt::TooFewRepeats);
            }
        }
        capacity
    }

    /// Each broker's true limit lies somewhere between its two steps, which gives the interval.
    fn against(&self, theirs: &Self) -> Ratio {
        let held = self.held.zip(theirs.held);
        let interval = held.map(|(our_step, their_step)| RatioInterval {
            low: our_step / theirs.not_held,
            high: self.not_held / their_step,
        });
        let doubt = self.doubt.or(theirs.doubt).or(held.is_none().then_some(Doubt::MissedSchedule));
        Ratio::new(held.map(|(ours, theirs)| ours / theirs), interval, doubt)
    }
}

fn sweep_row(steps: &[&Case]) -> SummaryRow {
    let capacities: Vec<_> = (0..steps[0].series.len()).map(|broker| Capacity::of(steps, broker)).collect();
    SummaryRow {
        workload: SWEEP.into(),
        figure: "msg/s on schedule",
        values: capacities.iter().map(|capacity| capacity.held).collect(),
        cells: capacities.iter().map(|capacity| capacity.held.map_or(UNKNOWN.into(), number)).collect(),
        ratios: capacities[1..].iter().map(|theirs| capacities[0].against(theirs)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::results::Run;
    use super::*;

    const LATE: Option<RunWarning> = Some(RunWarning::MissedSchedule);
    const BOUND: Option<RunWarning> = Some(RunWarning::GeneratorBound);

    /// Three runs with this rate and, in inverse proportion to it, CPU time and latency.
    fn series(rate: f64, mark: Option<RunWarning>) -> Series {
        let mut series = Series::new("broker", String::new());
        let us = 1e6 / rate;
        let run = || Run {
            messages_per_s: rate,
            cpu_us_per_message: Some(us),
            p50_us: us,
            p99_us: us,
            mark,
            ..Run::default()
        };
        series.runs = vec![run(), run(), run()];
        series.latency.record((us * 1e3) as u64, 1);
        series
    }

    fn case(goal: Goal, sweep_rate: Option<u32>, series: [Series; 2]) -> Case {
        Case { name: "case".into(), about: String::new(), goal, sweep_rate, series: series.into() }
    }

    fn verdicts(cases: &[Case]) -> Vec<String> {
        summarize(cases, 99.0).iter().map(|row| row.ratios[0].to_string()).collect()
    }

    #[test]
    fn a_higher_rate_is_better_and_a_higher_latency_is_worse() {
        let pair = |goal, ours, theirs| verdicts(&[case(goal, None, [series(ours, None), series(theirs, None)])]);
        assert_eq!(pair(Goal::Throughput, 3e6, 1e6), ["3.00× better (2.89 to 3.11)"; 2]);
        assert_eq!(pair(Goal::Latency, 1e6, 4e6), ["4.00× worse (3.85 to 4.15)"; 2]);
    }

    #[test]
    fn a_missed_schedule_on_either_side_leaves_no_verdict() {
        for (ours, theirs) in [(LATE, None), (None, LATE), (LATE, LATE)] {
            let case = case(Goal::Latency, None, [series(17_500.0, ours), series(1000.0, theirs)]);
            assert_eq!(verdicts(&[case]), ["inconclusive: missed schedule"; 2]);
        }
    }

    #[test]
    fn a_busy_generator_puts_in_doubt_only_the_rate_of_the_side_that_is_behind() {
        let pair = |ours, theirs| verdicts(&[case(Goal::Throughput, None, [series(3e6, ours), series(1e6, theirs)])]);
        assert_eq!(pair(BOUND, None), ["3.00× better (2.89 to 3.11)"; 2]);
        assert_eq!(pair(BOUND, BOUND), ["inconclusive: generator-bound", "3.00× better (2.89 to 3.11)"]);
    }

    #[test]
    fn the_sweep_decides_nothing_between_neighbouring_steps() {
        let sweep = |our_limit, their_limit| {
            let side = |rate, limit| series(f64::from(rate), LATE.filter(|_| rate > limit));
            let step = |rate| case(Goal::Sweep, Some(rate), [side(rate, our_limit), side(rate, their_limit)]);
            verdicts(&[1000, 2000, 5000, 10_000].map(step)).remove(0)
        };
        assert_eq!(sweep(2000, 1000), "inconclusive (1.00 to 5.00)");
        assert_eq!(sweep(5000, 1000), "5.00× better (2.50 to 10.0)");
        assert_eq!(sweep(10_000, 1000), "10.0× better (5.00 or more)");
        assert_eq!(sweep(5000, 0), "inconclusive: missed schedule");
    }

    #[test]
    fn a_short_run_or_a_cpu_time_of_zero_leaves_no_verdict() {
        let with_first_run = |change: fn(&mut Run)| {
            let mut ours = series(3e6, None);
            change(&mut ours.runs[0]);
            verdicts(&[case(Goal::Throughput, None, [ours, series(1e6, None)])])
        };
        assert_eq!(with_first_run(|run| run.is_too_short = true), ["inconclusive: run too short"; 2]);
        assert_eq!(with_first_run(|run| run.cpu_us_per_message = Some(0.0))[1], "inconclusive: not measured");
    }
}
