//! `stomp://`, against springhare.

use crate::broker::Springhare;
use crate::failover::{in_doubt, mortal_node};
use crate::program::{Outcome, run, spawn_with};

#[test]
fn consumers_share_a_named_queue_and_each_get_all_of_a_topic() {
    let broker = Springhare::start(2);
    for (flags, counts) in [
        ("-C 5000 -y 3 -a", [0, 15_000]),
        ("-x 4 -y 3 -u a,b/c -C 500 -s 300 -c 100 -q 50 -f persistent --threads 2", [2000, 2000]),
        ("-x 2 -y 4 -qp q-%d -qpf 1 -qpt 2 -C 500 -q 50 -A 10 -mp contentType=text/plain,tenant=a:b", [0, 1000]),
        ("-u safe -qq -C 100 -m 7 -b 1 --delete", [100, 100]),
        ("-u slow -C 20 -s 1000000 -L 1000 -na -re false", [0, 20]),
    ] {
        let outcome = run(&broker.stomp_uri, flags).passes();
        assert_eq!(["confirmed", "received"].map(|row| outcome.count(row)), counts, "{flags}");
    }
}

#[test]
fn a_named_queue_stays_unless_it_is_to_be_deleted() {
    let broker = Springhare::start(1);
    let foreign = |flags: &str| run(&broker.stomp_uri, &format!("-u q {flags}")).passes().count("foreign");
    assert_eq!(foreign("-y 0 -C 70 -c 10"), 0);
    assert_eq!(foreign("-p -C 1"), 70);
    assert_eq!(foreign("-y 0 -C 70 -c 10 --delete"), 0);
    assert_eq!(foreign("-C 1"), 0);
}

#[test]
fn a_message_that_a_full_queue_drops_fails_the_run() {
    let broker = Springhare::start(1);
    run(&broker.stomp_uri, "-u q -qa x-max-length=1 -q 1 -L 50000 -C 20 --stall-timeout 1").fails_with(" lost");
}

#[test]
fn a_consumer_whose_node_dies_goes_on_through_another() {
    let broker = Springhare::start(1);
    let uris = [mortal_node(&broker.stomp_uri, 100_000), broker.stomp_uri.clone()].join(",");
    let flags = "-cri 0.01 -u q -s 5000 -C 200 -c 7 -f persistent";
    let outcome = Outcome::of(spawn_with(&["--uris", &uris], flags)).passes();
    assert_eq!((outcome.count("received") - outcome.count("redelivered"), in_doubt(&outcome)), (200, 0));
}

#[test]
fn flags_without_a_meaning_in_stomp_are_refused() {
    for flags in ["-e orders", "--rpc 1", "-n 5", "-qq", "-u q -ad true", "-u a,b -A 5", "-mp clusterId=a"] {
        run("stomp://127.0.0.1:0", &format!("-C 1 {flags}")).refuses_with("does not go with STOMP");
    }
}
