//! The results as tables of text, for the terminal and for the page.

use std::fmt;

use super::metric::{BUSY, CPU, MEMORY, Metric, P50, P99, P99_9, P99_99, RATE, SEND_DELAY, number};
use super::ratio::MIN_RUNS;
use super::results::{Case, Results, RunWarning, Series};
use super::standard_workload::Goal;

pub const UNKNOWN: &str = "–";

/// A table whose cells are already formatted.
pub struct Table {
    /// How many leading columns hold text. The others hold numbers.
    pub text_columns: usize,
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// The figures that matter most in each workload, and how the first broker compares.
pub fn summary(results: &Results) -> Table {
    let names = results.brokers.iter().map(|broker| broker.name.clone());
    let against = names.clone().skip(1).map(|name| format!("against {name}"));
    let head = ["workload".into(), "figure".into()].into_iter().chain(names).chain(against).collect();
    let mut rows = Vec::new();
    for workload in results.summary.chunk_by(|a, b| a.workload == b.workload) {
        for (position, row) in workload.iter().enumerate() {
            let title = if position == 0 { row.workload.clone() } else { String::new() };
            let ratios = row.ratios.iter().map(ToString::to_string);
            rows.push([title, row.figure.into()].into_iter().chain(row.cells.clone()).chain(ratios).collect());
        }
    }
    Table { text_columns: 2, head, rows }
}

/// Every figure of every broker.
pub fn details(results: &Results) -> Table {
    let metrics = [RATE, CPU, MEMORY, P50, P99, P99_9, P99_99, BUSY, SEND_DELAY];
    let head =
        ["workload", "broker"].into_iter().chain(metrics.iter().map(|metric| metric.name)).chain(["marked runs"]);
    let rows = |case: &Case| -> Vec<Vec<String>> {
        let row = |(position, (_, series)): (usize, (_, &Series))| {
            let title = if position == 0 { case.name.clone() } else { String::new() };
            let values = metrics.iter().map(|metric| metric.value(series).map_or(UNKNOWN.into(), number));
            let marks = series.mark().map(|(mark, count)| format!("{} {count} of {}", mark.sign(), series.runs.len()));
            [title, series.broker.clone()].into_iter().chain(values).chain([marks.unwrap_or_default()]).collect()
        };
        case.measured().enumerate().map(row).collect()
    };
    Table {
        text_columns: 2,
        head: head.map(String::from).collect(),
        rows: results.workloads.iter().flat_map(rows).collect(),
    }
}

/// The value, preceded by the sign of the series' warning if it has one.
pub fn marked(metric: &Metric, series: &Series) -> String {
    if !series.failures.is_empty() {
        return "failed".into();
    }
    let sign = series.mark().map(|(mark, _)| format!("{} ", mark.sign())).unwrap_or_default();
    metric.value(series).map_or(UNKNOWN.into(), |value| sign + &number(value))
}

/// A footnote for each kind of warning that occurs, and one on the intervals.
pub fn footnotes(results: &Results) -> Vec<String> {
    let runs = results.workloads.iter().flat_map(|case| &case.series).flat_map(|series| &series.runs);
    let used = RunWarning::ALL.into_iter().filter(|mark| runs.clone().any(|run| run.mark == Some(*mark)));
    let mut footnotes: Vec<_> =
        used.map(|mark| format!("{} {}: {}.", mark.sign(), mark.name(), mark.meaning())).collect();
    let sweep_steps = results.with_goal(Goal::Sweep).len();
    if results.brokers.len() > 1 && sweep_steps < results.workloads.len() {
        footnotes.push(format!(
            "In brackets is the ratio's interval, at {} % confidence. It needs {MIN_RUNS} repeats, and more narrow it.",
            results.settings.confidence_percent
        ));
    }
    if results.brokers.len() > 1 && sweep_steps > 0 {
        footnotes.push("The sweep's interval comes from its steps, and has no confidence level.".into());
    }
    footnotes
}

pub fn as_text(results: &Results) -> String {
    let lines = footnotes(results).into_iter().chain(results.caveats()).map(|line| line + "\n");
    format!("{}\n{}", summary(results), lines.collect::<String>())
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || [&self.head].into_iter().chain(&self.rows);
        for line in lines() {
            for (column, cell) in line.iter().enumerate() {
                let width = lines().map(|line| line[column].chars().count()).max().unwrap_or(0) + 3;
                if column < self.text_columns { write!(f, "{cell:<width$}")? } else { write!(f, "{cell:>width$}")? }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
