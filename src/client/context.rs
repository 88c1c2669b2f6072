//! What a client's connection borrows from its shard for one step.

use super::{ClientSettings, NameGenerator};
use crate::catalog::Catalog;
use crate::command::Outbox;
use crate::id::Millis;
use crate::statistics::ProtocolCounters;

pub struct ClientContext<'a> {
    pub catalog: &'a Catalog,
    pub outbox: &'a mut Outbox,
    pub counters: &'a ProtocolCounters,
    pub names: &'a mut NameGenerator,
    pub settings: &'a ClientSettings,
    pub now: Millis,
    /// The wall clock minus `now`. It is 0 until the wall clock is set.
    pub wall_offset: i64,
}

impl ClientContext<'_> {
    pub fn wall_time(&self) -> Millis {
        self.now.saturating_add_signed(self.wall_offset)
    }
}
