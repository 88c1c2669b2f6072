//! The program as a user runs it, against brokers that behave and brokers that do not.

mod amqp10;
mod broker;
mod compare;
mod failover;
mod mock;
mod monitoring;
mod mqtt;
mod program;
mod stomp;
mod streams;
mod tls;

use std::thread;
use std::time::{Duration, Instant};

use broker::Springhare;
use mock::{Fault, Mock};
use program::{Outcome, run, spawn, spawn_with};
use rustix::process::{Pid, Signal, kill_process};
use wire::amqp091::Properties;
use wire::value::Value;

fn against(fault: Fault, flags: &str) -> Outcome {
    run(&Mock::start(fault).uri, flags)
}

#[test]
fn springhare_passes_on_four_shards() {
    let broker = Springhare::start(4);
    let flags = "-x 4 -y 3 -u a,b,c -C 2000 -s 300 -c 100 -q 50 -A 10 --threads 2";
    let outcome = run(&broker.uri, flags).passes();
    assert_eq!(["confirmed", "received"].map(|row| outcome.count(row)), [8000, 24_000]);
}

#[test]
fn topic_bindings_deal_the_messages_out_over_the_queues() {
    let broker = Springhare::start(1);
    let flags =
        "-x 2 -y 3 -C 100 -t topic --bindings 30 --queue-pattern q-%d --queue-pattern-from 1 --queue-pattern-to 3";
    assert_eq!(run(&broker.uri, flags).passes().count("received"), 200);
    run(&broker.uri, &flags.replace("30", "31")).refuses_with("a multiple of the number of queues");
}

#[test]
fn every_call_gets_its_reply() {
    let broker = Springhare::start(2);
    let outcome = run(&broker.uri, "-x 2 -y 3 -u calls -C 200 -s 200000 --rpc 2").passes();
    assert_eq!(["sent", "replied"].map(|row| outcome.count(row)), [400; 2]);
    run(&broker.uri, "-y 2 -C 1 --rpc 1").refuses_with("exactly one queue");
}

#[test]
fn long_bodies_are_checked_like_short_ones_also_behind_short_leftovers() {
    let broker = Springhare::start(1);
    for size in [32_768, 131_065, 300_000] {
        run(&broker.uri, "-y 0 -u q -C 70").passes();
        let outcome = run(&broker.uri, &format!("-u q -C 100 -s {size} --delete")).passes();
        assert_eq!(["received", "foreign"].map(|row| outcome.count(row)), [170, 70]);
    }
}

#[test]
fn a_deleted_queue_leaves_nothing_for_the_next_run() {
    let broker = Springhare::start(1);
    run(&broker.uri, "-y 0 -u q -C 70 --delete").passes();
    assert_eq!(run(&broker.uri, "-u q -C 100").passes().count("foreign"), 0);
}

#[test]
fn a_fault_in_the_warm_up_fails_the_run() {
    against(Fault::Double, "-r 1000 --warm-up 0.3 -z 0.01").fails_with("error: 1 duplicated");
}

#[test]
fn a_shared_queue_passes_on_several_threads() {
    let outcome = against(Fault::None, "-x 3 -y 4 -u q -C 500 -c 20 --max-in-flight 30 --threads 3").passes();
    assert_eq!(["sent", "confirmed", "received"].map(|row| outcome.count(row)), [1500; 3]);
}

#[test]
fn without_a_queue_name_each_consumer_gets_every_message() {
    assert_eq!(against(Fault::None, "-x 2 -y 3 -C 50 -s 10000").passes().count("received"), 300);
}

#[test]
fn a_queue_pattern_spreads_producers_and_consumers() {
    let flags = "-x 5 -y 3 -C 100 --queue-pattern q-%d --queue-pattern-from 1 --queue-pattern-to 3";
    assert_eq!(against(Fault::None, flags).passes().count("received"), 500);
}

#[test]
fn leftovers_of_an_earlier_run_are_counted_apart() {
    let mock = Mock::start(Fault::None);
    run(&mock.uri, "-y 0 -u q -C 70").passes();
    let outcome = run(&mock.uri, "-u q -C 100").passes();
    assert_eq!((outcome.count("received"), outcome.count("foreign")), (170, 70));
}

