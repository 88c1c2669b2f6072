//! QoS 2 in both directions, with the broker killed at each step of the handshake.

use std::collections::BTreeSet;

use serde_json::json;
use wire::mqtt::AckKind::{PubComp, PubRec, PubRel};
use wire::mqtt::{Ack, Packet, ReasonCode};

use super::device::*;
use crate::harness::{Broker, Stop, numbered};

/// The last packet of a handshake before the broker is killed. Each step has a session of its own.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Step {
    Publish,
    Record,
    Release,
    Complete,
}

const STEPS: [Step; 4] = [Step::Publish, Step::Record, Step::Release, Step::Complete];

fn name(step: Step) -> String {
    format!("{step:?}")
}

#[test]
fn a_message_from_a_publisher_is_routed_once_wherever_its_handshake_is_cut() {
    let mut broker = start_broker();
    lasting("reader").subscribed(&broker, "in/+", QOS_1).disconnect();
    let sent = |step| message(&format!("in/{step:?}"), QOS_2, &name(step)).numbered(9);
    let _connected = STEPS.map(|step| {
        let mut publisher = lasting(&name(step)).at(&broker);
        publisher.post(&sent(step));
        publisher.client.flush().unwrap();
        if step >= Step::Record {
            publisher.await_ack(PubRec, 9);
        }
        if step >= Step::Release {
            publisher.send_ack(PubRel, 9);
        }
        if step == Step::Complete {
            publisher.await_ack(PubComp, 9);
        }
        publisher
    });
    broker.restart(Stop::Kill);

    for step in STEPS {
        let mut publisher = lasting(&name(step)).at(&broker);
        // A publisher whose PUBREC was lost on its way repeats the PUBLISH too.
        if step <= Step::Record {
            publisher.post(&sent(step).repeated());
            assert_eq!(publisher.await_ack(PubRec, 9), ReasonCode::Success);
        }
        if step < Step::Complete {
            publisher.send_ack(PubRel, 9);
            publisher.await_ack(PubComp, 9);
        }
        publisher.publish(message("in/next", QOS_2, "next").numbered(9));
    }
    clean("p").at(&broker).publish_all("in/end", QOS_1, &[END]);
    let mut texts = lasting("reader").at(&broker).texts();
    texts.sort();
    assert_eq!(texts, ["Complete", "Publish", "Record", "Release", "next", "next", "next", "next"]);
}

/// A subscriber's own part of its session, which it keeps from one connection to the next.
#[derive(Default)]
pub struct Receiver {
    unreleased: BTreeSet<u16>,
    pub texts: Vec<String>,
}

impl Receiver {
    /// Takes one packet as the specification asks.
    #[track_caller]
    fn step(&mut self, device: &mut Device) {
        match device.client.receive().unwrap().packet() {
            Packet::Publish(publish) => {
                if self.unreleased.insert(publish.head.packet_id) {
                    self.texts.push(String::from_utf8_lossy(publish.payload).into());
                }
                device.client.send(Packet::Ack(Ack::new(PubRec, publish.head.packet_id, ReasonCode::Success)));
            }
            Packet::Ack(Ack { kind: PubRel, packet_id, .. }) => {
                self.unreleased.remove(&packet_id);
                device.client.send(Packet::Ack(Ack::new(PubComp, packet_id, ReasonCode::Success)));
            }
            other => panic!("unexpected {other:?}"),
        }
    }

    #[track_caller]
    pub fn take_up_to(&mut self, count: usize, device: &mut Device) {
        while self.texts.len() < count {
            self.step(device);
        }
    }
}

#[test]
fn a_message_to_a_subscriber_arrives_once_wherever_its_handshake_is_cut() {
    let mut broker = start_broker();
    let mut subscribers =
        STEPS.map(|step| (step, lasting(&name(step)).subscribed(&broker, "t", QOS_2), Receiver::default()));
    clean("p").at(&broker).publish_all("t", QOS_2, &["once"]);
    for (step, device, receiver) in &mut subscribers {
        receiver.step(device);
        match step {
            Step::Publish => {}
            Step::Record => device.client.flush().unwrap(),
            Step::Release => receiver.step(device),
            Step::Complete => {
                receiver.step(device);
                device.ping();
            }
        }
    }
    broker.restart(Stop::Kill);

    clean("p").at(&broker).publish_all("t", QOS_2, &[END]);
    for (step, _, mut receiver) in subscribers {
        receiver.take_up_to(2, &mut lasting(&name(step)).at(&broker));
        assert_eq!(receiver.texts, ["once", END], "{step:?}");
    }
}

