//! `compare`, and the files that it leaves.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::broker::Springhare;
use crate::mock::{Fault, Mock};
use crate::monitoring::{SERVE_METRICS, scrape_and_stop};
use crate::program::{Outcome, run, spawn_with};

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

    /// Writes a file of workloads, and returns the flag that names it.
    fn workload_file(&self, content: impl AsRef<[u8]>) -> String {
        let path = self.0.path().join("workloads.txt");
        fs::write(&path, content).unwrap();
        format!("--workload-file {}", path.display())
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
    let (fixed, sweep) = results["workloads"].as_array().unwrap().split_at(12);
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
    out.compare(&[("a", &mock.uri), ("a", &mock.uri)], "").refuses_with("the same name");
    out.compare(&[("", &mock.uri)], "").refuses_with("1 to 40 bytes");
    out.compare(&[("a", &mock.uri), ("b", &wrong_password)], "").fails_with("b: the broker closed the connection: 403");
    assert_eq!(mock.state().published, 0);
}

#[test]
fn a_broker_beside_itself_is_neither_better_nor_worse() {
    let broker = Springhare::start(1);
    let out = OutputDirectory::new();
    // At the usual 99 %, one ratio in a hundred would have a verdict by chance.
    let flags = "--workloads work-queue --time 0.2 --repeats 10 --confidence 99.9999";
    let outcome = out.compare(&[("a", &broker.uri), ("b", &broker.uri)], flags).passes();
    let results = out.results();
    assert_eq!(results["summary"].as_array().unwrap().len(), 2);
    for row in results["summary"].as_array().unwrap() {
        let Value::Object(ratio) = &row["ratios"][0] else { panic!("{row:#}") };
        assert_eq!(ratio["verdict"], "inconclusive");
        assert!(
            (ratio["interval"]["low"].as_f64().unwrap()..ratio["interval"]["high"].as_f64().unwrap()).contains(&1.0)
        );
    }
    for text in [outcome.output, out.read("report.html")] {
        assert!(text.contains("inconclusive (") && !text.contains("× better") && !text.contains("× worse"), "{text}");
    }
}

#[test]
fn one_run_or_a_missed_schedule_decides_nothing() {
    let mock = Mock::start(Fault::None);
    let out = OutputDirectory::new();
    let file = out.workload_file("once = -c 1 -R 100\nhopeless = -c 1 -r 100000000");
    let outcome = out.compare(&[("a", &mock.uri), ("b", &mock.uri)], &file).passes();
    let reason = |row: usize| out.results()["summary"][row]["ratios"][0]["reason"].clone();
    assert_eq!([reason(1), reason(2)], ["too-few-repeats", "missed-schedule"]);
    assert!(outcome.output.contains("inconclusive: missed schedule"), "{outcome:#?}");
}

#[test]
fn latency_on_quorum_queues_has_the_same_flags_for_all_and_times_the_confirms() {
    let (ours, theirs) = (Springhare::start(1), Mock::start(Fault::None));
    let out = OutputDirectory::new();
    out.compare(&[("a", &ours.uri), ("b", &theirs.uri)], "--workloads quorum-latency --time 1").passes();
    let results = out.results();
    assert_eq!(results["workloads"][0]["series"][0]["flags"], results["workloads"][0]["series"][1]["flags"]);
    assert_eq!(theirs.state().quorum_queues, 1);
    assert_eq!(results["summary"][3]["figure"], "confirm p99 µs");
    assert!(results["summary"][3]["values"][0].as_f64() > Some(0.0));
}

#[test]
fn own_workloads_run_on_queues_of_their_own() {
    let broker = Springhare::start(1);
    run(&broker.uri, "-y 0 -u orders -ad false -C 7").passes();
    let out = OutputDirectory::new();
    let file = out.workload_file("filed = -u orders -ad false -e amq.default -s 100  # the usual\n");
    let flags = format!("--workloads rpc {file} --workload flagged=-C50 -- -u orders -qq -m 5 -z 1");
    out.compare(&[("a", &broker.uri)], &flags).passes();
    let results = out.results();
    let names: Vec<_> = results["workloads"].as_array().unwrap().iter().map(|case| &case["name"]).collect();
    assert_eq!(names, ["rpc", "filed", "flagged", "custom"]);
    assert_eq!(run(&broker.uri, "-u orders -ad false -C 1").passes().count("foreign"), 7);
}

#[test]
fn a_file_means_the_same_however_an_editor_has_saved_it() {
    let mock = Mock::start(Fault::None);
    let text = "# Ours\ngröße = -s 100 \\\n  -C 3\n\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        text.into(),
        format!("\u{feff}{text}"),
        text.replace('\n', " \r\n"),
        text.replace('\n', "\r"),
        text.replace(' ', "\u{a0}"),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let out = OutputDirectory::new();
        out.compare(&[("a", &mock.uri)], &out.workload_file(content)).passes();
        assert_eq!(out.results()["workloads"][0]["name"], "größe");
    }
    let state = mock.state();
    assert_eq!((state.published, Vec::from_iter(state.sizes.clone())), (18, vec![100]));
}

