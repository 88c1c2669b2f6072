//! A session's subscriptions, and the terms on which they deliver a message.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use wire::mqtt::Qos;

use crate::catalog::Binding;
use crate::catalog::mqtt::{SessionQueue, SharedSubscription, SubscriptionTerms};
use crate::collections::LazyBox;
use crate::id::Name;
use crate::limits;

/// A subscription that is not shared.
#[derive(Debug)]
pub struct OwnSubscription {
    pub filter: Name,
    pub terms: SubscriptionTerms,
    pub binding: Arc<Binding>,
}

/// What all subscriptions that match a message say together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeliveryTerms {
    pub qos: Qos,
    pub retain_as_published: bool,
    pub identifiers: SmallVec<[u32; 4]>,
}

impl DeliveryTerms {
    fn add(&mut self, terms: SubscriptionTerms) {
        self.qos = self.qos.max(terms.qos);
        self.retain_as_published |= terms.retain_as_published;
        self.identifiers.extend(terms.identifier.map(u32::from));
    }
}

impl From<SubscriptionTerms> for DeliveryTerms {
    #[inline]
    fn from(terms: SubscriptionTerms) -> Self {
        let mut all = Self::default();
        all.add(terms);
        all
    }
}

#[derive(Debug, Default)]
pub struct SubscriptionTable {
    /// Sorted by filter.
    own: Vec<OwnSubscription>,
    shared: LazyBox<Vec<SharedSubscription>>,
    filter_bytes: u32,
    /// How many of `own` have terms that their queues do not imply. With none, a delivery needs no search.
    special_count: u32,
    no_local_count: u32,
}

impl SubscriptionTable {
    pub fn new(mut own: Vec<OwnSubscription>, shared: Vec<SharedSubscription>) -> Self {
        own.sort_by(|first, second| first.filter.cmp(&second.filter));
        let mut table = Self::default();
        for subscription in shared {
            table.join(subscription);
        }
        for subscription in own {
            table.insert(subscription);
        }
        table
    }

    pub fn own(&self) -> &[OwnSubscription] {
        &self.own
    }

