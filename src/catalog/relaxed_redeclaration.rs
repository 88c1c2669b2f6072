//! Lets an application that declares a classic queue use the quorum queue that has taken its place.

use super::arguments::{self, Argument};
use super::{Catalog, QueueDefinition, QueueKind};
use crate::refusal::Refusal;

/// The arguments that must still be the same. As in RabbitMQ, the queue's flags need not be.
const COMPARED: [Argument; 7] = [
    arguments::DEAD_LETTER_EXCHANGE,
    arguments::DEAD_LETTER_ROUTING_KEY,
    arguments::EXPIRES,
    arguments::MAX_LENGTH,
    arguments::MAX_LENGTH_BYTES,
    arguments::SINGLE_ACTIVE_CONSUMER,
    arguments::MESSAGE_TTL,
];

impl QueueDefinition {
    /// Compares this declaration with the existing queue by the relaxed rules. `None` if they do not apply, because it
    /// does not declare a quorum queue as a classic one.
    pub fn check_relaxed_equivalence(&self, catalog: &Catalog) -> Option<Result<(), Refusal>> {
        let vhost = catalog.vhost(&self.vhost).ok()?;
        let current = &vhost.topology.find_queue(self.name.as_bytes())?.definition;
        let is_classic = match arguments::QUEUE_TYPE.of(self) {
            Some(kind) => kind.as_text() == Some(QueueKind::Classic.name()),
            None => self.with_default_type(vhost.definition.default_queue_type).is_none(),
        };
        (is_classic && current.kind() == QueueKind::Quorum).then(|| {
            let [received, current] = [self.arguments.as_table(), current.arguments.as_table()];
            COMPARED.iter().try_for_each(|it| self.resource().check_same_argument(it.name, received, current))
        })
    }
}