#[test]
fn brokers_of_the_stream_protocol_get_the_workloads_for_streams() {
    let broker = Springhare::start(1);
    let out = OutputDirectory::new();
    let streams = [("a", broker.stream_uri.as_str())];
    out.compare(&streams, "").passes();
    let results = out.results();
    let names =
        Vec::from_iter(results["workloads"].as_array().unwrap().iter().map(|case| case["name"].as_str().unwrap()));
    assert_eq!(names, ["stream", "stream-readers", "stream-latency"]);
    assert!(results["brokers"][0]["version"].as_str().unwrap().starts_with("springhare "), "{results}");

    out.compare(&streams, "--workloads small").refuses_with("the workload small is not for RabbitMQ Stream");
    let both = [("a", broker.uri.as_str()), ("b", &broker.stream_uri)];
    out.compare(&both, "").refuses_with("so give your own");
    out.compare(&both, "-- -c 100 -na").refuses_with("--nack does not go with the stream protocol");
    out.compare(&both, "-- -c 100").passes();
}

#[test]
fn brokers_of_mqtt_and_of_stomp_get_their_own_workloads() {
    let broker = Springhare::start(1);
    let out = OutputDirectory::new();
    for (uri, protocol, count) in [(&broker.mqtt_uri, "mqtt", 4), (&broker.stomp_uri, "stomp", 3)] {
        out.compare(&[("a", uri)], "").passes();
        let results = out.results();
        let names = results["workloads"].as_array().unwrap().iter().map(|case| case["name"].as_str().unwrap());
        assert_eq!(Vec::from_iter(names.map(|name| name.starts_with(protocol))), vec![true; count]);
    }
}

#[test]
fn a_wrong_workload_refuses_with_its_line_before_any_run() {
    let mock = Mock::start(Fault::None);
    let out = OutputDirectory::new();
    for (content, reason) in [
        (&b"a = -C 1\n\nb = -s big"[..], "line 3: invalid value 'big' for '--size <BYTES>'"),
        (b"-x 2 -qa a=b", "line 1: expected NAME=FLAGS"),
        (b"a = -k 'open", "a quote is not closed"),
        (b"a = -q 1 -A 2", "above --qos"),
        (b"a = -y 0", "a consumer, confirms or transactions"),
        (b"a = -e amq.topic -t topic -k orders", "could reach existing queues"),
        (b"a = -qa x-dead-letter-exchange=dead", "could reach existing queues"),
        (b"a = -y 0 -c 10 -D 100", "-D would never be reached"),
        (b"a = -y 2 -D 10 -qp q%d -qpf 1 -qpt 2", "-D would never be reached"),
        (b"a = -C 1\na = -C 2", "two workloads are named a"),
        (b"gr\xf6\xdfe = -C 1", "not UTF-8"),
        (b"# nothing", "holds no workload"),
    ] {
        out.compare(&[("a", &mock.uri)], &out.workload_file(content)).refuses_with(reason);
    }
    assert_eq!(mock.state().published, 0);
}

#[test]
fn a_workloads_name_stays_text_in_every_output() {
    let mock = Mock::start(Fault::None);
    let out = OutputDirectory::new();
    let name = r#"@../<i>",\"#;
    out.compare(&[("a", &mock.uri)], &out.workload_file(format!("{name} = -r 100 -k '<i>'"))).passes();
    let page = out.read("report.html");
    assert!(page.contains(r"@../&lt;i&gt;&quot;,\") && !page.contains("<i>"), "{page}");
    let row = csv::Reader::from_reader(out.read("results.csv").as_bytes()).records().next().unwrap().unwrap();
    assert_eq!([&row[0], &row[1]], [&format!("'{name}"), "a"]);
    assert!(out.read("%40%2E%2E%2F%3Ci%3E%22%2C%5C.a.hgrm").contains("Total count"));

    let flags = format!("{} {SERVE_METRICS}", out.workload_file(format!("{name} = -r 100 -z 60")));
    let metrics = scrape_and_stop(out.spawn(&[("a", &mock.uri)], &flags));
    assert!(metrics.contains(r#"perftest_consumed{workload="@../<i>\",\\",broker="a"} "#), "{metrics}");
}

#[test]
fn the_default_time_reaches_the_last_step() {
    let mock = Mock::start(Fault::None);
    let out = OutputDirectory::new();
    out.compare(&[("a", &mock.uri)], &out.workload_file("peak - morning = -r 100 -vs 20:0.6 -vs 30:0.6")).passes();
    assert_eq!(Vec::from_iter(mock.state().sizes.clone())[..], [20, 30]);
}

#[test]
fn one_broker_can_be_compared_with_itself_in_another_protocol() {
    let broker = Springhare::start(1);
    let out = OutputDirectory::new();
    let brokers = [("old", broker.uri.as_str()), ("new", &broker.amqp10_uri())];
    out.compare(&brokers, "--workloads work-queue,rpc").passes();
    assert_eq!([0, 1].map(|index| out.results()["brokers"][index]["protocol"].clone()), ["AMQP 0-9-1", "AMQP 1.0"]);
    out.compare(&brokers, "-- -m 5").refuses_with("the workload custom on new: --ptxsize");
}
