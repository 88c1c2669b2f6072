//! The methods and properties that tests send most, with their usual flags.

use wire::amqp091::Method::{self, *};
use wire::amqp091::Properties;
pub use wire::client::amqp091::{CLOSE_CHANNEL, CLOSE_CONNECTION};
use wire::value::{Table, TableBuf};

pub const CONFIRM: Method<'_> = ConfirmSelect { nowait: false };

pub fn declare(queue: &str) -> Method<'_> {
    let arguments = Table::EMPTY;
    QueueDeclare {
        queue,
        passive: false,
        durable: false,
        exclusive: false,
        auto_delete: false,
        nowait: false,
        arguments,
    }
}

/// The same method with one of its flags set.
macro_rules! flag {
    ($(fn $name:ident for $($variant:ident)|+;)*) => {$(
        pub fn $name(mut method: Method<'_>) -> Method<'_> {
            match &mut method {
                $($variant { $name, .. })|+ => *$name = true,
                other => panic!("{} has no flag {}", other.name(), stringify!($name)),
            }
            method
        }
    )*};
}

flag! {
    fn auto_delete for QueueDeclare;
    fn durable for QueueDeclare | ExchangeDeclare;
    fn exclusive for QueueDeclare | BasicConsume;
    fn if_unused for QueueDelete;
    fn mandatory for BasicPublish;
    fn multiple for BasicAck;
    fn no_ack for BasicConsume;
    fn nowait for QueueDeclare | QueueBind | QueueDelete | BasicConsume;
    fn passive for QueueDeclare | ExchangeDeclare;
}

pub fn declare_exchange<'a>(exchange: &'a str, kind: &'a str) -> Method<'a> {
    ExchangeDeclare {
        exchange,
        kind,
        passive: false,
        durable: false,
        auto_delete: false,
        internal: false,
        nowait: false,
        arguments: Table::EMPTY,
    }
}

pub fn purge(queue: &str) -> Method<'_> {
    QueuePurge { queue, nowait: false }
}

pub fn delete(queue: &str) -> Method<'_> {
    QueueDelete { queue, if_unused: false, if_empty: false, nowait: false }
}

pub fn bind<'a>(queue: &'a str, exchange: &'a str, routing_key: &'a str) -> Method<'a> {
    QueueBind { queue, exchange, routing_key, nowait: false, arguments: Table::EMPTY }
}

pub fn unbind<'a>(queue: &'a str, exchange: &'a str, routing_key: &'a str) -> Method<'a> {
    QueueUnbind { queue, exchange, routing_key, arguments: Table::EMPTY }
}

pub fn publish<'a>(exchange: &'a str, key: &'a str) -> Method<'a> {
    BasicPublish { exchange: exchange.as_bytes(), routing_key: key.as_bytes(), mandatory: false, immediate: false }
}

/// The consumer's tag is the name of its queue.
pub fn consume(queue: &str) -> Method<'_> {
    let consumer_tag = queue;
    let arguments = Table::EMPTY;
    BasicConsume { queue, consumer_tag, no_local: false, no_ack: false, exclusive: false, nowait: false, arguments }
}

pub fn cancel(consumer_tag: &str) -> Method<'_> {
    BasicCancel { consumer_tag, nowait: false }
}

pub fn get(queue: &str) -> Method<'_> {
    BasicGet { queue, no_ack: false }
}

pub fn ack(delivery_tag: u64) -> Method<'static> {
    BasicAck { delivery_tag, multiple: false }
}

pub fn discard(delivery_tag: u64) -> Method<'static> {
    BasicReject { delivery_tag, requeue: false }
}

pub fn reject(delivery_tag: u64) -> Method<'static> {
    BasicReject { delivery_tag, requeue: true }
}

pub fn nack(delivery_tag: u64) -> Method<'static> {
    BasicNack { delivery_tag, multiple: false, requeue: true }
}

pub fn prefetch(prefetch_count: u16) -> Method<'static> {
    BasicQos { prefetch_size: 0, prefetch_count, global: false }
}

pub fn global_prefetch(prefetch_count: u16) -> Method<'static> {
    BasicQos { prefetch_size: 0, prefetch_count, global: true }
}

pub fn declare_with<'a>(queue: &'a str, table: &'a TableBuf) -> Method<'a> {
    with_arguments(declare(queue), table)
}

pub fn with_arguments<'a>(mut method: Method<'a>, table: &'a TableBuf) -> Method<'a> {
    match &mut method {
        QueueDeclare { arguments, .. } | ExchangeDeclare { arguments, .. } | BasicConsume { arguments, .. } => {
            *arguments = table.as_table();
        }
        other => panic!("{} takes no arguments", other.name()),
    }
    method
}

pub fn persistent() -> Properties<'static> {
    Properties { delivery_mode: Some(2), ..Properties::default() }
}

pub fn expiring(millis: &str) -> Properties<'_> {
    Properties { expiration: Some(millis.as_bytes()), ..persistent() }
}

pub fn with_priority(priority: u8) -> Properties<'static> {
    Properties { priority: Some(priority), ..persistent() }
}

pub fn with_headers(headers: &TableBuf) -> Properties<'_> {
    Properties { headers: Some(headers.as_table()), ..persistent() }
}
