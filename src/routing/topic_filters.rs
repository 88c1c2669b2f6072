//! The subscriptions of MQTT clients to a topic exchange.
//!
//! A message from an MQTT client is matched by its topic, as MQTT prescribes: a dot and `*` are ordinary characters. Any
//! other message is matched by its routing key against the filter's binding key, as in RabbitMQ.

use std::hash::Hash;

use super::destinations::Destinations;
use super::topic::TopicTrie;
use crate::collections::GradualMap;
use crate::id::Name;

/// A multiset of topic filters, each with a destination.
pub struct TopicFilters<D> {
    /// The filters without wildcards, dots and asterisks, by their binding keys. Most devices have such a filter, which
    /// takes a quarter of the memory here that it would take in a trie.
    exact: GradualMap<Name, Destinations<D>>,
    /// All other filters.
    by_filter: TopicTrie<D, b'/'>,
    /// The filters whose binding keys have other words or wildcards than the filters themselves.
    by_binding_key: TopicTrie<D>,
}

impl<D: Copy + Eq + Hash> Default for TopicFilters<D> {
    fn default() -> Self {
        Self { exact: GradualMap::default(), by_filter: TopicTrie::new(), by_binding_key: TopicTrie::new() }
    }
}

impl<D: Copy + Eq + Hash> TopicFilters<D> {
    /// `key` is the filter's binding key.
    pub fn bind(&mut self, filter: &str, key: &Name, destination: D) {
        if is_exact(filter) {
            return self.exact.entry(key.clone()).or_insert(Destinations::None).add(destination);
        }
        self.by_filter.bind(filter.as_bytes(), destination);
        if !is_told_by_binding_key(filter) {
            self.by_binding_key.bind(key.as_bytes(), destination);
        }
    }

    pub fn unbind(&mut self, filter: &str, key: &Name, destination: D) {
        if !is_exact(filter) {
            self.by_filter.unbind(filter.as_bytes(), destination);
            if !is_told_by_binding_key(filter) {
                self.by_binding_key.unbind(key.as_bytes(), destination);
            }
        } else if let Some(destinations) = self.exact.get_mut(key) {
            destinations.remove(destination);
            if destinations.is_empty() {
                self.exact.remove(key);
            }
        }
    }

    fn route_exact(&self, key: &[u8], visit: &mut impl FnMut(D)) {
        if let Some(destinations) = self.exact.get(key) {
            destinations.visit(visit);
        }
    }

    /// A filter that begins with a wildcard matches no topic that begins with `$`.
    pub fn route_topic(&self, topic: &str, visit: &mut impl FnMut(D)) {
        if !topic.contains('.') {
            self.route_exact(topic.replace('/', ".").as_bytes(), visit);
        }
        if topic.starts_with('$') {
            self.by_filter.route_by_first_word(topic.as_bytes(), visit);
        } else {
            self.by_filter.route(topic.as_bytes(), visit);
        }
    }

    /// Like [`TopicFilters::route_topic`], for a topic without dots that is given as its routing key.
    pub fn route_topic_as_key(&self, key: &[u8], visit: &mut impl FnMut(D)) {
        self.route_exact(key, visit);
        self.by_filter.route_split_at::<b'.'>(key, visit);
    }

    /// Routes a message that has come by another protocol. A destination may be visited twice.
    pub fn route_keys<'a, K: Iterator<Item = &'a [u8]>>(&self, keys: impl Fn() -> K, visit: &mut impl FnMut(D)) {
        for key in keys() {
            self.route_exact(key, visit);
        }
        self.by_filter.route_all(keys(), visit);
        self.by_binding_key.route_all(keys(), visit);
    }

    /// Like [`TopicFilters::route_keys`], for one key.
    pub fn route_key(&self, key: &[u8], visit: &mut impl FnMut(D)) {
        self.route_topic_as_key(key, visit);
        self.by_binding_key.route(key, visit);
    }
}

fn is_exact(filter: &str) -> bool {
    is_told_by_binding_key(filter) && !filter.contains(['+', '#'])
}

pub fn binding_key_of(filter: &str) -> String {
    filter.replace('/', ".").replace('+', "*")
}

/// Whether [`filter_of`] the filter's binding key is the filter.
pub fn is_told_by_binding_key(filter: &str) -> bool {
    !filter.contains(['.', '*'])
}

pub fn filter_of(binding_key: &str) -> String {
    binding_key.replace('.', "/").replace('*', "+")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn random_text(words: &[&str], random: &mut fastrand::Rng) -> String {
        Vec::from_iter((0..random.usize(1..4)).map(|_| *random.choice(words).unwrap())).join("/")
    }

    #[test]
    fn topics_match_as_in_mqtt_and_routing_keys_as_in_rabbitmq() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut filters, mut bindings) = (TopicFilters::default(), TopicTrie::<_>::new());
        let all = Vec::from_iter((0..300).map(|_| {
            random_text(&["a", "b", "a.b", "*", "+", "$a"], &mut random) + random.choice(["", "/", "/#"]).unwrap()
        }));
        for (number, filter) in all.iter().enumerate() {
            filters.bind(filter, &binding_key_of(filter).as_str().into(), number);
            bindings.bind(binding_key_of(filter).as_bytes(), number);
        }
        for _ in 0..2000 {
            let topic = random_text(&["a", "b", "a.b", "*", "$a"], &mut random) + random.choice(["", "/"]).unwrap();
            let mut found = BTreeSet::new();
            filters.route_topic(&topic, &mut |number| _ = found.insert(number));
            let matching = (0..all.len()).filter(|number| wire::mqtt::topic::matches(&all[*number], &topic));
            assert_eq!(found, matching.collect(), "{topic}");

            let (key, mut found, mut expected) = (topic.replace('/', "."), BTreeSet::new(), BTreeSet::new());
            filters.route_key(key.as_bytes(), &mut |number| _ = found.insert(number));
            bindings.route(key.as_bytes(), &mut |number| _ = expected.insert(number));
            assert_eq!(found, expected, "{key}");
        }
    }
}
