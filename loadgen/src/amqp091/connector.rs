//! Opens the connections of producers and consumers, and makes them ready for the load. This blocks, so during the load
//! it runs on threads of its own.

use std::fmt;

use wire::amqp091::{DIRECT_REPLY_TO, Method};
use wire::value::Table;

use super::SetupConnection;
use super::declarations::redeclare;
use crate::topology::Topology;
use crate::{Broker, Error, Workload};

/// One of the producers or consumers of a run.
#[derive(Clone, Copy)]
pub enum ClientId {
    Producer(u16),
    Consumer(u16),
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Producer(index) => write!(f, "producer {index}"),
            Self::Consumer(index) => write!(f, "consumer {index}"),
        }
    }
}

/// All that is needed to connect a client. The topology has been declared.
pub struct Connector {
    pub broker: Broker,
    pub workload: Workload,
    pub topology: Topology,
}

impl Connector {
    /// Makes a client's first connection. The consumers and then the producers take the nodes in turn.
    pub fn connect(&self, id: ClientId) -> Result<SetupConnection, Error> {
        let node = match id {
            ClientId::Consumer(index) => usize::from(index),
            ClientId::Producer(index) => usize::from(self.workload.consumers) + usize::from(index),
        };
        self.prepare(SetupConnection::open(&self.broker, node, &self.workload, &id.to_string())?, id)
    }

    /// Makes a new connection, and declares again what the client uses.
    pub fn reconnect(&self, id: ClientId, first_node: usize) -> Result<SetupConnection, Error> {
        let Self { broker, workload, topology } = self;
        let mut setup = SetupConnection::open(broker, first_node, workload, &id.to_string())?;
        let is_used = |queue: &usize| match id {
            ClientId::Producer(index) => topology.queues[*queue].sources.position(index).is_some(),
            ClientId::Consumer(index) => topology.queues_of(index).contains(queue),
        };
        redeclare(&mut setup, topology, (0..topology.queues.len()).filter(is_used), workload)?;
        self.prepare(setup, id)
    }

    fn prepare(&self, mut setup: SetupConnection, id: ClientId) -> Result<SetupConnection, Error> {
        match id {
            ClientId::Producer(_) => self.prepare_producer(&mut setup)?,
            ClientId::Consumer(index) => self.prepare_consumer(&mut setup, index)?,
        }
        Ok(setup)
    }

    fn prepare_producer(&self, setup: &mut SetupConnection) -> Result<(), Error> {
        if self.workload.confirm.is_some() {
            setup.call(&Method::ConfirmSelect { nowait: false })?;
        }
        if self.workload.producer_tx_size > 0 {
            setup.call(&Method::TxSelect {})?;
        }
        if self.workload.rpc.is_some() {
            setup.call(&consume(DIRECT_REPLY_TO, "replies", true))?;
        }
        Ok(())
    }

    /// A consumer's tag is the index of the queue among those that it consumes from.
    fn prepare_consumer(&self, setup: &mut SetupConnection, index: u16) -> Result<(), Error> {
        let Self { workload, topology, .. } = self;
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
