//! Declares and deletes the exchange, the queues and the bindings of a [`Topology`].

use wire::amqp091::Method;
use wire::value::{Table, Value};

use super::SetupConnection;
use super::properties::typed_table;
use crate::topology::Topology;
use crate::{Error, Workload};

const BINDINGS_PER_REPLY: usize = 100;

/// The outcome of a declare.
struct Declared {
    /// The name that the broker gives for a queue. It is empty for an exchange.
    name: String,
    /// Whether a passive declare found the queue or the exchange.
    was_found: bool,
}

/// Declares everything, and notes the names that the broker gives to queues and which queues were predeclared.
pub fn declare_all(setup: &mut SetupConnection, topology: &mut Topology, workload: &Workload) -> Result<(), Error> {
    declare_exchange(setup, topology, workload)?;
    for index in 0..topology.queues.len() {
        let queue = &mut topology.queues[index];
        let Declared { name, was_found } = declare_queue(setup, &queue.name, workload)?;
        queue.name = name;
        queue.is_predeclared = was_found;
        bind(setup, topology, index)?;
    }
    Ok(())
}

/// Declares the exchange and some queues again, in case they went down with a node or a connection.
pub fn redeclare(
    setup: &mut SetupConnection,
    topology: &Topology,
    queues: impl Iterator<Item = usize>,
    workload: &Workload,
) -> Result<(), Error> {
    declare_exchange(setup, topology, workload)?;
    for index in queues {
        declare_queue(setup, &topology.queues[index].name, workload)?;
        bind(setup, topology, index)?;
    }
    Ok(())
}

pub fn delete_all(setup: &mut SetupConnection, topology: &Topology) -> Result<(), Error> {
    for queue in topology.queues.iter().filter(|queue| !queue.name.is_empty()) {
        setup.call(&Method::QueueDelete { queue: &queue.name, if_unused: false, if_empty: false, nowait: false })?;
    }
    let exchange = topology.exchange.as_str();
    if !exchange.is_empty() && !exchange.starts_with("amq.") {
        setup.call(&Method::ExchangeDelete { exchange, if_unused: false, nowait: false })?;
    }
    Ok(())
}

fn declare_exchange(setup: &mut SetupConnection, topology: &Topology, workload: &Workload) -> Result<(), Error> {
    let exchange = topology.exchange.as_str();
    if !exchange.is_empty() {
        // Brokers own the names that start with `amq.`, and may refuse even an equivalent declare.
        declare(setup, workload.predeclared || exchange.starts_with("amq."), |passive| Method::ExchangeDeclare {
            exchange,
            kind: workload.exchange_type.name(),
            passive,
            durable: false,
            auto_delete: false,
            internal: false,
            nowait: false,
            arguments: Table::EMPTY,
        })?;
    }
    Ok(())
}

fn declare_queue(setup: &mut SetupConnection, queue: &str, workload: &Workload) -> Result<Declared, Error> {
    let mut arguments = typed_table(&workload.queue_args);
    if workload.quorum_queue {
        arguments.push("x-queue-type", Value::text("quorum"));
    }
    let declared = declare(setup, workload.predeclared, |passive| Method::QueueDeclare {
        queue,
        passive,
        durable: workload.durable || workload.is_persistent(),
        exclusive: false,
        auto_delete: workload.deletes_unused_queues(),
        nowait: false,
        arguments: arguments.as_table(),
    })?;
    if declared.name.is_empty() { Err(Error::Unexpected("answer to QueueDeclare")) } else { Ok(declared) }
}

fn bind(setup: &mut SetupConnection, topology: &Topology, index: usize) -> Result<(), Error> {
    let (queue, exchange) = (topology.queues[index].name.as_str(), topology.exchange.as_str());
    if exchange.is_empty() {
        return Ok(());
    }
    for batch in topology.binding_keys(index).chunks(BINDINGS_PER_REPLY) {
        for (number, routing_key) in (1..).zip(batch) {
            let nowait = number < batch.len();
            setup.send(&Method::QueueBind { queue, exchange, routing_key, nowait, arguments: Table::EMPTY });
        }
        setup.await_reply("QueueBind")?;
    }
    Ok(())
}

/// Declares an exchange or a queue. With `may_exist`, it tries a passive declare first. `method` is given the `passive`
/// flag.
fn declare<'a>(
    setup: &mut SetupConnection,
    may_exist: bool,
    method: impl Fn(bool) -> Method<'a>,
) -> Result<Declared, Error> {
    match setup.call(&method(may_exist)) {
        Ok(reply) => match reply.method() {
            Method::QueueDeclareOk { queue, .. } => Ok(Declared { name: queue.into(), was_found: may_exist }),
            _ => Ok(Declared { name: String::new(), was_found: may_exist }),
        },
        Err(Error::ChannelClosed { code: 404, .. }) if may_exist => {
            setup.reopen_channel()?;
            declare(setup, false, method)
        }
        Err(error) => Err(error),
    }
}
