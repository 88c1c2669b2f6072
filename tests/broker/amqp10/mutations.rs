//! Valid conversations with random changes, from a fixed seed.

use std::net::SocketAddr;

use fastrand::Rng;
use springhare::frontend::FRAME_MAX_BYTES;
use wire::amqp10::*;

use super::bare_message::bare_messages;
use super::frame_writer::{FrameWriter, data, durable, encoded, receiver, section_of, sender};
use super::library_client::{LibraryClient, message};
use super::raw_client::RawClient;
use crate::harness::{Broker, Stop, eventually, table};

const CONVERSATIONS: usize = 2000;
/// Format codes and extreme numbers, which get further into a decoder than other bytes do.
const SPECIAL_BYTES: &[u8] =
    b"\x00\x01\x02\x40\x41\x42\x43\x45\x52\x53\x70\x7f\x80\xa0\xa1\xa3\xc0\xc1\xd0\xe0\xf0\xff";

/// The frames of some conversations, each in a session that has begun.
fn conversations() -> Vec<Vec<Vec<u8>>> {
    let annotations = ValueBuf::fields([("x-opt-key", Value::Long(1)), ("x-delay", Value::Int(1))]);
    let publish = |out: &mut FrameWriter| {
        out.put(&sender(0, "/exchanges/amq.fanout/key"));
        out.put(&Attach { target: Some(TargetOrCoordinator::Target(Target::default())), ..sender(1, "") });
        for bare in &bare_messages()[1..] {
            out.send(0, &durable(bare));
        }
        let header = Header { priority: Some(3), ttl: Some(1000), ..Header::default() };
        let properties = MessageProperties {
            message_id: Value::Uuid([1; 16]),
            user_id: Some(b"guest"),
            to: Some("/queues/classic"),
            reply_to: Some("/queues/quorum"),
            creation_time: Some(1),
            ..MessageProperties::default()
        };
        let annotations = section_of(section::MESSAGE_ANNOTATIONS, annotations.as_value());
        let whole = [encoded(&header), annotations, encoded(&properties), data("body")].concat();
        out.send_settled(1, &whole);
        let first = out.next_delivery(0);
        out.transfer(Transfer { more: true, ..first }, &whole[..9]);
        out.transfer(Transfer::default(), &whole[9..]);
    };
    let consume = |out: &mut FrameWriter| {
        out.put(&receiver(0, "/queues/quorum"));
        out.put(&receiver(1, "/queues/classic"));
        out.grant(0, 0, 3);
        out.put(&Flow { drain: true, echo: true, ..out.flow(1, 0, 3) });
        let modified =
            Modified { delivery_failed: true, message_annotations: annotations.as_map(), ..Default::default() };
        out.settle(0, DeliveryState::Modified(modified));
        out.settle(1, DeliveryState::Rejected(Rejected::default()));
        out.settle(2, DeliveryState::Released);
        out.put(&Disposition {
            role: Role::Receiver,
            last: Some(1000),
            settled: true,
            state: Some(DeliveryState::Accepted),
            ..Disposition::default()
        });
    };
    let manage = |out: &mut FrameWriter| {
        let arguments = ValueBuf::map([(Value::String("x-max-length"), Value::Long(5))]);
        let fields = [("exclusive", Value::Bool(true)), ("arguments", arguments.as_value())];
        let queue = ValueBuf::map(fields.map(|(key, value)| (Value::String(key), value)));
        out.attach_management();
        out.request("PUT", "/queues/a%20b", queue.as_value());
        out.request("GET", "/bindings?src=amq.fanout&dstq=a%20b&key=", Value::Null);
        out.request("DELETE", "/queues/a%20b/messages", Value::Null);
        let source = Source { dynamic: true, capabilities: Value::Symbol("temporary-queue"), ..Source::default() };
        out.put(&Attach { source: Some(source), ..receiver(2, "") });
    };
    let frames_of = |write: &dyn Fn(&mut FrameWriter)| {
        let mut out = FrameWriter::default();
        write(&mut out);
        out.put(&Detach { handle: 0, closed: true, error: None });
        out.put(&End::default());
        out.put(&Close::default());
        let mut rest = &out.bytes[..];
        Vec::from_iter(std::iter::from_fn(|| {
            let size = Frame::parse(rest, u32::MAX).unwrap()?.size;
            rest.split_off(..size).map(<[u8]>::to_vec)
        }))
    };
    vec![frames_of(&publish), frames_of(&consume), frames_of(&manage)]
}

