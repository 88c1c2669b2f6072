//! A data directory that is in use, too new, torn or damaged.

use std::fs;

use crate::harness::{Broker, Stop, assert_same, eventually, numbered, on_each_broker_with, with_each_stop};

const SMALL_SEGMENTS: &[&str] = &["--segment-size", "64KiB"];

#[test]
fn a_directory_that_is_in_use_is_refused_to_a_second_broker_and_to_salvage() {
    on_each_broker_with(SMALL_SEGMENTS, |broker| {
        broker.connect().store("q", &["kept"]);
        let error_line = broker.refusal_to_start();
        assert!(error_line.contains(broker.data().path().to_str().unwrap()), "{error_line}");
        assert_ne!(broker.data().verify(&["--salvage"]).0, 0);
        broker.restart(Stop::Kill);
        assert_eq!(broker.connect().drain("q"), ["kept"]);
    });
}

#[test]
fn a_newer_format_is_refused_untouched() {
    on_each_broker_with(SMALL_SEGMENTS, |broker| {
        broker.connect().store("q", &["kept"]);
        broker.stop(Stop::Kill);
        let data = broker.data();
        let format = broker.data().path().join("format");
        assert_eq!(fs::read_to_string(&format).unwrap(), "springhare data 5\n");
        fs::write(&format, "springhare data 6\n").unwrap();
        let before = data.contents();

        let error_line = broker.refusal_to_start();
        assert!(error_line.contains("format"), "{error_line}");
        assert_ne!(data.verify(&["--salvage"]).0, 0);
        assert!(data.contents() == before, "the directory has changed");
    });
}

#[test]
fn verify_passes_an_intact_directory_and_leaves_it_as_it_is() {
    with_each_stop(SMALL_SEGMENTS, |broker, stop| {
        broker.connect().store("q", &numbered(100, 2000));
        broker.stop(stop);
        let before = broker.data().contents();
        broker.data().assert_intact();
        assert!(broker.data().contents() == before, "the directory has changed");
    });
}

#[test]
fn a_torn_tail_is_cut_off_and_the_log_goes_on() {
    for filler in [0, 0xa5] {
        on_each_broker_with(SMALL_SEGMENTS, |broker| {
            let mut client = broker.connect();
            client.store("q", &["first", "second"]);
            client.store("q", &["half of this is torn off"]);
            broker.stop(Stop::Kill);
            broker.data().corrupt_from("torn off", |rest| rest.fill(filler));

            broker.start_again(broker.shards());
            broker.connect().store("q", &["third"]);
            broker.stop(Stop::Kill);
            broker.data().assert_intact();
            broker.start_again(broker.shards());
            assert_eq!(broker.connect().drain("q"), ["first", "second", "third"]);
        });
    }
}

/// Stops the broker and flips a bit of the fifth of so many bodies. Returns the file's name and the other bodies.
fn damage_one_message(broker: &mut Broker, stop: Stop, count: usize) -> (String, Vec<String>) {
    let mut bodies = numbered(count, 1000);
    let mut client = broker.connect();
    for batch in bodies.chunks(count / 4) {
        client.store("q", batch);
    }
    client.close();
    broker.stop(stop);
    (broker.data().corrupt_from(&bodies.remove(4), |body| body[50] ^= 1), bodies)
}

fn names_the_place(report: &str, file: &str) -> bool {
    report.lines().any(|line| line.contains(file) && line.contains("offset"))
}

#[test]
fn verify_reports_damage_and_salvage_keeps_all_that_is_intact() {
    with_each_stop(SMALL_SEGMENTS, |broker, stop| {
        let (file, intact) = damage_one_message(broker, stop, 12);
        let (code, report) = broker.data().verify(&[]);
        assert!(code == 1 && names_the_place(&report, &file), "{code}: {report}");

        let (_, report) = broker.data().verify(&["--salvage"]);
        assert!(names_the_place(&report, &file), "{report}");
        broker.data().assert_intact();
        broker.start_again(broker.shards());
        assert_same(&broker.connect().drain("q"), &intact);
    });
}

#[test]
fn damage_that_recovery_meets_stops_the_start() {
    on_each_broker_with(SMALL_SEGMENTS, |broker| {
        let (file, _) = damage_one_message(broker, Stop::Kill, 12);
        let error_line = broker.refusal_to_start();
        assert!(names_the_place(&error_line, &file), "{error_line}");
    });
}

#[test]
fn damage_that_a_read_meets_is_logged_and_never_delivered() {
    on_each_broker_with(SMALL_SEGMENTS, |broker| {
        // Several segments, so that the damage lies in one that a start does not read.
        let (file, intact) = damage_one_message(broker, Stop::Clean, 300);
        broker.start_again(broker.shards());
        assert_same(&broker.connect().drain("q"), &intact);
        eventually("the damage is logged", || names_the_place(&broker.log(), &file));
    });
}
