//! The limits that the configuration sets for all clients of a node together. `None` is no limit.

use crate::catalog::{Catalog, ExchangeDefinition, QueueDefinition};
use crate::refusal::Refusal;
use crate::refusal::RefusalKind;

#[derive(Clone, Copy, Debug, Default)]
pub struct NodeLimits {
    pub connections: Option<u64>,
    pub sessions: Option<u64>,
    pub consumers_per_session: Option<u64>,
    /// Queues and exchanges are counted over all vhosts, and so over the whole cluster.
    pub queues: Option<u64>,
    pub exchanges: Option<u64>,
}

impl NodeLimits {
    /// `consumers` counts those that the session has already.
    pub fn check_consume(&self, consumers: impl Fn() -> usize) -> Result<(), Refusal> {
        match self.consumers_per_session {
            Some(limit) if consumers() as u64 >= limit => {
                Err(RefusalKind::OverQuota.because(format!("reached maximum ({limit}) of consumers per channel")))
            }
            _ => Ok(()),
        }
    }

    /// A queue that exists can always be declared again.
    pub fn check_queue(&self, queue: &QueueDefinition, catalog: &Catalog) -> Result<(), Refusal> {
        let Some(limit) = self.queues else { return Ok(()) };
        let count = || catalog.vhosts().map(|vhost| vhost.topology.queue_count() as u64).sum::<u64>();
        if catalog.topology(&queue.vhost)?.find_queue(queue.name.as_bytes()).is_some() || count() < limit {
            return Ok(());
        }
        let reason = format!("cannot declare queue '{}': queue limit in cluster ({limit}) is reached", queue.name);
        Err(RefusalKind::OverLimit.because(reason))
    }

    /// As in RabbitMQ, the exchanges that every vhost begins with count, the default exchange among them.
    pub fn check_exchange(&self, exchange: &ExchangeDefinition, catalog: &Catalog) -> Result<(), Refusal> {
        let Some(limit) = self.exchanges else { return Ok(()) };
        let count = || catalog.vhosts().map(|vhost| 1 + vhost.topology.exchanges().count() as u64).sum::<u64>();
        if catalog.topology(&exchange.vhost)?.find_exchange(exchange.name.as_bytes()).is_some() || count() < limit {
            return Ok(());
        }
        let reason = format!("cannot declare {}: exchange limit of {limit} is reached", exchange.resource());
        Err(RefusalKind::OverLimit.because(reason))
    }
}
