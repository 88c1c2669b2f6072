//! Names, arguments and properties: from so few that they meet, mostly valid, and with the extremes of each range.

use springhare::catalog::arguments::{self, Rule};
use springhare::catalog::{ApplyTo, Definition, Pattern, Policy, PolicyRules, VhostDefinition};
use springhare_fuzz::Dice;
use wire::amqp091::Properties;
use wire::value::{ArrayBuf, Table, TableBuf, Value};

/// Queues, exchanges and routing keys share their names.
pub fn name(dice: &mut Dice<'_>) -> &'static str {
    const LONGEST: &str = match str::from_utf8(&[b'n'; 255]) {
        Ok(text) => text,
        Err(_) => unreachable!(),
    };
    const ODD: [&str; 12] = [
        "amq.rabbitmq.reply-to",
        "amq.rabbitmq.reply-to.a",
        "amq.rabbitmq.trace",
        "amq.topic",
        "amq.fanout",
        "amq.headers",
        "#",
        "*.#.b",
        "a.b",
        "1",
        "é\r\n",
        LONGEST,
    ];
    if dice.below(8) == 7 { dice.pick(&ODD) } else { dice.pick(&["a", "", "b", "a", "c"]) }
}

fn integer(dice: &mut Dice<'_>) -> i64 {
    dice.pick(&[1, 0, 2, 10, 255, 1000, 60_000, -1, 315_360_000_000, i64::MAX, i64::MIN])
}

fn put_any(table: &mut TableBuf, key: &str, dice: &mut Dice<'_>) {
    match dice.below(8) {
        0 | 1 => table.push(key, Value::I64(integer(dice))),
        2 => table.push(key, Value::text(name(dice))),
        3 => table.push(key, Value::text(dice.pick(&["all", "any", "any-with-x", "direct", "topic", "message_id"]))),
        4 => table.push(key, Value::Array(ArrayBuf::from_iter([name(dice), name(dice)].map(Value::text)).as_array())),
        5 => {
            let mut death = TableBuf::default().with("queue", Value::text(name(dice)));
            death.push("reason", Value::text(dice.pick(&["rejected", "expired", "maxlen"])));
            death.push("count", Value::I64(integer(dice)));
            table.push(key, Value::Array(ArrayBuf::from_iter([Value::Table(death.as_table())]).as_array()));
        }
        6 => table.push(key, dice.pick(&[Value::Void, Value::Bool(true), Value::F64(f64::NAN), Value::U8(3)])),
        _ => table.push(key, Value::Table(Table::decode(dice.bytes(24)).unwrap_or_default())),
    }
}

/// For exchanges, bindings, consumers and the headers of messages.
pub fn table(dice: &mut Dice<'_>) -> TableBuf {
    const KEYS: [&str; 15] = [
        "a",
        "x-delay",
        "x-deduplication-header",
        "CC",
        "BCC",
        "x-death",
        "x-delivery-count",
        "x-first-death-queue",
        "x-match",
        "x-priority",
        "x-consumer-timeout",
        "x-delayed-type",
        "alternate-exchange",
        "hash-header",
        "hash-property",
    ];
    let mut table = TableBuf::default();
    (0..dice.pick(&[0, 0, 1, 2, 3])).for_each(|_| put_any(&mut table, dice.pick(&KEYS), dice));
    table
}

pub fn queue_arguments(dice: &mut Dice<'_>, is_for_policy: bool) -> TableBuf {
    let mut table = TableBuf::default();
    for _ in 0..dice.below(6) {
        let argument = &arguments::ALL[dice.below(arguments::ALL.len())];
        let key = if is_for_policy { argument.policy_key() } else { argument.name };
        match argument.rule {
            _ if dice.rarely() => put_any(&mut table, key, dice),
            Rule::Integer { min, max } => table.push(key, Value::I64(integer(dice).clamp(min, max))),
            Rule::Flag => table.push(key, Value::Bool(!dice.rarely())),
            Rule::ShortText => table.push(key, Value::text(name(dice))),
            Rule::OneOf(words) => table.push(key, Value::text(dice.pick(words))),
        }
    }
    table
}

pub fn properties(dice: &mut Dice<'_>) -> Vec<u8> {
    let headers = table(dice);
    let mut properties = Properties { delivery_mode: dice.pick(&[Some(2), None]), ..Properties::default() };
    properties.headers = Some(headers.as_table()).filter(|table| !table.is_empty());
    match dice.below(8) {
        1 | 2 => properties.expiration = Some(dice.pick(&["10", "0", "1000", "315360000000", "-1"]).as_bytes()),
        3 => properties.priority = Some(dice.pick(&[1, 5, 255])),
        4 => properties.reply_to = Some(name(dice).as_bytes()),
        5 => (properties.message_id, properties.user_id) = (Some(dice.bytes(1)), Some(&b"guest"[..])),
        _ => {}
    }
    properties.to_bytes()
}

pub fn policy(dice: &mut Dice<'_>) -> Definition {
    let (vhost, name, pattern) = ("/".into(), "p".into(), Pattern::new(dice.pick(&["", "a"])).unwrap());
    let (is_operator, definition) = (dice.rarely(), queue_arguments(dice, true));
    Definition::Policy(
        Policy {
            vhost,
            name,
            is_operator,
            pattern,
            apply_to: ApplyTo::All,
            priority: 0,
            definition,
            rules: PolicyRules::Current,
        }
        .into(),
    )
}

pub fn vhost(dice: &mut Dice<'_>) -> Definition {
    let (tracing, max_queues) = (dice.flag(), dice.pick(&[None, Some(1)]));
    Definition::Vhost(VhostDefinition { name: "/".into(), tracing, max_queues, ..Default::default() }.into())
}