    pub fn shared(&self) -> &[SharedSubscription] {
        self.shared.existing().map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub fn has_no_local(&self) -> bool {
        self.no_local_count > 0
    }

    fn position(&self, filter: &str) -> Result<usize, usize> {
        self.own.binary_search_by(|subscription| subscription.filter.as_str().cmp(filter))
    }

    pub fn get(&self, filter: &str) -> Option<&OwnSubscription> {
        Some(&self.own[self.position(filter).ok()?])
    }

    pub fn has_room_for(&self, filter: &str) -> bool {
        let has_room = self.own.len() < limits::MQTT_SUBSCRIPTIONS
            && self.filter_bytes as usize + filter.len() <= limits::MQTT_FILTER_BYTES;
        has_room || self.get(filter).is_some()
    }

    /// Returns the subscription that is replaced.
    pub fn insert(&mut self, subscription: OwnSubscription) -> Option<OwnSubscription> {
        let replaced = self.remove(&subscription.filter);
        self.count(&subscription, 1);
        if self.own.is_empty() {
            // Most clients never have a second.
            self.own.reserve_exact(1);
        }
        self.own.insert(self.position(&subscription.filter).unwrap_or_else(|position| position), subscription);
        replaced
    }

    pub fn remove(&mut self, filter: &str) -> Option<OwnSubscription> {
        let removed = self.own.remove(self.position(filter).ok()?);
        self.count(&removed, -1);
        Some(removed)
    }

    fn count(&mut self, OwnSubscription { filter, terms, .. }: &OwnSubscription, step: i32) {
        for (total, share) in [
            (&mut self.filter_bytes, filter.len() as i32),
            (&mut self.special_count, (!terms.are_implied_by_queue()).into()),
            (&mut self.no_local_count, terms.no_local.into()),
        ] {
            *total = total.wrapping_add_signed(step * share);
        }
    }

    pub fn find_shared(&self, queue: &Name) -> Option<&SharedSubscription> {
        self.shared().iter().find(|subscription| subscription.queue == *queue)
    }

    pub fn join(&mut self, subscription: SharedSubscription) {
        self.leave(&subscription.queue);
        self.shared.get().push(subscription);
    }

    /// Returns whether the session was a member.
    pub fn leave(&mut self, queue: &Name) -> bool {
        self.shared.existing_mut().is_some_and(|all| all.extract_if(.., |it| it.queue == *queue).count() > 0)
    }

    /// The terms for a message from one of the session's own queues. `None` if No Local holds it back. A message that
    /// matches nothing any more has the terms that its queue implies.
    #[inline]
    pub fn terms_for(&self, queue: SessionQueue, topic: &str, is_own_message: bool) -> Option<DeliveryTerms> {
        if self.special_count == 0 {
            return Some(SubscriptionTerms::of_queue(queue).into());
        }
        self.search_terms(queue, topic, is_own_message)
    }

    #[inline(never)]
    fn search_terms(&self, queue: SessionQueue, topic: &str, is_own_message: bool) -> Option<DeliveryTerms> {
        let (mut terms, mut is_held_back) = (None, false);
        self.search(0..self.own.len(), 0, Some(topic), &mut |found| match found {
            _ if found.queue() != queue => {}
            _ if found.no_local && is_own_message => is_held_back = true,
            _ => terms.get_or_insert_with(DeliveryTerms::default).add(found),
        });
        terms.or_else(|| (!is_held_back).then(|| SubscriptionTerms::of_queue(queue).into()))
    }

    /// Searches the sorted filters like a trie. Those `within` have the same first `offset` bytes, which are whole
    /// levels and have matched. `rest` is what follows those levels in the topic, if anything does.
    fn search(
        &self,
        within: Range<usize>,
        offset: usize,
        rest: Option<&str>,
        found: &mut impl FnMut(SubscriptionTerms),
    ) {
        let filters = &self.own[within.clone()];
        if filters.is_empty() {
            return;
        }
        let visit = |wanted: &str, found: &mut dyn FnMut(SubscriptionTerms)| {
            if let Ok(index) = filters.binary_search_by(|it| it.filter[offset..].cmp(wanted)) {
                found(filters[index].terms);
            }
        };
        let takes_wildcard = offset > 0 || !rest.is_some_and(|topic| topic.starts_with('$'));
        if takes_wildcard {
            visit("#", found);
        }
        let Some(rest) = rest else { return };
        let (level, rest) = rest.split_once('/').map_or((rest, None), |(level, rest)| (level, Some(rest)));
        let literal = (level != "+" && level != "#").then_some(level);
        for level in literal.into_iter().chain(takes_wildcard.then_some("+")) {
            if rest.is_none() {
                visit(level, found);
            }
            // The filters that go on after this level lie between the level with a slash and with the next character.
            let before = |separator: u8| {
                let bound = level.bytes().chain([separator]);
                within.start + filters.partition_point(|it| it.filter[offset..].bytes().lt(bound.clone()))
            };
            self.search(before(b'/')..before(b'/' + 1), offset + level.len() + 1, rest, found);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::*;
    use crate::catalog::mqtt::subscription_binding;

    #[test]
    fn a_message_has_the_identifiers_of_exactly_the_filters_that_match() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text =
            |words: &[&str]| Vec::from_iter((0..random.usize(1..4)).map(|_| *random.choice(words).unwrap())).join("/");
        let mut table = SubscriptionTable::default();
        for number in 1..200 {
            let filter = text(&["a", "ab", "a.b", "", "$a", "+", "+"]) + ["", "/#"][number % 2];
            let filter = if filter.is_empty() { "#" } else { &filter };
            let terms = SubscriptionTerms {
                identifier: NonZeroU32::new(number as u32),
                ..SubscriptionTerms::of_queue(SessionQueue::Qos1)
            };
            let binding = subscription_binding((&"/".into(), &"x".into()), "q".into(), filter, Some(terms)).into();
            table.insert(OwnSubscription { filter: filter.into(), terms, binding });
        }
        for _ in 0..2000 {
            let topic = text(&["a", "ab", "a.b", "b", "", "$a"]);
            let matching = table.own().iter().filter(|it| wire::mqtt::topic::matches(&it.filter, &topic));
            let mut expected = Vec::from_iter(matching.filter_map(|it| it.terms.identifier).map(u32::from));
            let mut found = table.terms_for(SessionQueue::Qos1, &topic, false).unwrap().identifiers.into_vec();
            expected.sort_unstable();
            found.sort_unstable();
            assert_eq!(found, expected, "{topic}");
        }
    }
}
