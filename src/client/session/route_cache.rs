//! Remembers where a session's last message went. The next one with the same exchange and routing key goes to the same
//! queues, without a look at permissions or bindings, until the catalog changes.

use crate::catalog::RouteTargets;
use crate::client::{Client, ClientContext};
use crate::id::QueueHandle;
use crate::message::Message;
use crate::refusal::Refusal;
use crate::statistics::{SharedTraffic, Stat};

#[derive(Debug, Default)]
pub struct RouteCache {
    /// `None` if the targets cannot be reused.
    catalog_version: Option<u64>,
    address: Vec<u8>,
    vhost_index: usize,
    targets: RouteTargets,
    exchange_traffic: SharedTraffic,
}

impl RouteCache {
    /// The queues that the message goes to, if the client may publish it.
    #[inline(always)]
    pub fn route(
        &mut self,
        message: &Message,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> Result<&[QueueHandle], Refusal> {
        let is_current = self.catalog_version == Some(context.catalog.version());
        if !is_current || !message.has_address(&self.address) || message.is_routed_by_headers() {
            self.route_anew(message, client, context)?;
        }
        self.exchange_traffic.count(Stat::Publish, 1);
        self.exchange_traffic.count(Stat::Route, self.targets.queues().len() as u64);
        Ok(self.targets.queues())
    }

    /// What [`RouteCache::route`] has last returned.
    pub fn last_queues(&self) -> &[QueueHandle] {
        self.targets.queues()
    }

    #[inline(never)]
    fn route_anew(
        &mut self,
        message: &Message,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Refusal> {
        self.catalog_version = None;
        let topology = context.catalog.topology_at(&mut self.vhost_index, client.vhost())?;
        client.permissions.check_publish(message, topology)?;
        self.exchange_traffic.follow(topology.route_published(message, &mut self.targets)?);
        if !self.targets.depend_on_headers() {
            self.catalog_version = Some(context.catalog.version());
        }
        message.address_bytes().clone_into(&mut self.address);
        context.outbox.charge(self.targets.effort());
        Ok(())
    }
}
