//! Bad input shuts the link, session or connection that it came on, and harms nobody else.

use wire::amqp10::condition::*;
use wire::amqp10::*;

use super::frame_writer::{FrameWriter, data, encoded, section_of, sender};
use super::raw_client::{RawClient, Shutdown};
use crate::harness::methods::declare;
use crate::harness::{ConfiguredServer, eventually};

/// What a client with a sender on handle 0 writes, and what the broker must do about it.
struct Case {
    name: &'static str,
    write: fn(&mut FrameWriter),
    shuts: fn(String) -> Shutdown,
    condition: &'static str,
}

fn assert_refused(cases: &[Case]) {
    for shards in [1, 4] {
        let server = ConfiguredServer::running(&format!("shards = {shards}\nmax_message_size = 200000"));
        let address = server.addresses("amqp")[0];
        let mut owner = server.connect();
        owner.call(declare("q"));
        let mut bystander = RawClient::connect(address);
        bystander.attach_sender(0, "/queues/q");
        for case in cases {
            let mut client = RawClient::connect(address);
            client.attach_sender(0, "/queues/q");
            (case.write)(&mut client.out);
            eprintln!("with {}:", case.name);
            assert_eq!(client.await_shutdown(), (case.shuts)(case.condition.into()), "{}", case.name);
            bystander.publish(0, &data("good"));
            assert_eq!(owner.drain("q"), ["good"], "{}", case.name);
        }
    }
}

/// A map with one entry, whose value is given encoded.
fn map_with(value: &[u8]) -> Vec<u8> {
    let write = |map: &mut Compound<'_>| {
        map.push(&Value::Symbol("x-key"));
        map.element().extend(value);
    };
    ValueBuf::with(|out| put_map(out, write)).into_bytes()
}

fn nested_lists(depth: usize) -> Vec<u8> {
    let wrap =
        |inner: Vec<u8>, _| ValueBuf::with(|out| put_list(out, |list| list.element().extend(inner))).into_bytes();
    (0..depth).fold(vec![0x40], wrap)
}

/// An array of four billion nulls.
const HUGE_ARRAY: &[u8] = b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40";
/// A list that announces four billion elements and has one.
const HUGE_LIST: &[u8] = b"\xd0\0\0\0\x05\xff\xff\xff\xff\x40";

fn attach_with_property(out: &mut FrameWriter, value: &[u8]) {
    let properties = ValueBuf::with(|out| out.extend(map_with(value)));
    out.put(&Attach { properties: properties.as_map(), ..sender(1, "/queues/q") });
}

fn send_with_annotation(out: &mut FrameWriter, value: &[u8]) {
    out.send_settled(0, &[&[0x00, 0x53, section::MESSAGE_ANNOTATIONS][..], &map_with(value), &data("bad")].concat());
}

#[test]
fn a_malformed_frame_closes_the_connection() {
    let case = |name, write, condition| Case { name, write, shuts: Shutdown::Connection, condition };
    assert_refused(&[
        case("a huge frame", |out| out.bytes.extend(b"\x7f\xff\xff\xff\x02\0\0\0"), FRAMING_ERROR),
        case("a frame just too large", |out| out.send(0, &data(vec![0; 131_072])), FRAMING_ERROR),
        case("a frame smaller than its header", |out| out.bytes.extend(b"\0\0\0\x04\x02\0\0\0"), FRAMING_ERROR),
        case("an unknown performative", |out| out.put_body(b"\x00\x53\x99\x45"), DECODE_ERROR),
        case("a transfer without fields", |out| out.put_body(b"\x00\x53\x14\x45"), DECODE_ERROR),
        case("deep nesting", |out| attach_with_property(out, &nested_lists(2000)), DECODE_ERROR),
        case("a huge array", |out| attach_with_property(out, HUGE_ARRAY), DECODE_ERROR),
        case("a huge list", |out| attach_with_property(out, HUGE_LIST), DECODE_ERROR),
        case("endless descriptors", |out| attach_with_property(out, &[0; 100_000]), DECODE_ERROR),
    ]);
}

#[test]
fn a_malformed_message_detaches_the_link() {
    let case = |name, write| Case { name, write, shuts: Shutdown::Link, condition: DECODE_ERROR };
    assert_refused(&[
        case("a header after the body", |out| {
            out.send_settled(0, &[data("bad"), encoded(&Header::default())].concat())
        }),
        case("two values", |out| out.send_settled(0, &section_of(section::AMQP_VALUE, Value::Null).repeat(2))),
        case("a truncated body", |out| out.send_settled(0, &data("truncated")[..8])),
        case("a string as data", |out| out.send_settled(0, &section_of(section::DATA, Value::String("bad")))),
        case("deep nesting", |out| send_with_annotation(out, &nested_lists(2000))),
        case("a huge array", |out| send_with_annotation(out, HUGE_ARRAY)),
        case("a huge list", |out| send_with_annotation(out, HUGE_LIST)),
    ]);
}

#[test]
fn a_wrong_handle_or_an_endless_delivery_ends_the_session() {
    let case = |name, write, condition| Case { name, write, shuts: Shutdown::Session, condition };
    let endless = |out: &mut FrameWriter| {
        let first = Transfer { more: true, ..out.next_delivery(0) };
        for _ in 0..5 {
            out.transfer(first, &data(vec![0; 100_000]));
        }
    };
    assert_refused(&[
        case("a transfer without a link", |out| out.send(3, &data("bad")), UNATTACHED_HANDLE),
        case("a flow without a link", |out| out.grant(3, 0, 1), UNATTACHED_HANDLE),
        case("a second link on a handle", |out| out.put(&sender(0, "/queues/q")), HANDLE_IN_USE),
        case("an endless delivery", endless, MESSAGE_SIZE_EXCEEDED),
    ]);
}

#[test]
fn a_sender_that_ignores_its_credit_under_an_alarm_is_detached_and_its_session_goes_on() {
    let server = ConfiguredServer::running("");
    server.connect().store("q", &["earlier"]);
    server.connect().call(declare("other"));
    let mut client = RawClient::connect(server.addresses("amqp")[0]);
    client.attach_sender(0, "/queues/other");
    server.ctl("set_disk_free_limit 1000000GB").unwrap();
    eventually("the alarm is raised", || server.api("guest:guest", "nodes")[0]["disk_free_alarm"] == true);
    for _ in 0..10_000 {
        client.out.send_settled(0, &data("x"));
    }
    assert_eq!(client.await_shutdown(), Shutdown::Link(TRANSFER_LIMIT_EXCEEDED.into()));
    client.attach_receiver(1, "/queues/q", 1);
    assert_eq!(client.delivery().text(), "earlier");
}
