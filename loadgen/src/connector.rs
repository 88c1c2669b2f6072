//! Opens the connections of producers and consumers, and makes them ready for the load. This blocks, so during the load
//! it runs on threads of its own.

use std::fmt;

use crate::amqp091::{SetupConnection, redeclare};
use crate::endpoint::{Endpoint, Opened};
use crate::topology::Topology;
use crate::{Broker, Error, Protocol, Workload};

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
    /// A random number that sets the names of this run's clients apart from those of other runs.
    pub run_id: u32,
}

impl Connector {
    /// Makes a client's first connection. The consumers and then the producers take the nodes in turn.
    pub fn connect<E: Endpoint>(&self, id: ClientId) -> Result<Opened<E>, Error> {
        let node = match id {
            ClientId::Consumer(index) => usize::from(index),
            ClientId::Producer(index) => usize::from(self.workload.consumers) + usize::from(index),
        };
        E::open(self, id, node)
    }

    /// Declares again what the client uses, and makes a new connection to the node that took the declarations.
    pub fn reconnect<E: Endpoint>(&self, id: ClientId, first_node: usize) -> Result<Opened<E>, Error> {
        let Self { broker, workload, topology, .. } = self;
        // A stream does not go with a node or a connection, and one that was deleted has lost its messages. In MQTT
        // and STOMP, a subscription makes again what has gone.
        if !matches!(broker.protocol, Protocol::Amqp091 | Protocol::Amqp10) {
            return E::open(self, id, first_node);
        }
        let mut setup = SetupConnection::open(broker, first_node, workload, "set-up")?;
        let is_used = |queue: &usize| match id {
            ClientId::Producer(index) => topology.queues[*queue].sources.position(index).is_some(),
            ClientId::Consumer(index) => topology.queues_of(index).contains(queue),
        };
        redeclare(&mut setup, topology, (0..topology.queues.len()).filter(is_used), workload)?;
        let node = setup.node();
        setup.close()?;
        E::open(self, id, node)
    }
}
