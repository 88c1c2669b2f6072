//! Writes Prometheus' text format, with only those metrics and objects that a scrape asks for.

use std::fmt::{self, Display, Write};

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use foldhash::HashSet;

use crate::statistics::Histogram;

/// A metric's name, its help text, and how to read it. Names that end in `_total` are counters, and the others are
/// gauges.
pub type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

/// Metrics that `/metrics/detailed` selects together, under RabbitMQ's name for them in the parameter `family`.
pub type MetricFamily<T> = (&'static str, &'static [Metric<T>]);

pub fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let pairs: Vec<_> = pairs.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
    format!("{{{}}}", pairs.join(","))
}

/// The observations of a histogram that have one label, or none.
pub struct HistogramSeries<'a> {
    pub label: Option<(&'a str, &'a str)>,
    /// One entry more than the histogram has bounds, for the values above the last bound.
    pub counts: &'a [u64],
    pub sum: f64,
}

/// What a scrape asks for.
#[derive(PartialEq, Eq)]
pub enum MetricsEndpoint {
    Aggregated,
    PerObject,
    /// Only these families, and only the objects in these vhosts. No vhosts means all.
    Detailed {
        families: HashSet<String>,
        vhosts: HashSet<String>,
    },
    MemoryBreakdown,
}

impl MetricsEndpoint {
    /// The value of the label `rabbitmq_endpoint`, by which RabbitMQ's dashboards select.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Aggregated => "aggregated",
            Self::PerObject => "per-object",
            Self::Detailed { .. } => "detailed",
            Self::MemoryBreakdown => "memory-breakdown",
        }
    }
}

/// The text of one scrape, as it is being written.
pub struct MetricsPage {
    pub endpoint: MetricsEndpoint,
    text: String,
    /// The names that have been written. A metric may be in two families, and must still appear only once.
    written: HashSet<String>,
}

impl MetricsPage {
    pub fn new(endpoint: MetricsEndpoint) -> Self {
        Self { endpoint, text: String::new(), written: HashSet::default() }
    }

    pub fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.text).into_response()
    }

    pub fn is_per_object(&self) -> bool {
        self.endpoint != MetricsEndpoint::Aggregated
    }

    pub fn is_detailed(&self) -> bool {
        matches!(self.endpoint, MetricsEndpoint::Detailed { .. })
    }

    pub fn wants(&self, family: &str) -> bool {
        !matches!(&self.endpoint, MetricsEndpoint::Detailed { families, .. } if !families.contains(family))
    }

    pub fn wants_any<T>(&self, families: &[MetricFamily<T>]) -> bool {
        families.iter().any(|(family, _)| self.wants(family))
    }

    pub fn shows(&self, vhost: &str) -> bool {
        match &self.endpoint {
            MetricsEndpoint::Detailed { vhosts, .. } => vhosts.is_empty() || vhosts.contains(vhost),
            _ => true,
        }
    }

    fn line(&mut self, line: fmt::Arguments<'_>) {
        writeln!(self.text, "{line}").expect("a string takes any text");
    }

    fn head(&mut self, name: &str, help: &str, kind: &str) {
        self.line(format_args!("# HELP {name} {help}\n# TYPE {name} {kind}"));
    }

    /// Writes a metric with its labels and values. In `/metrics/detailed`, `detailed` follows the first word of its name,
    /// so that it is not added to the same metric from another endpoint.
    pub fn metric(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (impl Display, impl Display)>) {
        let name = if self.is_detailed() { name.replacen('_', "_detailed_", 1) } else { name.into() };
        self.metric_named(&name, help, samples);
    }

    /// Like [`Self::metric`], for a metric that has the same name at every endpoint.
    pub fn metric_named(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        if self.written.insert(name.into()) {
            self.head(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
            for (labels, value) in samples {
                self.line(format_args!("{name}{labels} {value}"));
            }
        }
    }

    pub fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.metric(name, help, [("", value)]);
    }

    /// Pairs each object with its labels, which are empty unless the page is per object.
    pub fn labelled<'a, K, T>(
        &self,
        objects: impl Iterator<Item = (K, &'a T)>,
        label: impl Fn(K) -> String,
    ) -> Vec<(String, &'a T)> {
        objects.map(|(key, it)| (if self.is_per_object() { label(key) } else { String::new() }, it)).collect()
    }

    /// Writes each metric with one line for each object, or with one line for their sum if the page is not per object.
    pub fn objects<T>(&mut self, families: &[MetricFamily<T>], objects: &[(String, &T)]) {
        let wanted = Vec::from_iter(families.iter().filter(|(family, _)| self.wants(family)));
        for (name, help, read) in wanted.into_iter().flat_map(|(_, metrics)| *metrics) {
            if self.is_per_object() {
                self.metric(name, help, objects.iter().map(|(labels, it)| (labels, read(it))));
            } else {
                self.single(name, help, objects.iter().map(|(_, it)| read(it)).sum::<u64>());
            }
        }
    }

    pub fn histogram(&mut self, name: &str, help: &str, bounds: &[String], series: &[HistogramSeries<'_>]) {
        self.head(name, help, "histogram");
        for HistogramSeries { label, counts, sum } in series {
            let shared = label.as_slice();
            let mut below = 0;
            for (bound, count) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(*counts) {
                below += count;
                self.line(format_args!("{name}_bucket{} {below}", labels(&[shared, &[("le", bound)]].concat())));
            }
            let shared = if shared.is_empty() { String::new() } else { labels(shared) };
            self.line(format_args!("{name}_sum{shared} {sum}\n{name}_count{shared} {below}"));
        }
    }

    pub fn histogram_of_times(&mut self, name: &str, help: &str, histogram: Histogram, units_per_second: f64) {
        let in_seconds = |bucket| (Histogram::bound(bucket) as f64 / units_per_second).to_string();
        let bounds = Vec::from_iter((0..histogram.buckets.len() - 1).map(in_seconds));
        let sum = histogram.sum as f64 / units_per_second;
        self.histogram(name, help, &bounds, &[HistogramSeries { label: None, counts: &histogram.buckets, sum }]);
    }
}
