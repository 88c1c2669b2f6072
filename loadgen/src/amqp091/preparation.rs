//! Makes the channel of a producer or consumer ready for the load.

use wire::amqp091::{DIRECT_REPLY_TO, Method};
use wire::value::Table;

use super::SetupConnection;
use crate::connector::{ClientId, Connector};
use crate::{Error, Workload};

pub fn prepare(setup: &mut SetupConnection, connector: &Connector, id: ClientId) -> Result<(), Error> {
    match id {
        ClientId::Producer(_) => prepare_producer(setup, &connector.workload),
        ClientId::Consumer(index) => prepare_consumer(setup, connector, index),
    }
}

fn prepare_producer(setup: &mut SetupConnection, workload: &Workload) -> Result<(), Error> {
    if workload.confirm.is_some() {
        setup.call(&Method::ConfirmSelect { nowait: false })?;
    }
    if workload.producer_tx_size > 0 {
        setup.call(&Method::TxSelect {})?;
    }
    if workload.rpc.is_some() {
        setup.call(&consume(DIRECT_REPLY_TO, "replies", true))?;
    }
    Ok(())
}

/// A consumer's tag is the index of the queue among those that it consumes from.
fn prepare_consumer(setup: &mut SetupConnection, connector: &Connector, index: u16) -> Result<(), Error> {
    let Connector { workload, topology, .. } = connector;
    if workload.consumer_tx_size > 0 {
        setup.call(&Method::TxSelect {})?;
    }
    if workload.prefetch > 0 {
        setup.call(&Method::BasicQos { prefetch_size: 0, prefetch_count: workload.prefetch, global: false })?;
    }
    for (tag, queue) in topology.queues[topology.queues_of(index)].iter().enumerate() {
        setup.send(&consume(&queue.name, &tag.to_string(), workload.autoack));
    }
    // Deliveries may come between the remaining `consume-ok`s, so those are read during the load.
    setup.await_reply("BasicConsume").map(drop)
}

fn consume<'a>(queue: &'a str, consumer_tag: &'a str, no_ack: bool) -> Method<'a> {
    Method::BasicConsume {
        queue,
        consumer_tag,
        no_local: false,
        no_ack,
        exclusive: false,
        nowait: false,
        arguments: Table::EMPTY,
    }
}
