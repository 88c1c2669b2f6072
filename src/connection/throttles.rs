//! The shards that have asked a connection to stop publishing, and what the client is told of that.

use foldhash::HashMap;

use super::Output;
use crate::command::Pressure;
use crate::id::{ChannelId, ShardId};
use crate::protocol::Method;

#[derive(Debug, Default)]
pub struct Throttles {
    /// By the shard that asks and the channel whose publish it took. That channel may have closed since.
    asked: HashMap<(ShardId, ChannelId), Pressure>,
    alarms: usize,
}

impl Throttles {
    #[inline]
    pub fn is_on(&self) -> bool {
        !self.asked.is_empty()
    }

    /// In RabbitMQ's words.
    pub fn state(&self) -> &'static str {
        match (self.alarms, self.is_on()) {
            (1.., _) => "blocked",
            (0, true) => "flow",
            (0, false) => "running",
        }
    }

    /// An alarm is announced with `connection.blocked` on `output`, if there is one. A pause for the log is not.
    pub fn set(&mut self, by: ShardId, channel: ChannelId, pressure: Option<Pressure>, output: Option<&mut Output>) {
        let before = match pressure {
            Some(pressure) => self.asked.insert((by, channel), pressure),
            None => self.asked.remove(&(by, channel)),
        };
        let (was_blocked, alarm) = (self.alarms > 0, pressure.and_then(Pressure::alarm));
        self.alarms =
            self.alarms + usize::from(alarm.is_some()) - usize::from(before.and_then(Pressure::alarm).is_some());
        match (output, alarm) {
            (Some(output), Some(reason)) if !was_blocked => output.method(0, &Method::ConnectionBlocked { reason }),
            (Some(output), None) if was_blocked && self.alarms == 0 => {
                output.method(0, &Method::ConnectionUnblocked {})
            }
            _ => {}
        }
    }
}
