//! `compare`, and the files that it leaves.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::broker::Springhare;
use crate::mock::{Fault, Mock};
use crate::program::{Outcome, spawn_with};

struct OutputDirectory(TempDir);

impl OutputDirectory {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn spawn(&self, brokers: &[(&str, &str)], flags: &str) -> Child {
        let brokers: Vec<_> = brokers.iter().map(|(name, uri)| format!("{name}={uri}")).collect();
        let mut arguments = vec!["compare", "--out", self.0.path().to_str().unwrap()];
        arguments.extend(brokers.iter().map(String::as_str));
        spawn_with(&arguments, &format!("--time 0.3 --warm-up 0 --repeats 1 {flags}"))
    }

    fn compare(&self, brokers: &[(&str, &str)], flags: &str) -> Outcome {
        Outcome::of(self.spawn(brokers, flags))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn results(&self) -> Value {
        serde_json::from_str(&self.read("results.json")).unwrap()
    }
}

#[test]
fn every_standard_workload_gives_figures_and_the_sweep_ends_at_saturation() {
    let broker = Springhare::start(1);
    let out = OutputDirectory::new();
    out.compare(&[("ours", &broker.uri)], "--time 0.5").passes();

    let results = out.results();
    let (fixed, sweep) = results["workloads"].as_array().unwrap().split_at(11);
    for case in fixed.iter().chain(sweep) {
        let name = case["name"].as_str().unwrap();
        let run = &case["series"][0]["runs"][0];
        for figure in ["messages_per_s", "p99_us", "cpu_us_per_message", "peak_resident_bytes"] {
            assert!(run[figure].as_f64() > Some(0.0), "{figure} of {case:#}");
        }
        assert!(out.read(&format!("{name}.ours.hgrm")).contains("1.000000000000"));
    }
    let keeps_up = |case: &Value| {
        case["series"][0]["runs"][0]["messages_per_s"].as_f64().unwrap() >= 0.95 * case["sweep_rate"].as_f64().unwrap()
    };
    assert_eq!(sweep.iter().position(|case| !keeps_up(case)), Some(sweep.len() - 1));
    assert!(!out.read("report.html").contains("NaN"));
}

#[test]
fn brokers_take_turns_and_none_is_always_first() {
    let a = Mock::start(Fault::None);
    let b = Mock::start(Fault::None);
    let outcome =
        OutputDirectory::new().compare(&[("a", &a.uri), ("b", &b.uri)], "--workloads latency --repeats 2").passes();
    let turns = outcome.errors.lines().filter_map(|line| line.split_once("/2 ")?.1.split_whitespace().next());
    assert_eq!(turns.collect::<Vec<_>>(), ["a", "b", "b", "a"]);
    assert!(outcome.output.contains("against b"), "{outcome:#?}");
    assert_eq!([a.state().queue_count(), b.state().queue_count()], [0, 0]);
}

#[test]
fn only_rabbitmq_needs_a_quorum_queue_to_sync() {
    let ours = Springhare::start(1);
    let theirs = Mock::start(Fault::None);
    let out = OutputDirectory::new();
    out.compare(&[("a", &ours.uri), ("b", &theirs.uri)], "--workloads durable,latency").passes();
    assert_eq!(theirs.state().quorum_queues, 1);
    assert!(!out.results()["workloads"][0]["series"][0]["flags"].as_str().unwrap().contains("quorum"));
    assert!(out.read("report.html").contains("Yes, on the quorum queues used here"));
}

#[test]
fn names_stay_text_and_credentials_stay_out() {
    let mock = Mock::start(Fault::None);
    let out = OutputDirectory::new();
    let uri = mock.uri.replace("//", "//guest:guest@");
    out.compare(&[("../<i>&", &uri)], "--workloads latency --note <i>").passes();
    for file in ["report.html", "latency.svg"] {
        let text = out.read(file);
        assert!(text.contains("../&lt;i&gt;&amp;"), "{text}");
        assert!(!["<i>", "<mock>", "guest"].iter().any(|raw| text.contains(raw)), "{text}");
    }
    assert!(!out.read("results.json").contains("guest"));
    assert!(out.read("latency...%2F%3Ci%3E%26.hgrm").contains("Total count"));
}

#[test]
fn a_broker_that_fails_a_check_gets_no_figure() {
    let good = Mock::start(Fault::None);
    let bad = Mock::start(Fault::Double);
    let out = OutputDirectory::new();
    out.compare(&[("good", &good.uri), ("bad", &bad.uri)], "--workloads latency")
        .fails_with("latency on bad: 1 duplicated");
    let runs = |broker: usize| out.results()["workloads"][0]["series"][broker]["runs"].as_array().unwrap().len();
    assert_eq!([runs(0), runs(1)], [1, 0]);
    assert!(out.read("report.html").contains("latency on bad: 1 duplicated"));
}

#[test]
fn ctrl_c_keeps_the_complete_runs_and_leaves_no_queue() {
    let mock = Mock::start(Fault::None);
    let out = OutputDirectory::new();
    let mut child = out.spawn(&[("a", &mock.uri)], "--workloads latency --repeats 1000");
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    Outcome::of(child).fails_with("interrupted");
    assert!(out.results()["workloads"][0]["series"][0]["runs"][0].is_object());
    assert_eq!(mock.state().queue_count(), 0);
}

#[test]
fn brokers_that_cannot_be_told_apart_or_reached_are_refused_before_any_run() {
    let mock = Mock::start(Fault::None);
    let out = OutputDirectory::new();
    let wrong_password = mock.uri.replace("//", "//guest:wrong@");
    out.compare(&[("a", &mock.uri), ("a", &mock.uri)], "").fails_with("the same name");
    out.compare(&[("", &mock.uri)], "").fails_with("1 to 40 bytes");
    out.compare(&[("a", &mock.uri), ("b", &wrong_password)], "").fails_with("b: the broker closed the connection: 403");
    assert_eq!(mock.state().published, 0);
}