#[test]
fn a_consumer_stops_at_its_count_and_acks_the_last_partial_batch() {
    let mock = Mock::start(Fault::None);
    assert_eq!(run(&mock.uri, "-D 25 -A 10 --max-in-flight 40").passes().count("received"), 25);
    assert_eq!(mock.state().acks, 3);
}

#[test]
fn a_slow_consumer_holds_the_producer_back() {
    let outcome = against(Fault::None, "-R 2 -z 0.3 --max-in-flight 20").passes();
    assert!((20..40).contains(&outcome.count("sent")), "{outcome:#?}");
    assert_eq!(outcome.count("received"), outcome.count("sent"));
}

#[test]
fn a_quiet_connection_sends_heartbeats() {
    let mock = Mock::start(Fault::None);
    run(&mock.uri, "-x 0 -b 1 -z 1.2").passes();
    assert!(mock.state().heartbeats > 0);
}

#[test]
fn ctrl_c_drains_and_sums_up() {
    let mock = Mock::start(Fault::None);
    let child = spawn(&mock.uri, "-R 1 -z 60 --max-in-flight 100");
    for _ in (0..3000).take_while(|_| mock.state().published < 100) {
        thread::sleep(Duration::from_millis(10));
    }
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let outcome = Outcome::of(child).passes();
    assert!((100..150).contains(&outcome.count("sent")), "{outcome:#?}");
    assert_eq!(outcome.count("received"), outcome.count("sent"));
}

#[test]
fn a_loss_fails_the_run() {
    against(Fault::Lose, "-y 2 -u q -C 100 --stall-timeout 1").fails_with("error: 1 lost");
}

#[test]
fn the_loss_of_the_last_message_in_one_of_several_queues_fails_the_run() {
    against(Fault::Lose, "-y 3 -t fanout -C 10 --stall-timeout 1").fails_with("error: 1 lost");
}

#[test]
fn a_duplicate_fails_the_run_even_at_another_consumer() {
    against(Fault::Double, "-y 2 -u q -C 100 --threads 3").fails_with("error: 1 duplicated");
}

#[test]
fn a_duplicate_of_the_last_message_fails_the_run() {
    against(Fault::Double, "-C 10").fails_with("error: 1 duplicated");
}

#[test]
fn reordering_fails_the_run() {
    against(Fault::Reorder, "-C 100").fails_with("error: 1 reordered");
}

#[test]
fn a_shortened_body_fails_the_run() {
    against(Fault::Truncate, "-C 100 -s 100").fails_with("error: 1 wrong");
}

#[test]
fn a_nack_fails_the_run() {
    against(Fault::Nack, "-C 100 -c 5").fails_with("error: 1 nacked");
}

#[test]
fn confirms_that_stop_are_a_stall() {
    let outcome = against(Fault::StopConfirming, "-c 5 -z 60 --stall-timeout 1");
    assert_eq!(outcome.fails_with("stalled: the broker confirmed nothing of producer 0").count("sent"), 14);
}

#[test]
fn a_lasting_block_is_a_stall_with_the_brokers_reason() {
    against(Fault::Block, "-r 1000 -z 60 --stall-timeout 1").fails_with("blocked producer 0 for 1s: low on memory");
}

#[test]
fn a_close_by_the_broker_is_quoted() {
    let reason = "producer 0: the broker closed the connection: 320 CONNECTION_FORCED - going down";
    let outcome = against(Fault::Shutdown, "-z 60 -c 1").fails_with(reason);
    assert!(outcome.output.contains("lost unknown"), "{outcome:#?}");
}

#[test]
fn a_refused_login_is_quoted() {
    let uri = Mock::start(Fault::None).uri.replace("//", "//guest:wrong@");
    run(&uri, "-C 1").fails_with("403 ACCESS_REFUSED");
}

#[test]
fn flags_that_would_deadlock_are_refused() {
    against(Fault::None, "-q 10 -A 20").refuses_with("--multi-ack-every is above --qos");
    against(Fault::None, "-q 10 -n 20").refuses_with("--ctxsize is above --qos");
    against(Fault::None, "-vr 0:1").refuses_with("needs a rate above 0");
}

