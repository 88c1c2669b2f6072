//! What each chart of the report shows.

use maud::Markup;

use super::chart::{self, Axis, Bar, Dot, Line, LineChart, Stroke};
use super::metric::{Metric, P50, P99, number};
use super::results::{Case, Series};
use super::tables::marked;

const BINS_PER_DECADE: f64 = 20.0;

/// The axis label for a time that is a power of ten microseconds.
fn time_label(us: f64) -> String {
    let (unit, name) = [(1e6, "s"), (1e3, "ms")].into_iter().find(|(unit, _)| us >= *unit).unwrap_or((1.0, "µs"));
    format!("{:.0} {name}", us / unit)
}

fn legend(case: &Case) -> Vec<(usize, String)> {
    let entry = |series: &Series| {
        let [median, high] = [50.0, 99.0].map(|percentile| number(series.latency.at_us(percentile)));
        let mark = series.mark().map(|(mark, _)| format!(" ({})", mark.name())).unwrap_or_default();
        format!("{}: p50 {median} µs, p99 {high} µs{mark}", series.broker)
    };
    case.measured().map(|(colour, series)| (colour, entry(series))).collect()
}

fn points(lines: &[Line]) -> impl Iterator<Item = (f64, f64)> + Clone {
    lines.iter().flat_map(|line| line.points.iter().copied())
}

pub fn bars(title: &str, subtitle: &str, metric: &Metric, cases: &[&Case]) -> Markup {
    let bar = |(colour, series): (usize, &Series)| {
        let spread = metric.spread(series).filter(|_| series.failures.is_empty());
        let range =
            spread.map(|spread| format!(": {} to {} {}", number(spread.least), number(spread.most), metric.name));
        Bar {
            colour,
            spread,
            label: marked(metric, series),
            tooltip: series.broker.clone() + &range.unwrap_or_default(),
        }
    };
    let groups = cases.iter().map(|case| (case.name.as_str(), case.series.iter().enumerate().map(bar).collect()));
    chart::bars(title, subtitle, &groups.collect::<Vec<_>>())
}

/// Plots latency by percentile. At a point `x`, one message in `x` is slower.
pub fn percentiles(case: &Case) -> Markup {
    let line = |(colour, series): (usize, &Series)| {
        let one_in = (1..=160).map(|step| 10f64.powf(f64::from(step) / 40.0));
        // The curve ends where the messages are too few to tell.
        let known = one_in.take_while(|one_in| *one_in <= series.latency.nanoseconds().len() as f64);
        let points = known.map(|one_in| (one_in, series.latency.at_us(100.0 - 100.0 / one_in))).collect();
        Line { colour, stroke: Stroke::Solid, points }
    };
    let lines: Vec<_> = case.measured().map(line).collect();
    let ticks = [(1.0, "0"), (2.0, "50"), (1e1, "90"), (1e2, "99"), (1e3, "99.9"), (1e4, "99.99")];
    let x =
        Axis { title: "percentile", is_logarithmic: true, ticks: ticks.map(|(at, label)| (at, label.into())).into() };
    let y = Axis::decades("latency", points(&lines).map(|(_, us)| us), time_label);
    let title = "Latency by percentile".into();
    let subtitle = format!("{}; lower is better", case.about);
    LineChart { title, subtitle, x, y, legend: legend(case), lines, dots: Vec::new() }.render()
}

pub fn histogram(case: &Case) -> Markup {
    let line = |(colour, series): (usize, &Series)| {
        let histogram = series.latency.nanoseconds();
        let edge_us = |bin| 10f64.powf(f64::from(bin) / BINS_PER_DECADE);
        let bin_of = |ns: u64| ((ns as f64 / 1e3).max(1.0).log10() * BINS_PER_DECADE) as u32;
        let first = bin_of(histogram.min());
        let mut counts = vec![0; (bin_of(histogram.max()) - first + 1) as usize];
        for step in histogram.iter_recorded() {
            counts[(bin_of(step.value_iterated_to()) - first) as usize] += step.count_at_value();
        }
        let outline = (first..).zip(counts).flat_map(|(bin, count)| {
            let percent = 100.0 * count as f64 / histogram.len() as f64;
            [(edge_us(bin), percent), (edge_us(bin + 1), percent)]
        });
        let start = (edge_us(first), 0.0);
        let end = (edge_us(bin_of(histogram.max()) + 1), 0.0);
        Line { colour, stroke: Stroke::Filled, points: [start].into_iter().chain(outline).chain([end]).collect() }
    };
    let lines: Vec<_> = case.measured().map(line).collect();
    let step = (points(&lines).map(|(_, percent)| percent).fold(1.0, f64::max) / 5.0).ceil();
    let ticks = (0..=5).map(|tick| f64::from(tick) * step).map(|percent| (percent, format!("{percent} %")));
    let y = Axis { title: "share of messages", is_logarithmic: false, ticks: ticks.collect() };
    let x = Axis::decades("latency", points(&lines).map(|(us, _)| us), time_label);
    let title = "Latency histogram".into();
    let subtitle = format!("{}; further left is better", case.about);
    LineChart { title, subtitle, x, y, legend: legend(case), lines, dots: Vec::new() }.render()
}

/// Plots latency against the offered rate. `steps` must not be empty.
pub fn sweep(steps: &[&Case]) -> Markup {
    let mut legend = Vec::new();
    let mut lines = Vec::new();
    let mut dots = Vec::new();
    for (colour, Series { broker, .. }) in steps[0].measured() {
        let own = steps.iter().filter_map(|case| Some((*case, f64::from(case.sweep_rate?), &case.series[colour])));
        let kept_up = own.clone().rfind(|(case, _, series)| case.keeps_up(series));
        let verdict = kept_up.map_or("no step".into(), |(_, rate, _)| format!("{} a second", number(rate)));
        legend.push((colour, format!("{broker}: keeps up with {verdict}")));
        for (metric, stroke) in [(P50, Stroke::Solid), (P99, Stroke::Dashed)] {
            let mut points = Vec::new();
            for (_, rate, series) in own.clone() {
                let Some(us) = metric.value(series) else { continue };
                let tooltip = format!("{broker} at {} a second, {}: {}", number(rate), metric.name, number(us));
                dots.push(Dot { colour, point: (rate, us), is_hollow: series.mark().is_some(), tooltip });
                points.push((rate, us));
            }
            lines.push(Line { colour, stroke, points });
        }
    }
    let x = Axis::decades("messages offered a second", points(&lines).map(|(rate, _)| rate), number);
    let y = Axis::decades("latency", points(&lines).map(|(_, us)| us), time_label);
    let title = "Latency against offered rate";
    let subtitle = "solid p50, dashed p99; a hollow dot missed its schedule";
    LineChart { title: title.into(), subtitle: subtitle.into(), x, y, legend, lines, dots }.render()
}
