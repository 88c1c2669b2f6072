//! `amqp10://`, against springhare.

use crate::broker::Springhare;
use crate::program::{Outcome, run, spawn_with};

fn against_springhare(flags: &str) -> Outcome {
    run(&Springhare::start(1).amqp10_uri(), flags)
}

#[test]
fn confirmed_messages_pass_through_shared_queues_on_four_shards() {
    let flags = "-x 4 -y 3 -u a,b,c -C 2000 -s 300 -c 100 -q 50 -A 10 --threads 2";
    let outcome = run(&Springhare::start(4).amqp10_uri(), flags).passes();
    assert_eq!(["confirmed", "received"].map(|row| outcome.count(row)), [8000, 24_000]);
}

#[test]
fn credit_is_renewed_for_every_kind_of_consumer() {
    let broker = Springhare::start(1);
    for flags in ["-a", "-a -q 7", "-q 1", "-q 10 -A 10", "-q 10 -A 7", "-u q -qq -c 50 -q 20"] {
        assert_eq!(run(&broker.amqp10_uri(), &format!("-C 1000 {flags}")).passes().count("received"), 1000, "{flags}");
    }
}

#[test]
fn bodies_of_any_size_pass_in_as_many_frames_as_they_need() {
    let broker = Springhare::start(1);
    for size in [255, 256, 131_031, 131_032, 8_000_000] {
        assert_eq!(run(&broker.amqp10_uri(), &format!("-C 5 -c 2 -s {size}")).passes().count("received"), 5);
    }
}

#[test]
fn with_topic_bindings_each_message_has_its_own_address() {
    let flags =
        "-x 2 -y 3 -C 100 -t topic --bindings 30 --queue-pattern q-%d --queue-pattern-from 1 --queue-pattern-to 3";
    assert_eq!(against_springhare(flags).passes().count("received"), 200);
}

#[test]
fn every_call_gets_its_reply() {
    let outcome = against_springhare("-x 2 -y 3 -u calls -C 100 -s 200000 --rpc 2").passes();
    assert_eq!(["sent", "replied"].map(|row| outcome.count(row)), [200; 2]);
}

#[test]
fn released_messages_come_again_and_rejected_ones_do_not() {
    let broker = Springhare::start(1);
    let flags = "-u q -ad false -C 100 -na";
    assert!(run(&broker.amqp10_uri(), &format!("{flags} -r 500 --delete")).passes().count("redelivered") > 0);
    let outcome = run(&broker.amqp10_uri(), &format!("{flags} -re false -A 7")).passes();
    assert_eq!(["received", "redelivered"].map(|row| outcome.count(row)), [100, 0]);
    assert_eq!(run(&broker.uri, "-u q -ad false -C 1").passes().count("foreign"), 0);
}

#[test]
fn unroutable_messages_count_as_returned_and_refused_ones_as_nacked() {
    assert_eq!(against_springhare("-y 0 -C 50 -c 10 -f mandatory").passes().count("returned"), 50);
    against_springhare("-y 0 -u q -qa x-max-length=5,x-overflow=reject-publish -C 20 -c 1").fails_with("15 nacked");
}

#[test]
fn messages_pass_between_the_protocols() {
    let broker = Springhare::start(1);
    let properties = "-mp priority=5,expiration=900000,type=order,replyTo=a/b,userId=guest,tenant=7";
    for (first, second) in [(&broker.uri, &broker.amqp10_uri()), (&broker.amqp10_uri(), &broker.uri)] {
        run(first, &format!("-y 0 -u q -C 70 {properties}")).passes();
        let outcome = run(second, "-u q -C 100 --delete").passes();
        assert_eq!(["received", "foreign"].map(|row| outcome.count(row)), [170, 70]);
    }
}

#[test]
fn a_queue_may_go_with_its_last_consumer_while_a_producer_is_attached_to_it() {
    let outcome = against_springhare("-u q -e amq.default -D 25 -C 2000 -r 5000 -c 100").passes();
    assert_eq!(outcome.count("received"), 25);
}

#[test]
fn the_brokers_reason_for_a_close_is_shown() {
    against_springhare("-y 0 -C 1 -c 1 -s 20000000").fails_with("amqp:link:message-size-exceeded");
    against_springhare("-y 0 -C 1 -e amq.default -k missing").fails_with("closed the link: amqp:not-found");
}

#[test]
fn flags_without_a_meaning_are_refused() {
    let broker = Springhare::start(1);
    for (flags, reason) in [
        ("-m 5", "no transactions in AMQP 1.0"),
        ("-n 5", "no transactions in AMQP 1.0"),
        ("-f mandatory", "needs --confirm"),
        ("-mp clusterId=a", "no message property clusterId"),
        ("-mp expiration=soon", "expiration must be from 0"),
    ] {
        run(&broker.amqp10_uri(), &format!("-C 1 {flags}")).refuses_with(reason);
    }
    let mixed = format!("{},{}", broker.uri, broker.amqp10_uri());
    Outcome::of(spawn_with(&["-H", &mixed], "-C 1")).refuses_with("must have one protocol");
}
