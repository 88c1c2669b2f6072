//! What a client may send next.

use springhare_fuzz::{Client, Dice};
use wire::amqp091::Method::*;
use wire::amqp091::{Frame, FrameKind, frame};
use wire::value::{Table, TableBuf, Value};

use crate::fields::{self, name};

pub fn publish(client: &mut Client, channel: u16, dice: &mut Dice<'_>) {
    let (exchange, routing_key) = (if dice.flag() { name(dice) } else { "" }.as_bytes(), name(dice).as_bytes());
    let method = BasicPublish { exchange, routing_key, mandatory: dice.flag(), immediate: false };
    let (properties, body) = (fields::properties(dice), vec![7; dice.pick(&[3, 0, 3, 600, 5000])]);
    for _ in 0..dice.pick(&[1, 1, 2, 6]) {
        client.send(channel, method);
        client.send_content(channel, &properties, &body);
    }
}

pub fn consume(client: &mut Client, channel: u16, dice: &mut Dice<'_>) {
    let tags = client.delivery_tags.entry(channel).or_default();
    let (consumer_tag, table) = (dice.pick(&["", "t", "u"]), fields::table(dice));
    let (arguments, flag, nowait) = (table.as_table(), dice.flag(), dice.rarely());
    let method = match dice.below(8) {
        choice @ 0..4 if !tags.is_empty() || dice.rarely() => {
            let (index, multiple) = (dice.below(tags.len() + 1), dice.flag());
            let delivery_tag = tags.get(index).or(tags.first()).copied().unwrap_or(flag.into());
            tags.retain(|tag| *tag > delivery_tag || *tag < delivery_tag && !(multiple && choice < 3));
            match choice {
                0 => BasicAck { delivery_tag, multiple },
                1 | 2 => BasicNack { delivery_tag, multiple, requeue: flag },
                _ => BasicReject { delivery_tag, requeue: flag },
            }
        }
        0 | 4 => BasicGet { queue: name(dice), no_ack: flag },
        5 => BasicCancel { consumer_tag, nowait },
        _ => {
            let (queue, exclusive) = (name(dice), dice.rarely());
            BasicConsume { queue, consumer_tag, no_local: false, no_ack: flag, exclusive, nowait, arguments }
        }
    };
    client.send(channel, method);
}

pub fn declare(client: &mut Client, channel: u16, dice: &mut Dice<'_>) {
    const KINDS: [&str; 6] = ["fanout", "direct", "topic", "headers", "x-consistent-hash", "x-delayed-message"];
    let (choice, own, nowait) = (dice.below(8), name(dice), dice.rarely());
    let mut table = if choice < 4 { fields::queue_arguments(dice, false) } else { fields::table(dice) };
    let method = match choice {
        0..4 => {
            let (passive, durable, exclusive, auto_delete) =
                (dice.rarely(), !dice.flag(), dice.rarely(), dice.rarely());
            QueueDeclare { queue: own, passive, durable, exclusive, auto_delete, nowait, arguments: table.as_table() }
        }
        4 => {
            table.push("x-delayed-type", Value::text("fanout"));
            let (kind, arguments) = (dice.pick(&KINDS), table.as_table());
            let (passive, auto_delete, internal) = (dice.rarely(), dice.rarely(), dice.rarely());
            ExchangeDeclare { exchange: own, kind, passive, durable: true, auto_delete, internal, nowait, arguments }
        }
        5 | 6 => {
            QueueBind { queue: own, exchange: name(dice), routing_key: name(dice), nowait, arguments: table.as_table() }
        }
        _ => {
            let (source, routing_key) = (name(dice), name(dice));
            ExchangeBind { destination: own, source, routing_key, nowait, arguments: table.as_table() }
        }
    };
    client.send(channel, method);
}

pub fn delete(client: &mut Client, channel: u16, dice: &mut Dice<'_>) {
    let (own, nowait, arguments) = (name(dice), dice.rarely(), Table::EMPTY);
    let method = match dice.below(5) {
        0 => QueueDelete { queue: own, if_unused: dice.rarely(), if_empty: dice.rarely(), nowait },
        1 => QueuePurge { queue: own, nowait },
        2 => ExchangeDelete { exchange: own, if_unused: dice.flag(), nowait },
        3 => QueueUnbind { queue: own, exchange: name(dice), routing_key: name(dice), arguments },
        _ => ExchangeUnbind { destination: own, source: name(dice), routing_key: name(dice), nowait, arguments },
    };
    client.send(channel, method);
}

pub fn change_mode(client: &mut Client, channel: u16, dice: &mut Dice<'_>) {
    let (flag, prefetch_count) = (dice.flag(), dice.pick(&[1, 0, 2, u16::MAX]));
    let method = dice.pick(&[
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
pub fn misbehave(client: &mut Client, channel: u16, dice: &mut Dice<'_>) {
    let (channel, out) = (dice.pick(&[channel, channel, 0, 9]), &mut client.written);
    match dice.below(6) {
        0 => out.extend(dice.bytes(40)),
        1 => {
            let kind = dice.pick(&[FrameKind::Method, FrameKind::Header, FrameKind::Body, FrameKind::Heartbeat]);
            Frame { kind, channel, payload: dice.bytes(40) }.encode(out);
        }
        2 => {
            let id =
                [0, dice.pick(&[10, 20, 30, 40, 50, 60, 85, 90]), 0, dice.below(13) as u8 * 10 + dice.pick(&[0, 1])];
            Frame { kind: FrameKind::Method, channel, payload: &[&id, dice.bytes(40)].concat() }.encode(out);
        }
        3 => {
            let method = BasicPublish { exchange: b"", routing_key: b"a", mandatory: false, immediate: dice.rarely() };
            frame::put_method(out, channel, &method);
        }
        4 => frame::put_header(out, channel, dice.pick(&[3, 0, 6, 1 << 20, usize::MAX]), &fields::properties(dice)),
        _ => frame::put_body(out, channel, b"abc", 4096),
    }
}

pub fn shake_hands_oddly(client: &mut Client, dice: &mut Dice<'_>) {
    let login = TableBuf::from_iter(["LOGIN", "PASSWORD"].map(|key| (key, Value::text("guest"))));
    let responses = [b"\0guest\0guest", login.as_table().as_bytes(), dice.bytes(20)];
    let (mechanism, response) = (dice.pick(&["PLAIN", "AMQPLAIN", "EXTERNAL"]), dice.pick(&responses));
    let (channel_max, frame_max) = (dice.pick(&[0, 1, u16::MAX]), dice.pick(&[4096, 0, 1, 8, u32::MAX]));
    let steps = [
        ConnectionStartOk { properties: Table::EMPTY, mechanism, response, locale: "" },
        ConnectionTuneOk { channel_max, frame_max, heartbeat: dice.pick(&[0, u16::MAX]) },
        ConnectionOpen { vhost: dice.pick(&["/", ""]) },
    ];
    steps.into_iter().filter(|_| !dice.rarely()).for_each(|step| client.send(0, step));
}
