//! Serves the figures of the last second to Prometheus, under PerfTest's names.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::watch;

use crate::workload::key_and_value;
use crate::{Error, Interval, Stats};

const QUANTILES: [f64; 4] = [0.5, 0.75, 0.95, 0.99];
const OWN_LABELS: [&str; 3] = ["quantile", "workload", "broker"];
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct PrometheusOptions {
    /// Serve the figures of the last second over HTTP
    #[arg(long)]
    metrics_prometheus: bool,
    /// The address to serve them on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1", requires = "metrics_prometheus")]
    metrics_prometheus_address: IpAddr,
    /// The port to serve them on; 0 for any free one
    #[arg(long, value_name = "PORT", default_value_t = 8080, requires = "metrics_prometheus")]
    metrics_prometheus_port: u16,
    /// The path to serve them at
    #[arg(long, value_name = "PATH", default_value = "/metrics", requires = "metrics_prometheus")]
    metrics_prometheus_endpoint: String,
    /// What the name of each metric begins with
    #[arg(long, value_name = "PREFIX", default_value = "perftest_", requires = "metrics_prometheus")]
    #[arg(value_parser = identifier)]
    metrics_prefix: String,
    /// Labels for every metric, separated by commas
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = tag, requires = "metrics_prometheus")]
    metrics_tags: Vec<(String, String)>,
}

impl PrometheusOptions {
    /// Starts to serve if the flags ask for it, and tells `notes` where.
    pub fn serve(&self, notes: &mut dyn Write) -> Result<Option<PrometheusEndpoint>, Error> {
        if !self.metrics_prometheus {
            return Ok(None);
        }
        let tags = &self.metrics_tags;
        if tags.iter().enumerate().any(|(index, (key, _))| tags[..index].iter().any(|(earlier, _)| earlier == key)) {
            return Err(Error::Usage("--metrics-tags has a key twice"));
        }
        let address = SocketAddr::new(self.metrics_prometheus_address, self.metrics_prometheus_port);
        let path = format!("/{}", self.metrics_prometheus_endpoint.trim_start_matches('/'));
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener =
            runtime.block_on(TcpListener::bind(address)).map_err(|source| Error::Listen { address, source })?;
        _ = writeln!(notes, "The metrics are at http://{}{path}", listener.local_addr()?);
        let (page, pages) = watch::channel(String::new());
        runtime.spawn(accept(listener, path.into(), pages));
        Ok(Some(PrometheusEndpoint {
            _runtime: runtime,
            page,
            prefix: self.metrics_prefix.clone(),
            tags: tags.iter().map(|(key, value)| label(key, value)).collect(),
            run_labels: Vec::new(),
            total: Stats::default(),
        }))
    }
}

/// The running server. It stops when it is dropped.
pub struct PrometheusEndpoint {
    _runtime: Runtime,
    page: watch::Sender<String>,
    prefix: String,
    tags: Vec<String>,
    run_labels: Vec<String>,
    /// The sum of the run's intervals.
    total: Stats,
}

impl PrometheusEndpoint {
    /// Begins the next run of a comparison.
    pub(crate) fn begin_run(&mut self, workload: &str, broker: &str) {
        self.run_labels = vec![label("workload", workload), label("broker", broker)];
        self.total = Stats::default();
    }

    pub fn update(&mut self, interval: &Interval) {
        let stats = &interval.stats;
        self.total += stats;
        let mut page = String::new();
        for (name, count) in [
            ("published", stats.sent),
            ("confirmed", stats.confirmed),
            ("nacked", stats.nacked),
            ("returned", stats.returned),
            ("consumed", stats.received),
            ("redelivered", stats.redelivered),
        ] {
            page += &self.heading(name, "gauge", &format!("Messages {name} in a second."));
            page += &self.sample(name, None, interval.rate(count));
        }
        for (name, help, times, total) in [
            ("latency_seconds", "From publish to delivery.", &stats.latency, &self.total.latency),
            (
                "confirm_latency_seconds",
                "From publish to confirm.",
                &stats.confirm_latency,
                &self.total.confirm_latency,
            ),
            ("round_trip_latency_seconds", "From call to reply.", &stats.round_trip, &self.total.round_trip),
        ] {
            page += &self.heading(name, "summary", help);
            for quantile in QUANTILES {
                let seconds =
                    if times.nanoseconds().is_empty() { f64::NAN } else { times.at_us(100.0 * quantile) / 1e6 };
                page += &self.sample(name, Some(label("quantile", &quantile.to_string())), seconds);
            }
            let count = total.nanoseconds().len() as f64;
            page += &self.sample(&format!("{name}_sum"), None, total.nanoseconds().mean() * count / 1e9);
            page += &self.sample(&format!("{name}_count"), None, count);
        }
        self.page.send_replace(page);
    }

    fn heading(&self, name: &str, kind: &str, help: &str) -> String {
        let prefix = &self.prefix;
        format!("# HELP {prefix}{name} {help}\n# TYPE {prefix}{name} {kind}\n")
    }

    fn sample(&self, name: &str, own_label: Option<String>, value: f64) -> String {
        let labels: Vec<_> = self.tags.iter().chain(&self.run_labels).cloned().chain(own_label).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        format!("{}{name}{labels} {value}\n", self.prefix)
    }
}

fn label(key: &str, value: &str) -> String {
    format!("{key}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn identifier(text: &str) -> Result<String, &'static str> {
    let is_valid =
        text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') && !text.starts_with(char::is_numeric);
    if is_valid { Ok(text.into()) } else { Err("a name has only letters, digits and _, and no digit at its start") }
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = key_and_value(text)?;
    if key.is_empty() || key.starts_with("__") || OWN_LABELS.contains(&key.as_str()) {
        return Err("the key is empty or reserved");
    }
    Ok((identifier(&key)?, value))
}

async fn accept(listener: TcpListener, path: Arc<str>, pages: watch::Receiver<String>) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                _ = tokio::spawn(tokio::time::timeout(
                    REQUEST_TIMEOUT,
                    answer(socket, Arc::clone(&path), pages.clone()),
                ))
            }
            Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
        }
    }
}

async fn answer(socket: TcpStream, path: Arc<str>, pages: watch::Receiver<String>) -> io::Result<()> {
    let respond = service_fn(|request: Request<_>| {
        let mut response = Response::new(String::new());
        if request.uri().path() == &*path {
            response.body_mut().clone_from(&pages.borrow());
            let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, format);
        } else {
            *response.status_mut() = StatusCode::NOT_FOUND;
        }
        std::future::ready(Ok::<_, Infallible>(response))
    });
    http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(socket), respond)
        .await
        .map_err(io::Error::other)
}
