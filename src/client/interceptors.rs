//! RabbitMQ's message interceptors, which note in each message when and where it passed through the broker.

use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

use crate::id::Millis;
use crate::message::Message;

/// What an interceptor does if the publisher has set the field itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfFieldIsSet {
    Keep,
    Overwrite,
}

/// The `message_interceptors` settings. An interceptor that is `None` is off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interceptors {
    pub timestamp: Option<IfFieldIsSet>,
    pub routing_node: Option<IfFieldIsSet>,
    /// Whether each delivery gets a header with the time at which it was sent.
    pub sent_time: bool,
}

impl Interceptors {
    #[inline]
    pub fn change_publishes(self) -> bool {
        self.timestamp.is_some() | self.routing_node.is_some()
    }

    /// The message as it is queued. `now` is the time of the wall clock.
    pub fn intercept_publish(self, message: &Message, now: Millis, node_name: &str) -> Message {
        let mut properties = message.properties();
        let mut headers = TableBuf::from_iter(message.headers().iter());
        let mut set = |name, value, if_set| {
            if if_set == IfFieldIsSet::Overwrite || headers.as_table().get(name).is_none() {
                headers = headers.as_table().with_replaced(name, value);
            }
        };
        if let Some(if_set) = self.timestamp {
            set("timestamp_in_ms", Value::I64(now as i64), if_set);
            properties.timestamp = properties.timestamp.filter(|_| if_set == IfFieldIsSet::Keep).or(Some(now / 1000));
        }
        if let Some(if_set) = self.routing_node {
            set("x-routed-by", Value::text(node_name), if_set);
        }
        message.rewritten(message.address(), &Properties { headers: Some(headers.as_table()), ..properties })
    }

    pub fn intercept_delivery(self, message: &mut Message, now: Millis) {
        if self.sent_time {
            *message = message.with_header("x-opt-rabbitmq-sent-time", Value::I64(now as i64));
        }
    }
}
