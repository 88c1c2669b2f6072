//! Chooses names, arguments and properties. There are few enough of them that clients often use the same ones. Most are
//! valid, and the extremes of each range are included.

use springhare::catalog::arguments::{self, ValueRule};
use springhare::catalog::{ApplyTo, Definition, Pattern, Policy, PolicyRules, VhostDefinition};
use springhare_fuzz::Choices;
use wire::amqp091::Properties;
use wire::value::{ArrayBuf, Table, TableBuf, Value};

/// Queues, exchanges and routing keys share their names.
pub fn name(choices: &mut Choices<'_>) -> &'static str {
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
    if choices.below(8) == 7 { choices.pick(&ODD) } else { choices.pick(&["a", "", "b", "a", "c"]) }
}

fn integer(choices: &mut Choices<'_>) -> i64 {
    choices.pick(&[1, 0, 2, 10, 255, 1000, 60_000, -1, 315_360_000_000, i64::MAX, i64::MIN])
}

fn put_any(table: &mut TableBuf, key: &str, choices: &mut Choices<'_>) {
    match choices.below(8) {
        0 | 1 => table.push(key, Value::I64(integer(choices))),
        2 => table.push(key, Value::text(name(choices))),
        3 => table.push(key, Value::text(choices.pick(&["all", "any", "any-with-x", "direct", "topic", "message_id"]))),
        4 => table
            .push(key, Value::Array(ArrayBuf::from_iter([name(choices), name(choices)].map(Value::text)).as_array())),
        5 => {
            let mut death = TableBuf::default().with("queue", Value::text(name(choices)));
            death.push("reason", Value::text(choices.pick(&["rejected", "expired", "maxlen"])));
            death.push("count", Value::I64(integer(choices)));
            table.push(key, Value::Array(ArrayBuf::from_iter([Value::Table(death.as_table())]).as_array()));
        }
        6 => table.push(key, choices.pick(&[Value::Void, Value::Bool(true), Value::F64(f64::NAN), Value::U8(3)])),
        _ => table.push(key, Value::Table(Table::decode(choices.bytes(24)).unwrap_or_default())),
    }
}

/// For exchanges, bindings, consumers and the headers of messages.
pub fn table(choices: &mut Choices<'_>) -> TableBuf {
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
    for _ in 0..choices.pick(&[0, 0, 1, 2, 3]) {
        put_any(&mut table, choices.pick(&KEYS), choices);
    }
    table
}

pub fn queue_arguments(choices: &mut Choices<'_>, is_for_policy: bool) -> TableBuf {
    let mut table = TableBuf::default();
    for _ in 0..choices.below(6) {
        let argument = &arguments::ALL[choices.below(arguments::ALL.len())];
        let key = if is_for_policy { argument.policy_key() } else { argument.name };
        match argument.rule {
            _ if choices.rarely() => put_any(&mut table, key, choices),
            ValueRule::Integer { min, max } => table.push(key, Value::I64(integer(choices).clamp(min, max))),
            ValueRule::Flag => table.push(key, Value::Bool(!choices.rarely())),
            ValueRule::ShortText => table.push(key, Value::text(name(choices))),
            ValueRule::OneOf(words) => table.push(key, Value::text(choices.pick(words))),
        }
    }
    table
}

pub fn properties(choices: &mut Choices<'_>) -> Vec<u8> {
    let headers = table(choices);
    let mut properties = Properties { delivery_mode: choices.pick(&[Some(2), None]), ..Properties::default() };
    properties.headers = Some(headers.as_table()).filter(|table| !table.is_empty());
    match choices.below(8) {
        1 | 2 => properties.expiration = Some(choices.pick(&["10", "0", "1000", "315360000000", "-1"]).as_bytes()),
        3 => properties.priority = Some(choices.pick(&[1, 5, 255])),
        4 => properties.reply_to = Some(name(choices).as_bytes()),
        5 => {
            properties.message_id = Some(choices.bytes(1));
            properties.user_id = Some(&b"guest"[..]);
        }
        _ => {}
    }
    properties.to_bytes()
}

pub fn policy(choices: &mut Choices<'_>) -> Definition {
    let vhost = "/".into();
    let name = "p".into();
    let pattern = Pattern::new(choices.pick(&["", "a"])).unwrap();
    let is_operator = choices.rarely();
    let definition = queue_arguments(choices, true);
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

pub fn vhost(choices: &mut Choices<'_>) -> Definition {
    let tracing = choices.flag();
    let max_queues = choices.pick(&[None, Some(1)]);
    Definition::Vhost(VhostDefinition { name: "/".into(), tracing, max_queues, ..Default::default() }.into())
}
