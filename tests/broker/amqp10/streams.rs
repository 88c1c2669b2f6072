//! Reading a stream, with offsets and filters.

use wire::amqp10::condition::*;
use wire::amqp10::*;

use super::frame_writer::{data, encoded, receiver, section_of};
use super::raw_client::{RawClient, Shutdown};
use crate::harness::{Broker, on_each_broker, table};

const OFFSET: Value<'_> = Value::Symbol("rabbitmq:stream-offset-spec");
const FIRST: (Value<'_>, Value<'_>) = (OFFSET, Value::String("first"));
const SQL: Value<'_> = Value::Symbol("amqp:sql-filter");
const COLOURS: [&str; 4] = ["red", "green", "blue", "red"];

/// Declares the stream `s` over the management links, and gives it a chunk with one message for each of the colours.
fn fill_stream(broker: &Broker) {
    let mut client = RawClient::connect(broker.address());
    client.attach_management();
    let arguments = ValueBuf::map([(Value::String("x-queue-type"), Value::String("stream"))]);
    let body = ValueBuf::map([(Value::String("arguments"), arguments.as_value())]);
    assert_eq!(client.request("PUT", "/queues/s", body.as_value()), "201");
    client.attach_sender(2, "/queues/s");
    for (number, colour) in COLOURS.into_iter().enumerate() {
        let annotations = ValueBuf::fields([("x-stream-filter-value", Value::String(colour))]);
        let application = ValueBuf::map([(Value::String("n"), Value::Ulong(number as u64))]);
        let sections = [
            section_of(section::MESSAGE_ANNOTATIONS, annotations.as_value()),
            encoded(&MessageProperties { subject: Some(colour), ..MessageProperties::default() }),
            section_of(section::APPLICATION_PROPERTIES, application.as_value()),
            data(number.to_string()),
        ];
        client.publish(2, &sections.concat());
    }
}

/// Each filter is a descriptor and a value, and is named by its index.
fn filter_set(filters: &[(Value<'_>, Value<'_>)]) -> ValueBuf {
    ValueBuf::with(|out| {
        put_map(out, |map| {
            for (index, (descriptor, value)) in filters.iter().enumerate() {
                map.push(&Value::Symbol(&index.to_string()));
                map.element().extend([vec![0], encoded(descriptor), encoded(value)].concat());
            }
        })
    })
}

fn reader<'a>(address: &'a str, filters: &'a ValueBuf) -> Attach<'a> {
    let source = Source { address: Some(address), filter: filters.as_map(), ..Source::default() };
    Attach { source: Some(source), ..receiver(0, address) }
}

/// Returns the names of the filters in force, and the offsets of all that a drain delivers.
fn read(broker: &Broker, attach: Attach<'_>) -> (String, Vec<i64>) {
    let mut client = RawClient::connect(broker.address());
    let answer = client.attach(attach);
    let Performative::Attach(Attach { source: Some(source), .. }) = answer.performative() else { unreachable!() };
    let in_force = source.filter.unwrap_or_default().named().map(|(name, _)| name).collect();
    client.out.put(&Flow { drain: true, ..client.out.flow(0, 0, 100) });
    let mut offsets = Vec::new();
    loop {
        let frame = client.try_receive().unwrap();
        match frame.performative() {
            Performative::Flow(Flow { drain: true, .. }) => return (in_force, offsets),
            _ => offsets.push(frame.annotation("x-stream-offset").unwrap().as_integer().unwrap()),
        }
    }
}

#[track_caller]
fn assert_reads(broker: &Broker, filters: &[(Value<'_>, Value<'_>)], in_force: &str, offsets: &[i64]) {
    let found = read(broker, reader("/queues/s", &filter_set(filters)));
    assert_eq!(found, (in_force.into(), offsets.into()), "{filters:?}");
}

