//! Each second's figures as CSV and for Prometheus.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::broker::Springhare;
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

#[test]
fn a_wrong_flag_leaves_the_csv_file_alone() {
    let mock = Mock::start(Fault::None);
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "earlier").unwrap();
    for flags in ["-q 1 -A 2", "-qq", "-mpr -mt a=1,a=2"] {
        run(&mock.uri, &format!("{flags} -o {}", file.path().display())).refuses_with("error: ");
        assert_eq!(fs::read_to_string(&file).unwrap(), "earlier");
    }
}

#[test]
fn the_rows_cover_the_parts_of_a_second_at_the_end_of_the_warm_up_and_of_the_run() {
    let file = NamedTempFile::new().unwrap();
    let flags = format!("-r 100 --warm-up 0.4 -z 1.1 -o {}", file.path().display());
    let sent = run(&Mock::start(Fault::None).uri, &flags).passes().count("sent");
    let (mut began, mut published) = (0.0, 0.0);
    for row in csv::Reader::from_path(file.path()).unwrap().records().map(Result::unwrap) {
        let [end, rate] = [1, 2].map(|column| row[column].parse::<f64>().unwrap());
        published += rate * (end - began);
        began = end;
    }
    assert!((published - sent as f64).abs() < 3.0, "{published} of {sent}");
}

#[test]
fn the_round_trip_is_in_the_csv_file_and_in_the_metrics() {
    let broker = Springhare::start(1);
    let file = NamedTempFile::new().unwrap();
    let flags = format!("--rpc 1 -r 100 -z 60 {SERVE_METRICS} -o {}", file.path().display());
    let page = scrape_and_stop(spawn(&broker.uri, &flags));
    let count = page.lines().find_map(|line| line.strip_prefix("perftest_round_trip_latency_seconds_count "));
    assert!(count.is_some_and(|count| count != "0"), "{page}");
    let mut reader = csv::Reader::from_path(file.path()).unwrap();
    let column = reader.headers().unwrap().iter().position(|title| title == "median round trip latency (µs)").unwrap();
    assert!(reader.records().next().unwrap().unwrap()[column].parse::<f64>().unwrap() > 0.0);
}