#[test]
fn a_backlog_arrives_once_and_in_order_through_kills_and_lost_connections() {
    let mut broker = start_broker();
    lasting("d").subscribed(&broker, "t", QOS_2).disconnect();
    let texts = numbered(120, 8);
    publish_together(&broker, &texts);
    let mut receiver = Receiver::default();
    for count in [7, 30, 31, 64, 90, 120] {
        let mut device = lasting("d").at(&broker);
        receiver.take_up_to(count, &mut device);
        if count % 30 == 0 {
            broker.restart(Stop::Kill);
        }
    }
    clean("p").at(&broker).publish_all("t", QOS_2, &[END]);
    receiver.take_up_to(121, &mut lasting("d").at(&broker));
    assert_eq!(receiver.texts, [&texts[..], &[END.into()]].concat());
}

fn publish_together(broker: &Broker, texts: &[String]) {
    let mut publisher = lasting("p").at(broker);
    for packet_id in Vec::from_iter(texts.iter().map(|text| publisher.post(&message("t", QOS_2, text)))) {
        assert_eq!(publisher.await_ack(PubRec, packet_id), ReasonCode::Success);
    }
}

#[test]
fn a_clean_start_forgets_the_identifiers_that_were_not_released() {
    let broker = start_broker();
    let mut reader = clean("reader").subscribed(&broker, "t", QOS_1);
    let mut publisher = lasting("p").at(&broker);
    publisher.post(&message("t", QOS_2, "first").numbered(1));
    publisher.await_ack(PubRec, 1);
    let mut publisher = clean("p").at(&broker);
    publisher.send_ack(PubRel, 2);
    assert_eq!(publisher.await_ack(PubComp, 2), ReasonCode::PacketIdentifierNotFound);
    publisher.publish_all("t", QOS_2, &["second", END]);
    assert_eq!(reader.texts(), ["first", "second"]);
}

#[test]
fn a_message_that_was_lost_on_its_way_comes_again_after_one_that_was_sent_at_qos_1() {
    let broker = start_broker();
    let mut publisher = clean("p").at(&broker);
    // In the second round, the first message comes again under a subscription that has been raised to QoS 2.
    for (client_id, later_qos) in [("same", QOS_1), ("raised", QOS_2)] {
        let mut device = lasting(client_id).subscribed(&broker, "low", QOS_1);
        device.subscribe("high", QOS_2);
        publisher.publish_all("low", QOS_2, &["first"]);
        publisher.publish_all("high", QOS_2, &["second"]);
        let (_, lost) = (device.receive(), device.receive());
        device.subscribe("low", later_qos);
        device.vanish();

        publisher.publish_all("high", QOS_2, &[END]);
        let mut device = lasting(client_id).at(&broker);
        let got = [device.receive(), device.receive()];
        assert!(got.contains(&lost.repeated()), "{got:?}");
    }
}

#[test]
fn a_message_that_was_lost_on_its_way_comes_again_even_if_a_retry_delay_lets_others_pass_it() {
    let broker = start_broker();
    let definition = json!({ "delayed-retry-type": "all", "delayed-retry-min": 500 });
    broker.api().put("policies/%2F/retries", json!({ "pattern": "^mqtt-subscription-", "definition": definition }));
    let (mut device, mut publisher) = (lasting("d").subscribed(&broker, "t", QOS_2), clean("p").at(&broker));
    publisher.publish_all("t", QOS_2, &["lost"]);
    device.receive();
    device.vanish();
    publisher.publish_all("t", QOS_2, &["new"]);

    let mut receiver = Receiver::default();
    receiver.take_up_to(2, &mut lasting("d").at(&broker));
    receiver.texts.sort();
    assert_eq!(receiver.texts, ["lost", "new"]);
}

#[test]
fn a_message_whose_refusal_its_publisher_has_missed_is_taken_when_it_comes_again() {
    let mut broker = start_broker();
    let definition = json!({ "max-length-bytes": 100, "overflow": "reject-publish" });
    broker.api().put("policies/%2F/short", json!({ "pattern": "^mqtt-subscription-", "definition": definition }));
    lasting("d").subscribed(&broker, "t", QOS_1).disconnect();
    let large = "x".repeat(200);
    let messages = [message("t", QOS_2, &large).numbered(1), message("t", QOS_2, "small").numbered(2)];
    let mut publisher = lasting("p").at(&broker);
    for message in &messages {
        publisher.post(message);
    }
    publisher.vanish();
    broker.api().delete("policies/%2F/short");
    broker.restart(Stop::Kill);

    let mut publisher = lasting("p").at(&broker);
    for message in messages {
        assert_eq!(publisher.publish(message.repeated()), ReasonCode::Success);
    }
    publisher.publish_all("t", QOS_1, &[END]);
    assert_eq!(lasting("d").at(&broker).texts(), ["small", &large]);
}
