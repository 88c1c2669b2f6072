//! What the devices have published, and what each has been given.

use std::collections::BTreeSet;

use wire::mqtt::Qos;

pub type Check = Result<(), String>;

/// The QoS of each device's subscription.
pub const SUBSCRIBED: [Qos; 3] = [Qos::ExactlyOnce, Qos::ExactlyOnce, Qos::AtLeastOnce];

#[derive(Debug)]
pub struct DeviceMessage {
    pub publisher: usize,
    pub qos: Qos,
    pub is_retained: bool,
    pub is_acknowledged: bool,
    receivers: BTreeSet<usize>,
}

#[derive(Default)]
pub struct DeviceLedger {
    pub messages: Vec<DeviceMessage>,
    /// By receiver and then by publisher, the last message that has come at QoS 2.
    last_exactly_once: [[Option<usize>; SUBSCRIBED.len()]; SUBSCRIBED.len()],
    /// Whether the broker may refuse a message that a queue has taken. Its publisher then sends it as a new one.
    pub allows_refusals: bool,
}

impl DeviceLedger {
    pub fn issue(&mut self, publisher: usize, qos: Qos, is_retained: bool) -> usize {
        let receivers = BTreeSet::new();
        self.messages.push(DeviceMessage { publisher, qos, is_retained, is_acknowledged: false, receivers });
        self.messages.len() - 1
    }

    /// A device hands a message to its application.
    pub fn receive(&mut self, receiver: usize, id: usize, qos: Qos) -> Check {
        let message = self.messages.get_mut(id).ok_or("a message was invented")?;
        if qos != message.qos.min(SUBSCRIBED[receiver]) {
            return Err(format!("{message:?} came to device {receiver} at {qos:?}"));
        }
        let is_new = message.receivers.insert(receiver);
        if qos < Qos::ExactlyOnce || self.allows_refusals {
            return Ok(());
        }
        match self.last_exactly_once[receiver][message.publisher].replace(id) {
            _ if !is_new => Err(format!("message {id} is doubled at device {receiver}")),
            Some(last) if last > id => Err(format!("message {id} came to device {receiver} after {last}")),
            _ => Ok(()),
        }
    }

    pub fn acknowledged_count(&self) -> usize {
        self.messages.iter().filter(|message| message.is_acknowledged).count()
    }

    pub fn check_nothing_is_lost(&self) -> Check {
        let is_missed = |message: &DeviceMessage| message.is_acknowledged && message.receivers.len() < SUBSCRIBED.len();
        let missed = self.messages.iter().position(is_missed);
        missed.map_or(Ok(()), |id| Err(format!("message {id} is lost: {:?}", self.messages[id])))
    }

    /// The retained message of a publisher's topic must be its last acknowledged one, or a later one.
    pub fn check_retained(&self, publisher: usize, found: Option<usize>) -> Check {
        let is_due = |it: &DeviceMessage| it.publisher == publisher && it.is_retained && it.is_acknowledged;
        let last = self.messages.iter().rposition(is_due);
        if found >= last || self.allows_refusals && found.is_some() {
            return Ok(());
        }
        Err(format!("the retained message {last:?} is lost, and {found:?} is there"))
    }
}
