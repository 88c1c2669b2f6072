//! The routes that list and delete MQTT sessions, whether their clients are connected or not.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use wire::mqtt::topic::SHARE_PREFIX;

use super::shown_topic;
use crate::catalog::mqtt::{
    MqttAction, MqttChange, MqttSession, Presence, SessionQueue, SubscriptionTerms, subscribed_filter,
};
use crate::catalog::{Catalog, Destination, Right, Topology};
use crate::id::{Millis, NEVER, Name};
use crate::management::call::{ApiCall, ApiReply, done};
use crate::management::error::{ApiError, Result};
use crate::management::history::wall_clock_millis;
use crate::management::listing::{self, Row, RowWriter};
use crate::management::managed_node::ManagedNode;

/// The fields of a session. Its subscriptions are looked up only if that column is asked for.
#[derive(Clone, Copy)]
struct SessionRow<'a> {
    session: &'a MqttSession,
    topology: &'a Topology,
    catalog: &'a Catalog,
    node: &'a ManagedNode,
}

impl<'a> SessionRow<'a> {
    fn find(node: &'a ManagedNode, catalog: &'a Catalog, vhost: &str, client_id: &str) -> Option<Self> {
        let topology = catalog.topology(vhost).ok()?;
        Some(Self { session: topology.mqtt_sessions.get(client_id)?, topology, catalog, node })
    }

    fn subscriptions(self) -> Vec<Value> {
        let settings = &self.node.options.mqtt;
        let mut all = Vec::new();
        for kind in SessionQueue::BOTH.into_iter().filter(|kind| self.session.has_queue[*kind as usize]) {
            let queue = kind.name(&self.session.client_id);
            for binding in self.topology.bindings_to(&Destination::Queue(queue.clone())) {
                if let Some(filter) = subscribed_filter(binding).filter(|_| binding.source == settings.exchange) {
                    let terms = SubscriptionTerms::of_binding(binding, kind);
                    all.push(subscription(&shown_topic(&filter, settings), &queue, terms));
                }
            }
        }
        for shared in self.session.shared_subscriptions() {
            // The queue's name may have a digest in place of the group and the filter.
            let filter = match shared.group_and_filter().split_once('/') {
                Some((group, filter)) => format!("{SHARE_PREFIX}{group}/{}", shown_topic(filter, settings)),
                None => format!("{SHARE_PREFIX}{}", shared.group_and_filter()),
            };
            all.push(subscription(&filter, &shared.queue, shared.terms));
        }
        all.sort_by(|one, other| one["filter"].as_str().cmp(&other["filter"].as_str()));
        all
    }
}

fn subscription(filter: &str, queue: &Name, terms: SubscriptionTerms) -> Value {
    json!({
        "filter": filter,
        "queue": queue,
        "qos": terms.qos as u8,
        "no_local": terms.no_local,
        "retain_as_published": terms.retain_as_published,
        "subscription_identifier": terms.identifier,
    })
}

struct SubscriptionsAsJson<'a>(SessionRow<'a>);

impl Serialize for SubscriptionsAsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        self.0.subscriptions().serialize(out)
    }
}

impl Row for SessionRow<'_> {
    fn name(&self) -> &str {
        &self.session.client_id
    }

    fn write<M: SerializeMap>(&self, out: &mut RowWriter<'_, M>) -> std::result::Result<(), M::Error> {
        let session = self.session;
        let if_ever = |time: Millis| (time != NEVER).then_some(time);
        let (node, disconnected_at) = match session.presence {
            Presence::Connected { node, .. } => {
                (Some(self.catalog.membership().map_or(self.node.name(), |it| it.members().name(node))), None)
            }
            Presence::Disconnected { since } => (None, Some(since)),
        };
        out.put("client_id", &session.client_id)?;
        out.put("vhost", &session.vhost)?;
        out.put("connected", node.is_some())?;
        out.put("node", node)?;
        out.put("disconnected_at", disconnected_at)?;
        out.put("session_expiry_interval", session.expiry_seconds)?;
        out.put("expires_at", if_ever(session.ends_at()))?;
        // The payload is left out, since the caller may have no right to read that topic.
        let will = session.will().map(|will| {
            json!({
                "topic": shown_topic(&will.message.topic(), &self.node.options.mqtt),
                "retain": will.is_retained,
                "delay_interval": will.delay_seconds,
                "due_at": if_ever(session.will_is_due_at()),
            })
        });
        out.put("will", will)?;
        out.put("subscriptions", SubscriptionsAsJson(*self))
    }
}

pub async fn list(call: ApiCall) -> ApiReply {
    let (node, catalog) = (&*call.node, &**call.node.catalog());
    let mut rows = Vec::new();
    for topology in call.vhosts(catalog)?.into_iter().map(|vhost| &vhost.topology) {
        let start = rows.len();
        rows.extend(topology.mqtt_sessions.iter().map(|session| SessionRow { session, topology, catalog, node }));
        rows[start..].sort_unstable_by_key(|row| row.session.client_id.as_str());
    }
    listing::list(&call, rows)
}

pub async fn get(call: ApiCall) -> ApiReply {
    listing::one(&call, &named(&call, &call.node.catalog())?)
}

fn named<'a>(call: &'a ApiCall, catalog: &'a Catalog) -> Result<SessionRow<'a>> {
    let vhost = &call.vhost(catalog)?.definition.name;
    SessionRow::find(&call.node, catalog, vhost, &call.name("client_id")).ok_or(ApiError::NotFound)
}

/// It takes the right to delete the session's queues, as a connection with Clean Start does.
pub async fn delete(call: ApiCall) -> ApiReply {
    let client_id = call.name("client_id");
    let queues = SessionQueue::BOTH.map(|queue| queue.name(&client_id));
    call.check_permission(|it| queues.iter().try_for_each(|queue| it.check_queue(Right::Configure, queue))).await?;
    let end = |catalog: &Catalog| {
        let (vhost, now) = (named(&call, catalog)?.session.vhost.clone(), wall_clock_millis() as Millis);
        Ok(vec![MqttChange::new(vhost, now, MqttAction::EndSession { client_id }).into()])
    };
    call.edit(end).await?;
    done()
}

/// The subscriptions of a client's session, sorted by filter.
pub fn subscriptions_of(node: &ManagedNode, vhost: &str, client_id: &str) -> Vec<Value> {
    SessionRow::find(node, &node.catalog(), vhost, client_id).map(SessionRow::subscriptions).unwrap_or_default()
}
