//! Translates the methods that declare, bind, purge, delete, get and consume into the core's operations.

use wire::amqp091::{Method, ReplyCode};
use wire::value::Table;

use super::exception::Exception;
use crate::catalog::Destination;
use crate::client::{BindingRequest, ConsumerOptions, ExchangeDeclaration, Operation, PrefetchScope, QueueDeclaration};
use crate::id::Name;

/// Returns the operation, and the reply to it if that has no fields. `last_declared` stands in for an empty queue name.
pub fn to_operation(
    method: Method<'_>,
    last_declared: Option<&Name>,
) -> Result<(Operation, Option<Method<'static>>), Exception> {
    let queue_named = |name: &str| match (name, last_declared) {
        ("", Some(last)) => Ok(last.clone()),
        ("", None) => Err(Exception::new(ReplyCode::NotFound, "no previously declared queue")),
        _ => Ok(Name::from(name)),
    };
    let queue_binding = |queue: &str, exchange: &str, key: &str, arguments: Table<'_>| {
        let name = queue_named(queue)?;
        let key = if queue.is_empty() && key.is_empty() { name.as_str() } else { key };
        Ok::<_, Exception>(binding(exchange, Destination::Queue(name.clone()), key, arguments))
    };
    Ok(match method {
        Method::ExchangeDeclare { exchange, passive: true, .. } => {
            (Operation::CheckExchange(exchange.into()), Some(Method::ExchangeDeclareOk {}))
        }
        Method::ExchangeDeclare { exchange, kind, durable, auto_delete, internal, arguments, .. } => {
            let (name, kind, arguments) = (exchange.into(), kind.into(), arguments.to_buf());
            let request = ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments };
            (Operation::DeclareExchange(request), Some(Method::ExchangeDeclareOk {}))
        }
        Method::ExchangeDelete { exchange, if_unused, .. } => {
            (Operation::DeleteExchange { name: exchange.into(), if_unused }, Some(Method::ExchangeDeleteOk {}))
        }
        Method::ExchangeBind { destination, source, routing_key, arguments, .. } => {
            let request = binding(source, Destination::Exchange(destination.into()), routing_key, arguments);
            (Operation::Bind(request), Some(Method::ExchangeBindOk {}))
        }
        Method::ExchangeUnbind { destination, source, routing_key, arguments, .. } => {
            let request = binding(source, Destination::Exchange(destination.into()), routing_key, arguments);
            (Operation::Unbind(request), Some(Method::ExchangeUnbindOk {}))
        }
        Method::QueueBind { queue, exchange, routing_key, arguments, .. } => {
            (Operation::Bind(queue_binding(queue, exchange, routing_key, arguments)?), Some(Method::QueueBindOk {}))
        }
        Method::QueueUnbind { queue, exchange, routing_key, arguments } => {
            (Operation::Unbind(queue_binding(queue, exchange, routing_key, arguments)?), Some(Method::QueueUnbindOk {}))
        }
        Method::QueueDeclare { queue, passive: true, .. } => (Operation::CheckQueue(queue.into()), None),
        Method::QueueDeclare { queue, durable, exclusive, auto_delete, arguments, .. } => {
            let request =
                QueueDeclaration { name: queue.into(), durable, exclusive, auto_delete, arguments: arguments.to_buf() };
            (Operation::DeclareQueue(request), None)
        }
        Method::QueuePurge { queue, .. } => (Operation::PurgeQueue(queue_named(queue)?), None),
        Method::QueueDelete { queue, if_unused, if_empty, .. } => {
            (Operation::DeleteQueue { name: queue_named(queue)?, if_unused, if_empty }, None)
        }
        Method::BasicGet { queue, no_ack } => (Operation::Get { queue: queue_named(queue)?, no_ack }, None),
        Method::BasicConsume { queue, consumer_tag, no_ack, exclusive, arguments, .. } => {
            let (tag, queue, arguments) = (consumer_tag.into(), queue_named(queue)?, arguments.to_buf());
            (
                Operation::Consume(ConsumerOptions {
                    tag,
                    queue,
                    no_ack,
                    exclusive,
                    credit: None,
                    arguments,
                    read: None,
                }),
                None,
            )
        }
        Method::BasicCancel { consumer_tag, .. } => (Operation::Cancel { tag: consumer_tag.into() }, None),
        Method::BasicQos { prefetch_size: 1.., .. } => {
            return Err(Exception::new(ReplyCode::NotImplemented, "prefetch_size!=0"));
        }
        Method::BasicQos { prefetch_count, global, .. } => {
            let scope = if global { PrefetchScope::Global } else { PrefetchScope::EachConsumer };
            (Operation::SetPrefetch { count: prefetch_count, scope }, Some(Method::BasicQosOk {}))
        }
        Method::TxCommit {} => (Operation::Commit, Some(Method::TxCommitOk {})),
        Method::TxRollback {} => (Operation::RollBack, Some(Method::TxRollbackOk {})),
        _ => {
            let reason = format!("a client cannot send {} on a channel", method.name());
            return Err(Exception::new(ReplyCode::CommandInvalid, reason));
        }
    })
}

fn binding(source: &str, destination: Destination, key: &str, arguments: Table<'_>) -> BindingRequest {
    BindingRequest { source: source.into(), destination, key: key.into(), arguments: arguments.to_buf() }
}
