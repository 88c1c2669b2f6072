//! An MQTT client that keeps its side of the session as the specification says, and answers in its own time.

use std::collections::{BTreeSet, VecDeque};

use wire::mqtt::{
    Ack, AckKind, Connect, MAX_PACKET_SIZE, Packet, Properties, Property, Publish, PublishHead, Qos, RawPacket,
    ReasonCode, Subscribe, Subscriptions, Version,
};

use super::ledger::{Check, DeviceLedger, SUBSCRIBED};

/// A message that the device has published, and whose exchange of packets has not ended.
struct OpenPublish {
    packet_id: u16,
    id: usize,
    is_released: bool,
}

pub struct Device {
    index: usize,
    version: Version,
    /// What the device has yet to put on its socket.
    pub unsent: Vec<u8>,
    unparsed: Vec<u8>,
    is_connected: bool,
    pub is_subscribed: bool,
    open: Vec<OpenPublish>,
    /// The packet identifiers of the QoS 2 messages that have been taken, and have had no PUBREL.
    unreleased: BTreeSet<u16>,
    answers: VecDeque<(AckKind, u16)>,
}

pub fn topic_of(publisher: usize) -> String {
    format!("fleet/v1.{publisher}")
}

pub fn payload_of(id: usize) -> Vec<u8> {
    id.to_be_bytes().repeat([1, 3, 40, 700][id * 7 % 11 % 4])
}

pub fn id_in(payload: &[u8]) -> Result<usize, String> {
    let id = payload.first_chunk().copied().map(usize::from_be_bytes);
    id.filter(|id| payload == payload_of(*id)).ok_or("a payload is damaged".into())
}

