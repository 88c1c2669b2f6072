//! What tests read from a method that the broker has sent.

use std::ops::Deref;

use wire::amqp091::Method::*;
use wire::client::amqp091;
use wire::value::Value;

/// A method with its message, and accessors that fail the test if it is of another kind.
pub struct Reply(pub amqp091::Reply);

impl Deref for Reply {
    type Target = amqp091::Reply;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8(self.body.clone()).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        self.headers().get(name)
    }

    /// The entries of `x-death`, each as its queue, reason and count.
    #[track_caller]
    pub fn deaths(&self) -> Vec<String> {
        let Some(Value::Array(deaths)) = self.header("x-death") else { panic!("the message has not died") };
        let describe = |death| {
            let Value::Table(death) = death else { panic!("a death is {death:?}") };
            let [queue, reason] = ["queue", "reason"].map(|name| death.get(name).unwrap().as_text().unwrap());
            format!("{queue} {reason} {}", death.get("count").unwrap().as_integer().unwrap())
        };
        deaths.iter().map(describe).collect()
    }

    /// The delivery tag and the redelivered flag.
    #[track_caller]
    pub fn delivery(&self) -> (u64, bool) {
        match self.method() {
            BasicDeliver { delivery_tag, redelivered, .. } | BasicGetOk { delivery_tag, redelivered, .. } => {
                (delivery_tag, redelivered)
            }
            other => panic!("expected a message, got {other:?}"),
        }
    }
}