#[test]
fn a_receiver_starts_where_its_offset_says() {
    on_each_broker(|broker| {
        fill_stream(broker);
        assert_reads(broker, &[], "", &[]);
        for (start, offsets) in [
            (Value::String("first"), &[0, 1, 2, 3][..]),
            (Value::Symbol("last"), &[3]),
            (Value::String("next"), &[]),
            (Value::String("1h"), &[0, 1, 2, 3]),
            (Value::Int(2), &[2, 3]),
            (Value::Ulong(u64::MAX), &[]),
            (Value::Timestamp(-1), &[0, 1, 2, 3]),
            (Value::Timestamp(i64::MAX), &[]),
        ] {
            assert_reads(broker, &[(OFFSET, start)], "0", offsets);
        }
        for start in [Value::String("middle"), Value::Long(-1)] {
            let mut client = RawClient::connect(broker.address());
            client.out.put(&reader("/queues/s", &filter_set(&[(OFFSET, start)])));
            assert_eq!(client.await_shutdown(), Shutdown::Link(INVALID_FIELD.into()));
        }
    });
}

#[test]
fn a_message_must_pass_every_filter_in_force_and_the_answer_lists_only_those() {
    on_each_broker(|broker| {
        fill_stream(broker);
        let red = ValueBuf::fields([("subject", Value::String("&s:ed"))]);
        let third = ValueBuf::map([(Value::String("n"), Value::Int(3))]);
        let (red, third) = ((Value::Ulong(0x173), red.as_value()), (Value::Ulong(0x174), third.as_value()));
        let early = (Value::Ulong(0x120), Value::String("n < 2 AND UTC() > 1700000000000"));
        let values = Value::Symbol("rabbitmq:stream-filter");
        let two_colours = ValueBuf::with(|out| put_array(out, Value::String(""), ["green", "blue"].map(Value::String)));
        assert_reads(broker, &[FIRST, red], "01", &[0, 3]);
        assert_reads(broker, &[FIRST, red, third], "012", &[3]);
        assert_reads(broker, &[FIRST, red, early], "012", &[0]);
        assert_reads(broker, &[FIRST, (values, two_colours.as_value())], "01", &[1, 2]);
        assert_reads(broker, &[early, (SQL, Value::String("n = 3")), FIRST], "02", &[0, 1]);
        let unknown = (Value::Symbol("apache.org:selector-filter:string"), Value::String("n = 1"));
        assert_reads(broker, &[(SQL, Value::String("n =")), unknown, (values, Value::Null), FIRST], "3", &[0, 1, 2, 3]);
    });
}

#[test]
fn a_receiver_may_ask_for_copies_and_settled_deliveries_and_name_its_offset_without_a_descriptor() {
    on_each_broker(|broker| {
        fill_stream(broker);
        let filters = ValueBuf::map([(OFFSET, Value::Ulong(3))]);
        let mut attach = Attach { snd_settle_mode: SenderSettleMode::Settled, ..reader("/queues/s", &filters) };
        attach.source.as_mut().unwrap().distribution_mode = Some(Symbol("copy"));
        assert_eq!(read(broker, attach), ("rabbitmq:stream-offset-spec".into(), vec![3]));
    });
}

#[test]
fn another_type_of_queue_has_no_filter_in_force() {
    on_each_broker(|broker| {
        broker.connect().create("q", table!());
        let filters = filter_set(&[FIRST, (SQL, Value::String("n = 1"))]);
        assert_eq!(read(broker, reader("/queues/q", &filters)), (String::new(), Vec::new()));
    });
}

#[test]
fn messages_for_which_the_credit_is_withdrawn_come_with_the_next_credit() {
    on_each_broker(|broker| {
        fill_stream(broker);
        let mut client = RawClient::connect(broker.address());
        client.attach(reader("/queues/s", &filter_set(&[FIRST])));
        // The session's window lets one message through, so the link holds the others.
        client.out.put(&Flow { incoming_window: 1, ..client.out.flow(0, 0, 4) });
        assert_eq!(client.delivery().text(), "0");
        client.out.put(&Flow { echo: true, ..client.out.flow(0, 1, 0) });
        assert!(matches!(client.try_receive().unwrap().performative(), Performative::Flow(_)));
        client.out.grant(0, 1, 3);
        assert_eq!([(); 3].map(|()| client.delivery().text()), ["1", "2", "3"]);
    });
}
