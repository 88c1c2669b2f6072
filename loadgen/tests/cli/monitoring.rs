//! Each second's figures as CSV and for Prometheus.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::mock::{Fault, Mock};
use crate::program::{Outcome, run, spawn};

pub const SERVE_METRICS: &str = "-mpr -mpp 0";

/// Asks a running generator for its metrics until it has some, and then interrupts it.
pub fn scrape_and_stop(mut child: Child) -> String {
    let mut announcement = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut announcement).unwrap();
    let (address, path) = announcement.trim().split_once("http://").unwrap().1.split_once('/').unwrap();
    let scrape = |_| {
        thread::sleep(Duration::from_millis(100));
        let mut socket = TcpStream::connect(address).unwrap();
        write!(socket, "GET /{path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        Some(response).filter(|response| response.contains("# TYPE"))
    };
    let response = (0..300).find_map(scrape);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    Outcome::of(child);
    response.unwrap()
}

#[test]
fn the_csv_file_has_perftests_columns_and_keeps_the_id_as_text() {
    let file = NamedTempFile::new().unwrap();
    let flags = format!("-r 100 -c 5 -z 1.3 -d =a,\"b -o {}", file.path().display());
    run(&Mock::start(Fault::None).uri, &flags).passes();
    let mut reader = csv::Reader::from_path(file.path()).unwrap();
    let row = reader.records().next().unwrap().unwrap();
    let head = reader.headers().unwrap();
    let cell = |title| &row[head.iter().position(|it| it == title).unwrap()];
    assert_eq!([cell("id"), cell("returned (msg/s)")], ["'=a,\"b", ""]);
    for title in ["time (s)", "published (msg/s)", "median consumer latency (µs)", "99th p. confirm latency (µs)"] {
        assert!(cell(title).parse::<f64>().unwrap() > 0.0, "{row:?}");
    }
}

#[test]
fn a_csv_file_that_cannot_be_written_fails_the_run() {
    run(&Mock::start(Fault::None).uri, "-C 1 -o /dev/full").fails_with("cannot write /dev/full");
}

#[test]
fn prometheus_gets_rates_and_latencies_with_the_users_prefix_and_tags() {
    let mock = Mock::start(Fault::None);
    let page =
        scrape_and_stop(spawn(&mock.uri, &format!("-r 100 -z 60 {SERVE_METRICS} -mpe load -mpx my_ -mt site=a")));
    for series in [
        "my_consumed{site=\"a\"} ",
        "my_latency_seconds{site=\"a\",quantile=\"0.99\"} ",
        "my_latency_seconds_count{site=\"a\"} ",
    ] {
        let value = page.lines().find_map(|line| line.strip_prefix(series)).unwrap_or_else(|| panic!("{page}"));
        assert!(value.parse::<f64>().unwrap() > 0.0, "{page}");
    }
}
