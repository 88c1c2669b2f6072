//! What a client may send next.

use springhare_fuzz::{Choices, Client};
use wire::amqp091::Method::*;
use wire::amqp091::{Frame, FrameKind, frame};
use wire::value::{Table, TableBuf, Value};

use crate::fields::{self, name};

pub fn publish(client: &mut Client, channel: u16, choices: &mut Choices<'_>) {
    let exchange = if choices.flag() { name(choices) } else { "" }.as_bytes();
    let routing_key = name(choices).as_bytes();
    let method = BasicPublish { exchange, routing_key, mandatory: choices.flag(), immediate: false };
    let properties = fields::properties(choices);
    let body = vec![7; choices.pick(&[3, 0, 3, 600, 5000])];
    for _ in 0..choices.pick(&[1, 1, 2, 6]) {
        client.send(channel, method);
        client.send_content(channel, &properties, &body);
    }
}

pub fn consume(client: &mut Client, channel: u16, choices: &mut Choices<'_>) {
    let tags = client.delivery_tags.entry(channel).or_default();
    let consumer_tag = choices.pick(&["", "t", "u"]);
    let table = fields::table(choices);
    let arguments = table.as_table();
    let flag = choices.flag();
    let nowait = choices.rarely();
    let method = match choices.below(8) {
        choice @ 0..4 if !tags.is_empty() || choices.rarely() => {
            let index = choices.below(tags.len() + 1);
            let multiple = choices.flag();
            let delivery_tag = tags.get(index).or(tags.first()).copied().unwrap_or(flag.into());
            tags.retain(|tag| *tag > delivery_tag || *tag < delivery_tag && !(multiple && choice < 3));
            match choice {
                0 => BasicAck { delivery_tag, multiple },
                1 | 2 => BasicNack { delivery_tag, multiple, requeue: flag },
                _ => BasicReject { delivery_tag, requeue: flag },
            }
        }
        0 | 4 => BasicGet { queue: name(choices), no_ack: flag },
        5 => BasicCancel { consumer_tag, nowait },
        _ => {
            let queue = name(choices);
            let exclusive = choices.rarely();
            BasicConsume { queue, consumer_tag, no_local: false, no_ack: flag, exclusive, nowait, arguments }
        }
    };
    client.send(channel, method);
}

pub fn declare(client: &mut Client, channel: u16, choices: &mut Choices<'_>) {
    const KINDS: [&str; 6] = ["fanout", "direct", "topic", "headers", "x-consistent-hash", "x-delayed-message"];
    let choice = choices.below(8);
    let own = name(choices);
    let nowait = choices.rarely();
    let mut table = if choice < 4 { fields::queue_arguments(choices, false) } else { fields::table(choices) };
    let method = match choice {
        0..4 => {
            let passive = choices.rarely();
            let durable = !choices.flag();
            let exclusive = choices.rarely();
            let auto_delete = choices.rarely();
            QueueDeclare { queue: own, passive, durable, exclusive, auto_delete, nowait, arguments: table.as_table() }
        }
        4 => {
            table.push("x-delayed-type", Value::text("fanout"));
            let kind = choices.pick(&KINDS);
            let arguments = table.as_table();
            let passive = choices.rarely();
            let auto_delete = choices.rarely();
            let internal = choices.rarely();
            ExchangeDeclare { exchange: own, kind, passive, durable: true, auto_delete, internal, nowait, arguments }
        }
        5 | 6 => QueueBind {
            queue: own,
            exchange: name(choices),
            routing_key: name(choices),
            nowait,
            arguments: table.as_table(),
        },
        _ => {
            let source = name(choices);
            let routing_key = name(choices);
            ExchangeBind { destination: own, source, routing_key, nowait, arguments: table.as_table() }
        }
    };
    client.send(channel, method);
}

pub fn delete(client: &mut Client, channel: u16, choices: &mut Choices<'_>) {
    let own = name(choices);
    let nowait = choices.rarely();
    let arguments = Table::EMPTY;
    let method = match choices.below(5) {
        0 => QueueDelete { queue: own, if_unused: choices.rarely(), if_empty: choices.rarely(), nowait },
        1 => QueuePurge { queue: own, nowait },
        2 => ExchangeDelete { exchange: own, if_unused: choices.flag(), nowait },
        3 => QueueUnbind { queue: own, exchange: name(choices), routing_key: name(choices), arguments },
        _ => ExchangeUnbind { destination: own, source: name(choices), routing_key: name(choices), nowait, arguments },
    };
    client.send(channel, method);
}

pub fn change_mode(client: &mut Client, channel: u16, choices: &mut Choices<'_>) {
    let flag = choices.flag();
    let prefetch_count = choices.pick(&[1, 0, 2, u16::MAX]);
    let method = choices.pick(&[
        ConfirmSelect { nowait: flag },
        BasicQos { prefetch_size: 0, prefetch_count, global: flag },
        TxSelect {},
        TxCommit {},
        TxRollback {},
        BasicRecover { requeue: true },
        BasicRecoverAsync { requeue: flag },
        ChannelFlow { active: flag },
        ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 },
        ConnectionClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 },
    ]);
    client.send(if matches!(method, ConnectionClose { .. }) { 0 } else { channel }, method);
}

/// Anything, on any channel: raw bytes, frames with a raw payload, and the parts of a publish on their own.
pub fn misbehave(client: &mut Client, channel: u16, choices: &mut Choices<'_>) {
    let channel = choices.pick(&[channel, channel, 0, 9]);
    let out = &mut client.written;
    match choices.below(6) {
        0 => out.extend(choices.bytes(40)),
        1 => {
            let kind = choices.pick(&[FrameKind::Method, FrameKind::Header, FrameKind::Body, FrameKind::Heartbeat]);
            Frame { kind, channel, payload: choices.bytes(40) }.encode(out);
        }
        2 => {
            let id = [
                0,
                choices.pick(&[10, 20, 30, 40, 50, 60, 85, 90]),
                0,
                choices.below(13) as u8 * 10 + choices.pick(&[0, 1]),
            ];
            Frame { kind: FrameKind::Method, channel, payload: &[&id, choices.bytes(40)].concat() }.encode(out);
        }
        3 => {
            let method =
                BasicPublish { exchange: b"", routing_key: b"a", mandatory: false, immediate: choices.rarely() };
            frame::put_method(out, channel, &method);
        }
        4 => {
            frame::put_header(out, channel, choices.pick(&[3, 0, 6, 1 << 20, usize::MAX]), &fields::properties(choices))
        }
        _ => frame::put_body(out, channel, b"abc", 4096),
    }
}

pub fn send_odd_handshake(client: &mut Client, choices: &mut Choices<'_>) {
    let login = TableBuf::from_iter(["LOGIN", "PASSWORD"].map(|key| (key, Value::text("guest"))));
    let responses = [b"\0guest\0guest", login.as_table().as_bytes(), choices.bytes(20)];
    let mechanism = choices.pick(&["PLAIN", "AMQPLAIN", "EXTERNAL"]);
    let response = choices.pick(&responses);
    let channel_max = choices.pick(&[0, 1, u16::MAX]);
    let frame_max = choices.pick(&[4096, 0, 1, 8, u32::MAX]);
    let steps = [
        ConnectionStartOk { properties: Table::EMPTY, mechanism, response, locale: "" },
        ConnectionTuneOk { channel_max, frame_max, heartbeat: choices.pick(&[0, u16::MAX]) },
        ConnectionOpen { vhost: choices.pick(&["/", ""]) },
    ];
    for step in steps.into_iter().filter(|_| !choices.rarely()) {
        client.send(0, step);
    }
}
