//! A subscription as a binding. Its arguments have only what its key and its queue do not tell, so a binding from
//! RabbitMQ is a subscription too.

use std::borrow::Cow;
use std::num::NonZeroU32;

use wire::mqtt::{MAX_STRING_SIZE, Qos};
use wire::value::{TableBuf, Value};

use super::SessionQueue;
use super::queue_names::PREFIX;
use crate::catalog::{Binding, Destination};
use crate::id::Name;
use crate::limits;
use crate::routing::topic_filters::{binding_key_of, filter_of, is_told_by_binding_key};

const FILTER: &str = "x-mqtt-filter";
const QOS: &str = "x-mqtt-qos";
const NO_LOCAL: &str = "x-mqtt-no-local";
const RETAIN_AS_PUBLISHED: &str = "x-mqtt-retain-as-published";
const IDENTIFIER: &str = "x-mqtt-subscription-identifier";
const LARGEST_IDENTIFIER: i64 = 268_435_455;

/// How the messages that match a subscription are delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubscriptionTerms {
    pub qos: Qos,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub identifier: Option<NonZeroU32>,
}

impl SubscriptionTerms {
    /// The terms that a session's queue implies.
    pub fn of_queue(queue: SessionQueue) -> Self {
        let qos = if queue == SessionQueue::Qos0 { Qos::AtMostOnce } else { Qos::AtLeastOnce };
        Self { qos, no_local: false, retain_as_published: false, identifier: None }
    }

    pub fn of_binding(binding: &Binding, queue: SessionQueue) -> Self {
        let (arguments, implied) = (binding.arguments.as_table(), Self::of_queue(queue));
        let number = |name| arguments.get(name)?.as_integer();
        Self {
            qos: if queue == SessionQueue::Qos1 && number(QOS) == Some(2) { Qos::ExactlyOnce } else { implied.qos },
            no_local: arguments.get(NO_LOCAL) == Some(Value::Bool(true)),
            retain_as_published: arguments.get(RETAIN_AS_PUBLISHED) == Some(Value::Bool(true)),
            identifier: number(IDENTIFIER)
                .filter(|number| (1..=LARGEST_IDENTIFIER).contains(number))
                .and_then(|number| NonZeroU32::new(number as u32)),
        }
    }

    pub fn queue(self) -> SessionQueue {
        if self.qos == Qos::AtMostOnce { SessionQueue::Qos0 } else { SessionQueue::Qos1 }
    }

    pub fn are_implied_by_queue(self) -> bool {
        self == Self::of_queue(self.queue())
    }
}

/// The binding of a shared subscription has no `terms`, since each member has its own.
pub fn subscription_binding(
    (vhost, exchange): (&Name, &Name),
    queue: Name,
    filter: &str,
    terms: Option<SubscriptionTerms>,
) -> Binding {
    let terms = terms.unwrap_or(SubscriptionTerms::of_queue(SessionQueue::Qos1));
    let fields = [
        (!is_told_by_binding_key(filter)).then_some((FILTER, Value::text(filter))),
        (terms.qos == Qos::ExactlyOnce).then_some((QOS, Value::I64(2))),
        terms.no_local.then_some((NO_LOCAL, Value::Bool(true))),
        terms.retain_as_published.then_some((RETAIN_AS_PUBLISHED, Value::Bool(true))),
        terms.identifier.map(|identifier| (IDENTIFIER, Value::I64(identifier.get().into()))),
    ];
    let (key, arguments) = (binding_key_of(filter), TableBuf::from_iter(fields.into_iter().flatten()));
    Binding::new(vhost.clone(), exchange.clone(), Destination::Queue(queue), key.as_str().into(), arguments.as_table())
}

/// The topic filter of a binding that is a subscription. The filter must agree with the binding's key, because topic
/// permissions have been checked against that.
pub fn subscribed_filter(binding: &Binding) -> Option<Cow<'_, str>> {
    if !matches!(&binding.destination, Destination::Queue(name) if name.starts_with(PREFIX)) {
        return None;
    }
    let given = binding.arguments.as_table().get(FILTER).and_then(Value::as_text);
    let filter = given.map_or_else(|| Cow::Owned(filter_of(&binding.key)), Cow::Borrowed);
    (binding_key_of(&filter) == *binding.key).then_some(filter)
}

/// Whether the binding is a subscription whose key is longer than any other binding's may be.
pub fn is_long_subscription(binding: &Binding) -> bool {
    (limits::NAME_BYTES + 1..=MAX_STRING_SIZE).contains(&binding.key.len())
        && !has_too_many_levels(&binding.key)
        && subscribed_filter(binding).is_some()
}

/// For a topic, a filter or a key.
#[inline]
pub fn has_too_many_levels(topic: &str) -> bool {
    let separators = || topic.bytes().filter(|byte| matches!(byte, b'/' | b'.')).count();
    topic.len() >= limits::TOPIC_LEVELS && separators() >= limits::TOPIC_LEVELS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binding(filter: &str, terms: Option<SubscriptionTerms>) -> Binding {
        subscription_binding((&"/".into(), &"amq.topic".into()), SessionQueue::Qos1.name("c"), filter, terms)
    }

    #[test]
    fn a_binding_tells_its_filter_and_its_terms() {
        let identifier = NonZeroU32::new(7);
        let terms = SubscriptionTerms { qos: Qos::ExactlyOnce, no_local: true, retain_as_published: true, identifier };
        for filter in ["a/+/#", "v1.2/*"] {
            let binding = binding(filter, Some(terms));
            assert_eq!(subscribed_filter(&binding).as_deref(), Some(filter));
            assert_eq!(SubscriptionTerms::of_binding(&binding, SessionQueue::Qos1), terms);
        }
    }

    #[test]
    fn an_argument_cannot_widen_what_the_key_allows() {
        assert_eq!(subscribed_filter(&Binding { key: "public.news".into(), ..binding("v1.2/#", None) }), None);
    }
}