#[test]
fn flags_that_would_be_ignored_are_refused() {
    let mock = Mock::start(Fault::None);
    for (flags, reason) in [
        ("-a -re false", "--nack"),
        ("-u q -qpf 1", "--queue-pattern"),
        ("-dcr", "needs --uris"),
        ("-u q -qq -qa x-queue-type=stream", "another x-queue-type"),
        ("-x 2 -m 10 --max-in-flight 19", "share of --max-in-flight"),
    ] {
        run(&mock.uri, &format!("-z 0.1 {flags}")).refuses_with(reason);
    }
}

#[test]
fn a_password_in_the_wrong_place_is_not_repeated() {
    let uri = Mock::start(Fault::None).uri.replace("//", "//guest:SECRET,@SECRET@");
    for flags in ["-H URI, URI", "COMPARE --workloads b=URI", "COMPARE --workload b=URI", "COMPARE --workload-file URI"]
    {
        let flags = flags.replace("COMPARE", "compare a=URI --out /dev/null").replace("URI", &uri);
        let outcome = Outcome::of(spawn_with(&[], &flags)).refuses_with("amqp://***");
        assert!(!outcome.errors.contains("SECRET"), "{outcome:#?}");
    }
}

#[test]
fn a_command_line_of_perftest_runs_as_it_is() {
    let mock = Mock::start(Fault::None);
    let flags = "-qp q-%d -qpf 1 -qpt 2 -x 2 -y 2 -ad false -qa x-max-length=99 x-queue-type=quorum -C 5 -mp priority=3,zone=eu";
    assert_eq!(Outcome::of(spawn_with(&["-h", &mock.uri], flags)).passes().count("received"), 10);
    let state = mock.state();
    let properties = Properties::decode(&state.properties).unwrap();
    assert_eq!((state.quorum_queues, properties.priority), (2, Some(3)));
    assert_eq!(properties.headers.unwrap().get("zone"), Some(Value::text("eu")));
    assert!(Outcome::of(spawn_with(&["-h"], "")).passes().output.contains("-qa"));
}

#[test]
fn a_flagged_redelivery_is_counted_apart_and_is_no_failure() {
    assert_eq!(against(Fault::Redeliver, "-C 100").passes().count("redelivered"), 1);
}

#[test]
fn transactions_are_committed_to_the_last_message() {
    let broker = Springhare::start(2);
    let outcome = run(&broker.uri, "-x 2 -u q -ad false -C 105 -m 10 -n 8 -A 3 -q 8 --max-in-flight 20").passes();
    assert_eq!(["confirmed", "received"].map(|row| outcome.count(row)), [210; 2]);
    assert_eq!(run(&broker.uri, "-u q -ad false -C 1").passes().count("foreign"), 0);
}

#[test]
fn an_open_transaction_is_no_stall_and_is_committed_at_the_end() {
    let broker = Springhare::start(1);
    let outcome = run(&broker.uri, "-m 1000 -r 20 -z 1.5 --stall-timeout 1").passes();
    assert!(outcome.count("sent") > 0);
    assert_eq!(outcome.count("received"), outcome.count("sent"));
}

#[test]
fn nacked_messages_come_again_unless_they_are_not_requeued() {
    let broker = Springhare::start(1);
    let outcome = run(&broker.uri, "--nack -q 5 -C 12000").passes();
    assert!(outcome.count("redelivered") > 0, "{outcome:#?}");
    assert_eq!(outcome.count("received") - outcome.count("redelivered"), 12_000);
    assert_eq!(run(&broker.uri, "-na -re false -q 5 -C 50").passes().count("received"), 50);
}

#[test]
fn a_consumer_takes_its_latency_for_each_message() {
    for latency in ["-L 20000", "-vl 20000:60 -vl 0:1"] {
        let mock = Mock::start(Fault::None);
        let began = Instant::now();
        run(&mock.uri, &format!("-C 11 {latency}")).passes();
        assert!(began.elapsed() >= Duration::from_millis(200));
        assert_eq!(mock.state().acks, 11);
    }
}

#[test]
fn sizes_and_rates_follow_their_steps() {
    let mock = Mock::start(Fault::None);
    // The second step of the sizes falls into the pause.
    run(&mock.uri, "-C 30 -vr 100:0.1 -vr 0:0.1 -vs 1:0.1 -vs 77:0.1 -vs 9000:0.2").passes();
    assert_eq!(Vec::from_iter(mock.state().sizes.clone()), [16, 9000]);
}
