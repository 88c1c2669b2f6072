//! Writes Prometheus' text format.

use std::fmt::{self, Display, Write};

use crate::statistics::Histogram;

/// A metric's name, its help text, and how to read it. Names that end in `_total` are counters, and the others are
/// gauges.
pub type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

pub fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let pairs: Vec<_> = pairs.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
    format!("{{{}}}", pairs.join(","))
}

/// The text of one scrape, as it is being written.
pub struct MetricsPage {
    pub text: String,
    pub per_object: bool,
}

impl MetricsPage {
    fn line(&mut self, line: fmt::Arguments<'_>) {
        writeln!(self.text, "{line}").expect("a string takes any text");
    }

    fn head(&mut self, name: &str, help: &str, kind: &str) {
        self.line(format_args!("# HELP {name} {help}\n# TYPE {name} {kind}"));
    }

    pub fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (impl Display, impl Display)>) {
        self.head(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        for (labels, value) in samples {
            self.line(format_args!("{name}{labels} {value}"));
        }
    }

    pub fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [("", value)]);
    }

    /// Writes each metric with one line for each object, or with one line for their sum if the page is not per object.
    pub fn objects<'a, K, T: 'a>(
        &mut self,
        metrics: &[Metric<T>],
        objects: impl Iterator<Item = (K, &'a T)>,
        label: impl Fn(K) -> String,
    ) {
        let objects: Vec<_> =
            objects.map(|(key, it)| (if self.per_object { label(key) } else { String::new() }, it)).collect();
        for (name, help, read) in metrics {
            match self.per_object {
                true => self.family(name, help, objects.iter().map(|(labels, it)| (labels, read(it)))),
                false => self.single(name, help, objects.iter().map(|(_, it)| read(it)).sum::<u64>()),
            }
        }
    }

    pub fn histogram(&mut self, name: &str, help: &str, histogram: Histogram, units_per_second: f64) {
        self.head(name, help, "histogram");
        let mut below = 0;
        for (bucket, count) in histogram.buckets[..histogram.buckets.len() - 1].iter().enumerate() {
            below += count;
            let bound = Histogram::bound(bucket) as f64 / units_per_second;
            self.line(format_args!("{name}_bucket{{le=\"{bound}\"}} {below}"));
        }
        let count = histogram.count();
        let sum = histogram.sum as f64 / units_per_second;
        self.line(format_args!("{name}_bucket{{le=\"+Inf\"}} {count}\n{name}_sum {sum}\n{name}_count {count}"));
    }
}