fn mutate(frames: &mut Vec<Vec<u8>>, random: &mut Rng) {
    let [index, other] = [(); 2].map(|()| random.usize(..frames.len()));
    let chosen = &mut frames[index];
    let place = random.usize(..chosen.len());
    match random.u8(..10) {
        0 => _ = frames.remove(index),
        1 => frames.swap(index, other),
        2 => frames.insert(index, frames[other].clone()),
        3 => {
            let size = place.max(frame::HEAD_BYTES);
            chosen.truncate(size);
            frame::set_size(chosen, 0, size);
        }
        4 | 5 => chosen[place] ^= 1 << random.u8(..8),
        6 => chosen[place] = random.u8(..),
        _ => chosen[place] = *random.choice(SPECIAL_BYTES).unwrap(),
    }
}

/// Adds zeros until the bytes end with a whole frame, since the broker would wait for the rest of one.
fn fill_last_frame(bytes: &mut Vec<u8>) {
    let mut start = 0;
    while start < bytes.len() {
        bytes.resize(bytes.len().max(start + frame::HEAD_BYTES), 0);
        let Ok(Some(size)) = Frame::announced_size(&bytes[start..], FRAME_MAX_BYTES) else { return };
        start += size;
        bytes.resize(bytes.len().max(start), 0);
    }
}

/// Sends the frames a few at a time, until the broker closes the connection. All that the broker sends must decode.
/// Returns how many links it attached.
fn converse(address: SocketAddr, frames: &[Vec<u8>]) -> usize {
    let (mut client, mut links) = (RawClient::connect(address), 0);
    // The broker's answer to a `begin` on this channel shows that it has read the frames before.
    client.out.channel = 50;
    for some in frames.chunks(4) {
        client.out.bytes = some.concat();
        fill_last_frame(&mut client.out.bytes);
        client.out.begin();
        client.out.put(&End::default());
        let mut has_begun = false;
        loop {
            let Some(frame) = client.try_receive() else { return links };
            match frame.performative() {
                Performative::Attach(_) => links += 1,
                Performative::Begin(Begin { remote_channel: Some(50), .. }) => has_begun = true,
                Performative::End(End { error: None }) if has_begun => break,
                Performative::Close(_) => return links,
                _ => {}
            }
        }
    }
    links
}

#[test]
fn the_broker_still_serves_and_restarts_after_thousands_of_damaged_conversations() {
    let mut broker = Broker::start(2, &[]);
    let mut owner = broker.connect();
    for kind in ["classic", "quorum"] {
        owner.create(kind, table!("x-queue-type": kind));
        owner.call(crate::harness::methods::bind(kind, "amq.fanout", ""));
    }
    let (conversations, mut random, mut links) = (conversations(), Rng::with_seed(1), 0);
    for valid in conversations.iter().cycle().take(CONVERSATIONS) {
        let mut frames = valid.clone();
        for _ in 0..random.u8(1..=3) {
            mutate(&mut frames, &mut random);
        }
        links += converse(broker.address(), &frames);
    }
    assert!(links > CONVERSATIONS / 2, "only {links} links were attached");
    eventually("only the owner is connected", || broker.api().get("connections").as_array().unwrap().len() == 1);

    broker.restart(Stop::Clean);
    let mut owner = broker.connect();
    let mut client = LibraryClient::connect(broker.address());
    for kind in ["classic", "quorum"] {
        // Whatever was queued can be converted to AMQP 0-9-1.
        while owner.get(kind).is_some() {}
        client.publish(&format!("/queues/{kind}"), [message("still there")]);
        assert_eq!(client.consume(&format!("/queues/{kind}"), 1), ["still there"]);
    }
}
