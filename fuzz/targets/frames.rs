//! Frames, methods, properties and tables: whatever decodes must encode to something that decodes the same.

#![no_main]

use wire::amqp091::{ContentHeader, Frame, FrameKind, Method, Properties, frame};
use wire::value::{ArrayBuf, Table, TableBuf, Value};

const FRAME_MAX: u32 = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    frames(bytes);
    method(bytes);
    properties(bytes);
    if let Ok(decoded) = Table::decode(bytes) {
        table(decoded);
    }
});

fn frames(mut rest: &[u8]) {
    while let Ok(Some(frame)) = Frame::parse(rest, FRAME_MAX) {
        let whole = rest.split_off(..frame.size()).unwrap();
        let mut encoded = Vec::new();
        frame.encode(&mut encoded);
        assert_eq!(encoded, whole);
        assert_eq!(Frame::parse(&whole[..whole.len() - 1], FRAME_MAX), Ok(None));
        match frame.kind {
            FrameKind::Method => method(frame.payload),
            FrameKind::Header if let Ok(header) = ContentHeader::decode(frame.payload) => properties(header.properties),
            _ => {}
        }
    }
}

fn method(payload: &[u8]) {
    let Ok(method) = Method::decode(payload) else { return };
    let mut encoded = Vec::new();
    frame::put_method(&mut encoded, 1, &method);
    assert_eq!(Method::decode(Frame::parse(&encoded, u32::MAX).unwrap().unwrap().payload), Ok(method));
}

fn properties(bytes: &[u8]) {
    let Ok(properties) = Properties::decode(bytes) else { return };
    assert_eq!(properties.to_bytes(), bytes);
    if let Some(headers) = properties.headers {
        table(headers);
    }
    let as_table = properties.to_table();
    match Properties::from_table(as_table.as_table()) {
        Ok(again) => assert_eq!(again, properties),
        Err(name) => assert!(name == "timestamp" && properties.timestamp > Some(i64::MAX as u64)),
    }
}

/// A copy that is made value by value has the same length, and is its own copy. Only letters and booleans may differ.
fn table(table: Table<'_>) {
    let copy = copy_table(table);
    assert_eq!(copy.as_table().as_bytes().len(), table.as_bytes().len());
    assert_eq!(copy_table(Table::decode(copy.as_table().as_bytes()).unwrap()), copy);
    let replaced = table.with_replaced("a", Value::I8(1));
    assert_eq!(Table::decode(replaced.as_table().as_bytes()).unwrap().get("a"), Some(Value::I8(1)));
    let _ = Properties::from_table(table);
}

fn copy_table(table: Table<'_>) -> TableBuf {
    let mut copy = TableBuf::default();
    for (name, value) in table.iter() {
        copy_value(value, &mut |value| copy.push(name, value));
    }
    copy
}

fn copy_value(value: Value<'_>, put: &mut dyn FnMut(Value<'_>)) {
    match value {
        Value::Table(table) => put(Value::Table(copy_table(table).as_table())),
        Value::Array(array) => {
            let mut copy = ArrayBuf::default();
            for value in array.iter() {
                copy_value(value, &mut |value| copy.push(value));
            }
            put(Value::Array(copy.as_array()));
        }
        _ => put(value),
    }
}
