//! The metrics that reports show, each declared once, and the formatting of numbers.

use super::results::{Run, Series};

/// One kind of figure in the reports, such as the rate or a latency percentile.
pub struct Metric {
    pub name: &'static str,
    pub more_is_better: bool,
    /// Whether a faster generator could give a better figure.
    pub is_limited_by_the_generator: bool,
    of_run: fn(&Run) -> Option<f64>,
    /// If this is set, the figure is this latency percentile over the messages of all runs together. Otherwise it is
    /// the median of the runs.
    percentile: Option<f64>,
}

pub const RATE: Metric = Metric { more_is_better: true, ..of_runs("msg/s", |run| Some(run.messages_per_s)) };
pub const CPU: Metric =
    Metric { is_limited_by_the_generator: false, ..of_runs("CPU µs/msg", |run| run.cpu_us_per_message) };
pub const MEMORY: Metric = of_runs("MiB", |run| Some(run.peak_resident_bytes? as f64 / f64::from(1 << 20)));
pub const BUSY: Metric = of_runs("generator busy %", |run| Some(100.0 * run.generator_busy?));
pub const SEND_DELAY: Metric = of_runs("send delay p99 µs", |run| run.send_delay_p99_us);
pub const CONFIRM_P50: Metric = of_runs("confirm p50 µs", |run| run.confirm_p50_us);
pub const CONFIRM_P99: Metric = of_runs("confirm p99 µs", |run| run.confirm_p99_us);
pub const P50: Metric = Metric { of_run: |run| Some(run.p50_us), ..percentile("p50 µs", 50.0) };
pub const P99: Metric = Metric { of_run: |run| Some(run.p99_us), ..percentile("p99 µs", 99.0) };
pub const P99_9: Metric = percentile("p99.9 µs", 99.9);
pub const P99_99: Metric = percentile("p99.99 µs", 99.99);

const fn of_runs(name: &'static str, of_run: fn(&Run) -> Option<f64>) -> Metric {
    Metric { name, more_is_better: false, is_limited_by_the_generator: true, of_run, percentile: None }
}

const fn percentile(name: &'static str, percentile: f64) -> Metric {
    Metric { percentile: Some(percentile), ..of_runs(name, |_| None) }
}

/// The lowest, median and highest value of a metric over the runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let least = *values.first()?;
        let most = *values.last()?;
        let count = values.len();
        Some(Self { least, median: values[(count - 1) / 2].midpoint(values[count / 2]), most })
    }
}

impl Metric {
    pub fn spread(&self, series: &Series) -> Option<Spread> {
        Spread::of(match self.percentile {
            None => self.of_each_run(series),
            Some(at) => Vec::from_iter(series.runs.first().map(|_| series.latency.at_us(at))),
        })
    }

    pub fn of_each_run(&self, series: &Series) -> Vec<f64> {
        series.runs.iter().filter_map(self.of_run).collect()
    }

    /// Whether the run has this figure. A reading of 0 only says that the clock was too coarse.
    pub fn is_measured_in(&self, run: &Run) -> bool {
        (self.of_run)(run) > Some(0.0)
    }

    pub fn value(&self, series: &Series) -> Option<f64> {
        self.spread(series).map(|spread| spread.median)
    }
}

/// Formats a number with at least three significant digits, and commas between thousands.
pub fn number(value: f64) -> String {
    let decimals = [99.95, 9.995, 0.9995].iter().filter(|limit| value < **limit).count();
    let mut text = format!("{value:.decimals$}");
    if decimals == 0 {
        for at in (1..text.len()).rev().skip(2).step_by(3) {
            text.insert(at, ',');
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well_at_any_size() {
        assert_eq!(
            [0.2504, 3.456, 99.99, 1000.0, 1_234_567.8].map(number),
            ["0.250", "3.46", "100", "1,000", "1,234,568"]
        );
    }

    #[test]
    fn an_outlier_widens_the_spread_and_leaves_the_median() {
        assert_eq!(Spread::of(vec![90.0, 1.0, 4.0, 2.0]), Some(Spread { least: 1.0, median: 3.0, most: 90.0 }));
    }
}
