//! Parsing what a publisher sends, and writing what a consumer gets. An item is one message.

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use springhare::frontend::FRAME_MAX_BYTES;
use wire::amqp091::{ContentHeader, Frame, FrameKind, Method, Properties, frame};
use wire::value::{TableBuf, Value};

const MESSAGES: usize = 256;

fn main() {
    divan::main();
}

fn put_message(out: &mut Vec<u8>, method: &Method<'_>, properties: &[u8], body: &[u8]) {
    frame::put_method(out, 1, method);
    frame::put_header(out, 1, body.len(), properties);
    frame::put_body(out, 1, body, FRAME_MAX_BYTES);
}

fn parse_publishes(bencher: Bencher, properties: Properties<'_>, body_bytes: usize) {
    let publish =
        Method::BasicPublish { exchange: b"orders", routing_key: b"eu.new", mandatory: false, immediate: false };
    let mut input = Vec::new();
    put_message(&mut input, &publish, &properties.to_bytes(), &vec![0; body_bytes]);
    let input = input.repeat(MESSAGES);
    bencher.counter(ItemsCount::new(MESSAGES)).bench(|| {
        let mut rest = black_box(&input[..]);
        while let Some(frame) = Frame::parse(rest, FRAME_MAX_BYTES).unwrap() {
            rest = &rest[frame.size()..];
            match frame.kind {
                FrameKind::Method => _ = black_box(Method::decode(frame.payload).unwrap()),
                FrameKind::Header => {
                    black_box(Properties::decode(ContentHeader::decode(frame.payload).unwrap().properties).unwrap());
                }
                FrameKind::Body | FrameKind::Heartbeat => _ = black_box(frame.payload),
            }
        }
    });
}

#[divan::bench(args = [16, 1024, 65_536])]
fn parse_by_body_bytes(bencher: Bencher, body_bytes: usize) {
    parse_publishes(bencher, Properties { delivery_mode: Some(2), ..Properties::default() }, body_bytes);
}

#[divan::bench(args = [1, 10, 100])]
fn parse_by_header_count(bencher: Bencher, count: usize) {
    let headers = TableBuf::from_iter((0..count).map(|n| (format!("header-{n}"), Value::text("value"))));
    parse_publishes(bencher, Properties { headers: Some(headers.as_table()), ..Properties::default() }, 16);
}

#[divan::bench(args = [16, 1024])]
fn write_by_body_bytes(bencher: Bencher, body_bytes: usize) {
    let properties = Properties::default().to_bytes();
    let body = vec![0; body_bytes];
    let mut out = Vec::new();
    bencher.counter(ItemsCount::new(MESSAGES)).bench_local(|| {
        out.clear();
        for delivery_tag in 1..=MESSAGES as u64 {
            let (consumer_tag, exchange, routing_key) = black_box((&b"worker"[..], &b"orders"[..], &b"eu.new"[..]));
            let deliver =
                Method::BasicDeliver { consumer_tag, delivery_tag, redelivered: false, exchange, routing_key };
            put_message(&mut out, &deliver, &properties, &body);
        }
        black_box(&out);
    });
}
