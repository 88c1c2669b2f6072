//! `mqtt://`, against springhare.

use crate::broker::Springhare;
use crate::failover::{in_doubt, mortal_node};
use crate::program::{Outcome, run, spawn_with};

#[test]
fn every_subscriber_gets_every_message_in_each_version_and_at_each_qos() {
    let broker = Springhare::start(2);
    for version in ["3.1", "3.1.1", "5"] {
        for (qos, confirmed) in [(0, 0), (1, 300), (2, 300)] {
            let flags = format!("--mqtt-version {version} --mqtt-qos {qos} -x 2 -y 3 -C 150 --max-in-flight 100");
            let outcome = run(&broker.mqtt_uri, &flags).passes();
            assert_eq!(["confirmed", "received"].map(|row| outcome.count(row)), [confirmed, 900], "{flags}");
        }
    }
}

#[test]
fn producers_take_the_topics_in_turn() {
    let broker = Springhare::start(2);
    for (flags, received) in [
        ("-x 4 -y 2 -u a/b,a.b,c -C 200 -c 20 -q 5 -f persistent --threads 2", 1600),
        ("-x 2 -y 4 -qp t/%d -qpf 1 -qpt 2 -C 200 -mp contentType=text/plain,replyTo=r,tenant=7 -b 1", 800),
        ("-C 5 -s 1000000 -c 2", 5),
    ] {
        assert_eq!(run(&broker.mqtt_uri, flags).passes().count("received"), received, "{flags}");
    }
}

#[test]
fn a_subscriber_whose_node_dies_finds_its_session_on_another() {
    let broker = Springhare::start(1);
    for qos in [1, 2] {
        let uris = [mortal_node(&broker.mqtt_uri, 100_000), broker.mqtt_uri.clone()].join(",");
        let flags = format!("-cri 0.01 -s 5000 -C 100 -c 7 -f persistent --mqtt-qos {qos}");
        let outcome = Outcome::of(spawn_with(&["--uris", &uris], &flags)).passes();
        assert_eq!((outcome.count("received") - outcome.count("redelivered"), in_doubt(&outcome)), (100, 0));
    }
}

#[test]
fn a_refused_login_is_reported_with_its_reason() {
    let broker = Springhare::start(1);
    run(&broker.mqtt_uri.replace("://", "://guest:wrong@"), "-C 1").fails_with("CONNACK with the code 0x86");
}

#[test]
fn flags_without_a_meaning_in_mqtt_are_refused() {
    let in_3_1 = "--mqtt-version 3.1 -mp a=b";
    for flags in ["-t fanout", "-na", "-A 5", "-m 5", "-qa a=b", "-u a/+", "-c 1 --mqtt-qos 0", "-a -q 5", in_3_1] {
        run("mqtt://127.0.0.1:0", &format!("-C 1 {flags}")).refuses_with("does not go with MQTT");
    }
    run("amqp://127.0.0.1:0", "-C 1 --mqtt-qos 1").refuses_with("need an mqtt:// URI");
}