impl Device {
    pub fn new(index: usize) -> Self {
        Self {
            index,
            version: if index == 1 { Version::V311 } else { Version::V5 },
            unsent: Vec::new(),
            unparsed: Vec::new(),
            is_connected: false,
            is_subscribed: false,
            open: Vec::new(),
            unreleased: BTreeSet::new(),
            answers: VecDeque::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.is_connected && self.is_subscribed && self.open.is_empty() && self.unreleased.is_empty()
    }

    fn send(&mut self, packet: Packet<'_>) {
        packet.encode(self.version, &mut self.unsent);
    }

    /// Begins a new connection. Without a `receive_maximum`, it ends the session.
    pub fn connect(&mut self, receive_maximum: Option<u16>) {
        (self.unsent, self.unparsed, self.answers, self.is_connected) = Default::default();
        let (client_id, mut buffer) = (format!("device{}", self.index), Vec::new());
        let lasting =
            receive_maximum.map(|count| [Property::ReceiveMaximum(count), Property::SessionExpiryInterval(9000)]);
        let properties = Properties::write(&mut buffer, lasting.into_iter().flatten());
        let clean_start = receive_maximum.is_none();
        self.send(Packet::Connect(Connect { clean_start, properties, ..Connect::new(self.version, &client_id) }));
        if clean_start {
            (self.open, self.is_subscribed) = Default::default();
        }
    }

    /// Takes the lowest packet identifier that is free, so that identifiers are used again at once.
    pub fn publish(&mut self, qos: Qos, is_retained: bool, ledger: &mut DeviceLedger) {
        if self.is_connected && self.open.len() < 30 {
            let packet_id = (1..).find(|free| self.open.iter().all(|open| open.packet_id != *free)).unwrap();
            let id = ledger.issue(self.index, qos, is_retained);
            self.open.push(OpenPublish { packet_id, id, is_released: false });
            self.send_publish(packet_id, id, false, ledger);
        }
    }

    fn send_publish(&mut self, packet_id: u16, id: usize, dup: bool, ledger: &DeviceLedger) {
        let (message, topic) = (&ledger.messages[id], topic_of(self.index));
        let head = PublishHead {
            topic: &topic,
            qos: message.qos,
            retain: message.is_retained,
            dup,
            packet_id,
            ..Default::default()
        };
        self.send(Packet::Publish(Publish { head, payload: &payload_of(id) }));
    }

    pub fn answer(&mut self, most: usize) {
        for _ in 0..most.min(self.answers.len()) {
            let (kind, packet_id) = self.answers.pop_front().unwrap();
            self.send(Packet::Ack(Ack::new(kind, packet_id, ReasonCode::Success)));
        }
    }

    /// Returns whether the broker has left the connection open.
    pub fn read(&mut self, bytes: &[u8], ledger: &mut DeviceLedger) -> Result<bool, String> {
        let input = [&std::mem::take(&mut self.unparsed), bytes].concat();
        let mut rest = &input[..];
        while let Some(raw) = RawPacket::parse(rest, MAX_PACKET_SIZE).unwrap() {
            rest = &rest[raw.size()..];
            match Packet::decode(raw, self.version).unwrap() {
                Packet::ConnAck(ack) if ack.code.is_error() => return Ok(false),
                Packet::Disconnect(_) => return Ok(false),
                Packet::ConnAck(ack) => self.resume(ack.session_present, ledger)?,
                Packet::SubAck(ack) => self.is_subscribed = ack.codes == [SUBSCRIBED[self.index].number()],
                Packet::Publish(publish) => self.take_publish(publish, ledger)?,
                Packet::Ack(ack) => self.take_ack(ack, ledger)?,
                other => return Err(format!("{other:?} has come")),
            }
        }
        self.unparsed = rest.to_vec();
        Ok(true)
    }

    fn resume(&mut self, is_present: bool, ledger: &DeviceLedger) -> Check {
        self.is_connected = true;
        if self.is_subscribed && !is_present {
            return Err(format!("the session of device {} is lost", self.index));
        }
        for number in 0..self.open.len() {
            match self.open[number] {
                OpenPublish { packet_id, is_released: true, .. } => {
                    self.answers.push_back((AckKind::PubRel, packet_id))
                }
                OpenPublish { packet_id, id, .. } => self.send_publish(packet_id, id, true, ledger),
            }
        }
        Ok(())
    }

    pub fn subscribe(&mut self) {
        let mut buffer = Vec::new();
        let subscriptions = Subscriptions::write(&mut buffer, [("fleet/+", SUBSCRIBED[self.index].into())]);
        self.send(Packet::Subscribe(Subscribe { packet_id: 1, properties: Properties::NONE, subscriptions }));
    }

    fn take_publish(&mut self, Publish { head, payload }: Publish<'_>, ledger: &mut DeviceLedger) -> Check {
        let is_exactly_once = head.qos == Qos::ExactlyOnce;
        self.answers.push_back((if is_exactly_once { AckKind::PubRec } else { AckKind::PubAck }, head.packet_id));
        if is_exactly_once && !self.unreleased.insert(head.packet_id) {
            return Ok(());
        }
        ledger.receive(self.index, id_in(payload)?, head.qos)
    }

    fn take_ack(&mut self, Ack { kind, packet_id, reason }: Ack<'_>, ledger: &mut DeviceLedger) -> Check {
        if kind == AckKind::PubRel {
            self.unreleased.remove(&packet_id);
            self.answers.push_back((AckKind::PubComp, packet_id));
            return Ok(());
        }
        let is_awaited =
            |open: &OpenPublish| open.packet_id == packet_id && open.is_released == (kind == AckKind::PubComp);
        let number = self.open.iter().position(is_awaited).ok_or(format!("{kind:?} {packet_id} answers nothing"))?;
        let is_taken = kind != AckKind::PubComp && !reason.code.is_error();
        ledger.messages[self.open[number].id].is_acknowledged |= is_taken;
        if kind == AckKind::PubRec && is_taken {
            self.open[number].is_released = true;
            self.answers.push_back((AckKind::PubRel, packet_id));
        } else {
            self.open.remove(number);
        }
        Ok(())
    }
}
