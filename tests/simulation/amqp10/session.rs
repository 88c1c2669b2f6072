//! One session with its links. It waits for no answer, except that a transfer waits for credit and for the window.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use wire::amqp10::{
    Attach, Begin, DeliveryState, Detach, Disposition, Encode, End, Flow, FrameKind, Modified, Performative, Rejected,
    Role, SenderSettleMode, Source, Target, TargetOrCoordinator, Transfer, Value, ValueBuf, frame,
};

use super::message::{Delivery, MARK, Outcome};

/// An incoming window that no simulation uses up.
pub const WIDE_WINDOW: u32 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Settlement {
    Settled,
    Unsettled,
}

#[derive(Clone, Copy, Debug)]
pub enum Credit {
    Keep(u32),
    /// The broker is to give back what it cannot use at once.
    Drain(u32),
}

pub struct Publish {
    /// The caller's name for the message, which [`Event::Outcome`] repeats.
    pub number: usize,
    pub payload: Vec<u8>,
    pub settlement: Settlement,
    /// The most payload in one frame.
    pub frame_bytes: usize,
    /// Whether the whole payload is followed by a transfer that aborts the delivery.
    pub is_aborted: bool,
}

#[derive(Debug)]
pub enum Event {
    /// The broker has accepted a link.
    Attached(u32),
    Outcome {
        number: usize,
        outcome: Outcome,
    },
    Delivery(Delivery),
    /// The link is gone, and its handle is free.
    Detached {
        handle: u32,
        condition: Option<String>,
    },
    Ended {
        condition: Option<String>,
    },
}

#[derive(Default)]
struct Link {
    role: Role,
    is_attached: bool,
    is_detaching: bool,
    delivery_count: u32,
    /// The delivery count at which the credit is used up.
    limit: u32,
    /// A receiver that has lowered its credit may still get deliveries up to here.
    highest_limit: u32,
    is_draining: bool,
    receives_settled: bool,
    /// The delivery of which a receiver has had only some frames.
    incomplete: Option<Delivery>,
    backlog: VecDeque<Publish>,
    /// How much of the first payload in `backlog` has been sent.
    sent_bytes: usize,
}

pub struct Session {
    channel: u16,
    /// The frames that the caller has not taken yet.
    pub output: Vec<u8>,
    links: BTreeMap<u32, Link>,
    links_attached: usize,
    /// The incoming window, which the session opens again whenever it is used up.
    window: u32,
    next_incoming_id: u32,
    incoming_limit: u32,
    next_outgoing_id: u32,
    outgoing_limit: u32,
    deliveries_received: u32,
    deliveries_sent: u32,
    /// The handle and the number of each publish that awaits its outcome, by delivery id.
    unsettled: BTreeMap<u32, (u32, usize)>,
    is_ending: bool,
}

impl Session {
    pub fn begin(channel: u16, window: u32) -> Self {
        let mut output = Vec::new();
        let begin = Begin { incoming_window: window, outgoing_window: WIDE_WINDOW, ..Begin::default() };
        frame::put(&mut output, channel, &begin);
        Self {
            channel,
            output,
            links: BTreeMap::new(),
            links_attached: 0,
            window,
            next_incoming_id: 0,
            incoming_limit: window,
            next_outgoing_id: 0,
            outgoing_limit: 0,
            deliveries_received: 0,
            deliveries_sent: 0,
            unsettled: BTreeMap::new(),
            is_ending: false,
        }
    }

    fn send(&mut self, performative: &impl Encode) {
        if !self.is_ending {
            frame::put(&mut self.output, self.channel, performative);
        }
    }

    fn link(&mut self, handle: u32) -> &mut Link {
        self.links.get_mut(&handle).unwrap_or_else(|| panic!("no link has the handle {handle}"))
    }

    fn attach(&mut self, attach: Attach<'_>) -> u32 {
        let handle = (0..).find(|handle| !self.links.contains_key(handle)).unwrap();
        let receives_settled = attach.snd_settle_mode == SenderSettleMode::Settled;
        self.links.insert(handle, Link { role: attach.role, receives_settled, ..Link::default() });
        self.links_attached += 1;
        self.send(&Attach { name: &format!("{}.{}", self.channel, self.links_attached), handle, ..attach });
        handle
    }

    /// Returns the link's handle. Without an address, each message needs a `to`.
    pub fn attach_sender(&mut self, address: Option<&str>) -> u32 {
        self.attach(Attach {
            role: Role::Sender,
            source: Some(Source::default()),
            target: Some(TargetOrCoordinator::Target(Target { address, ..Target::default() })),
            initial_delivery_count: Some(0),
            ..Attach::default()
        })
    }

    /// Returns the link's handle.
    pub fn attach_receiver(&mut self, queue: &str, settlement: Settlement, priority: i32) -> u32 {
        self.attach(Attach {
            role: Role::Receiver,
            snd_settle_mode: match settlement {
                Settlement::Settled => SenderSettleMode::Settled,
                Settlement::Unsettled => SenderSettleMode::Unsettled,
            },
            source: Some(Source { address: Some(&format!("/queues/{queue}")), ..Source::default() }),
            target: Some(TargetOrCoordinator::Target(Target::default())),
            properties: ValueBuf::fields([("rabbitmq:priority", Value::Int(priority))]).as_map(),
            ..Attach::default()
        })
    }

    /// Gives up what the link has not sent yet, which may be the rest of a message.
    pub fn detach(&mut self, handle: u32) {
        let link = self.link(handle);
        link.backlog.clear();
        if !std::mem::replace(&mut link.is_detaching, true) {
            self.send(&Detach { handle, closed: true, error: None });
        }
    }

    pub fn end(&mut self) {
        self.send(&End::default());
        self.is_ending = true;
    }

    fn send_flow(&mut self, link_state: Flow<'_>) {
        self.incoming_limit = self.next_incoming_id + self.window;
        self.send(&Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: self.window,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WIDE_WINDOW,
            ..link_state
        });
    }

    pub fn set_credit(&mut self, handle: u32, credit: Credit) {
        let (Credit::Keep(count) | Credit::Drain(count)) = credit;
        let drain = matches!(credit, Credit::Drain(_));
        let link = self.link(handle);
        link.limit = link.delivery_count + count;
        link.highest_limit = link.highest_limit.max(link.limit);
        link.is_draining = drain;
        let delivery_count = Some(link.delivery_count);
        self.send_flow(Flow {
            handle: Some(handle),
            delivery_count,
            link_credit: Some(count),
            drain,
            ..Flow::default()
        });
    }

    pub fn credit(&self, handle: u32) -> u32 {
        self.links[&handle].limit.saturating_sub(self.links[&handle].delivery_count)
    }

    pub fn settle(&mut self, ids: RangeInclusive<u32>, outcome: Outcome) {
        let annotations;
        let state = match outcome {
            Outcome::Accepted => DeliveryState::Accepted,
            Outcome::Rejected => DeliveryState::Rejected(Rejected::default()),
            Outcome::Released => DeliveryState::Released,
            Outcome::Failed => DeliveryState::Modified(Modified { delivery_failed: true, ..Modified::default() }),
            Outcome::Undeliverable => {
                DeliveryState::Modified(Modified { undeliverable_here: true, ..Modified::default() })
            }
            Outcome::Annotated(mark) => {
                annotations = ValueBuf::fields([(MARK, Value::Long(mark))]);
                DeliveryState::Modified(Modified { message_annotations: annotations.as_map(), ..Modified::default() })
            }
        };
        let (first, last) = ids.into_inner();
        let last = (last > first).then_some(last);
        let state = Some(state);
        self.send(&Disposition { role: Role::Receiver, first, last, settled: true, state, batchable: false });
    }

    pub fn publish(&mut self, handle: u32, publish: Publish) {
        self.link(handle).backlog.push_back(publish);
        self.send_transfers();
    }

    /// The links take turns frame by frame, so their deliveries are interleaved.
    fn send_transfers(&mut self) {
        let handles = Vec::from_iter(self.links.keys().copied());
        while handles.iter().filter(|handle| self.send_transfer(**handle)).count() > 0 {}
    }

    /// Returns whether the link had a frame that it was allowed to send.
    fn send_transfer(&mut self, handle: u32) -> bool {
        let link = self.links.get_mut(&handle).unwrap();
        let Some(publish) = link.backlog.front() else { return false };
        let is_first = link.sent_bytes == 0;
        let lacks_credit = is_first && link.delivery_count >= link.limit;
        if self.is_ending || lacks_credit || self.next_outgoing_id >= self.outgoing_limit {
            return false;
        }
        let rest = &publish.payload[link.sent_bytes..];
        let part = &rest[..rest.len().min(publish.frame_bytes)];
        let aborted = rest.is_empty();
        let more = !aborted && (part.len() < rest.len() || publish.is_aborted);
        let settled = publish.settlement == Settlement::Settled;
        let mut transfer = Transfer { handle, settled, more, aborted, ..Transfer::default() };
        let tag = self.deliveries_sent.to_be_bytes();
        if is_first {
            transfer.delivery_id = Some(self.deliveries_sent);
            transfer.delivery_tag = Some(&tag);
            transfer.message_format = Some(0);
            if !settled && !publish.is_aborted {
                self.unsettled.insert(self.deliveries_sent, (handle, publish.number));
            }
            self.deliveries_sent += 1;
            link.delivery_count += 1;
        }
        frame::put_with(&mut self.output, FrameKind::Amqp, self.channel, |out| {
            transfer.encode(out);
            out.extend(part);
        });
        self.next_outgoing_id += 1;
        link.sent_bytes += part.len();
        if !more {
            link.backlog.pop_front();
            link.sent_bytes = 0;
        }
        true
    }

    pub fn receive(&mut self, performative: Performative<'_>, payload: &[u8]) -> Vec<Event> {
        let mut events = Vec::new();
        match performative {
            Performative::Begin(begin) => {
                assert_eq!((begin.remote_channel, begin.next_outgoing_id), (Some(self.channel), 0));
                self.outgoing_limit = begin.incoming_window;
            }
            Performative::Attach(attach) => return Vec::from_iter(self.on_attach(&attach)),
            Performative::Flow(flow) => self.on_flow(&flow),
            Performative::Transfer(transfer) => return Vec::from_iter(self.on_transfer(&transfer, payload)),
            Performative::Disposition(disposition) => return self.on_disposition(&disposition),
            Performative::Detach(Detach { handle, error, .. }) => {
                assert!(error.is_some() || self.link(handle).is_detaching, "link {handle} is detached for no reason");
                self.detach(handle);
                self.links.remove(&handle);
                self.unsettled.retain(|_, (other, _)| *other != handle);
                events.push(Event::Detached { handle, condition: error.map(|error| error.condition.0.into()) });
            }
            Performative::End(End { error }) => {
                assert!(error.is_some() || self.is_ending, "the session is ended for no reason");
                self.end();
                events.push(Event::Ended { condition: error.map(|error| error.condition.0.into()) });
            }
            Performative::Open(_) | Performative::Close(_) => panic!("{performative:?} comes to a session"),
        }
        events
    }

    /// A refusal has no terminus at the broker's end, and a detach follows it.
    fn on_attach(&mut self, attach: &Attach<'_>) -> Option<Event> {
        let link = self.link(attach.handle);
        assert!(!link.is_attached && attach.role != link.role, "{attach:?} answers nothing");
        link.is_attached = true;
        let has_terminus = if link.role == Role::Sender { attach.target.is_some() } else { attach.source.is_some() };
        has_terminus.then_some(Event::Attached(attach.handle))
    }

    fn on_flow(&mut self, flow: &Flow<'_>) {
        self.outgoing_limit = flow.next_incoming_id.unwrap().saturating_add(flow.incoming_window);
        if let Some(handle) = flow.handle {
            let link = self.link(handle);
            let count = flow.delivery_count.unwrap();
            if link.role == Role::Sender {
                assert!(count <= link.delivery_count, "{flow:?} counts deliveries that were never sent");
                link.limit = count + flow.link_credit.unwrap();
            } else {
                let possible = link.delivery_count..=link.highest_limit;
                assert!(possible.contains(&count), "{flow:?} has a delivery count outside {possible:?}");
                link.delivery_count = count;
            }
        }
        self.send_transfers();
    }

    fn on_transfer(&mut self, transfer: &Transfer<'_>, payload: &[u8]) -> Option<Event> {
        assert!(self.next_incoming_id < self.incoming_limit, "{transfer:?} exceeds the session's window");
        self.next_incoming_id += 1;
        let handle = transfer.handle;
        let link = self.links.get_mut(&handle).filter(|link| link.is_attached && link.role == Role::Receiver);
        let link = link.unwrap_or_else(|| panic!("{transfer:?} is for no receiver"));
        let mut delivery = link.incomplete.take().unwrap_or_else(|| {
            assert!(link.delivery_count < link.highest_limit, "{transfer:?} exceeds the link's credit");
            assert_eq!(
                (transfer.delivery_id, transfer.settled),
                (Some(self.deliveries_received), link.receives_settled)
            );
            link.delivery_count += 1;
            self.deliveries_received += 1;
            Delivery { handle, id: self.deliveries_received - 1, payload: Vec::new() }
        });
        delivery.payload.extend(payload);
        let mut event = None;
        match (transfer.aborted, transfer.more) {
            (true, _) => {}
            (false, true) => link.incomplete = Some(delivery),
            (false, false) => event = Some(Event::Delivery(delivery)),
        }
        if self.next_incoming_id == self.incoming_limit {
            self.send_flow(Flow::default());
        }
        event
    }

    fn on_disposition(&mut self, disposition: &Disposition<'_>) -> Vec<Event> {
        let outcome = match (disposition.role, disposition.settled, disposition.state) {
            (Role::Receiver, true, Some(DeliveryState::Accepted)) => Outcome::Accepted,
            (Role::Receiver, true, Some(DeliveryState::Rejected(_))) => Outcome::Rejected,
            (Role::Receiver, true, Some(DeliveryState::Released)) => Outcome::Released,
            _ => panic!("{disposition:?} is no outcome of a publish"),
        };
        let ids = disposition.first..=disposition.last.unwrap_or(disposition.first);
        let settled = self.unsettled.extract_if(ids, |_, _| true);
        let events = Vec::from_iter(settled.map(|(_, (_, number))| Event::Outcome { number, outcome }));
        assert!(!events.is_empty(), "{disposition:?} is for no publish that awaits its outcome");
        events
    }

    /// Whether the client may still use the link.
    pub fn is_usable(&self, handle: u32) -> bool {
        !self.is_ending && !self.links[&handle].is_detaching
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending
    }

    pub fn has_incomplete_delivery(&self) -> bool {
        self.links.values().any(|link| link.incomplete.is_some())
    }

    /// How many publishes wait to be sent, or for their outcomes.
    pub fn open_publishes(&self) -> usize {
        self.unsettled.len() + self.links.values().map(|link| link.backlog.len()).sum::<usize>()
    }

    /// Checks that the session waits for nothing while the broker is idle. From now on a lowered credit is binding.
    pub fn check_idle(&mut self) {
        assert!(!self.is_ending, "a session never ends");
        assert_eq!(self.open_publishes(), 0, "publishes wait for ever, these for outcomes: {:?}", self.unsettled);
        assert!(!self.has_incomplete_delivery(), "a delivery is never completed");
        for (handle, link) in &mut self.links {
            assert!(link.is_attached && !link.is_detaching, "link {handle} waits for ever for an answer");
            assert!(!link.is_draining || link.delivery_count >= link.limit, "link {handle} is never drained");
            link.highest_limit = link.limit.max(link.delivery_count);
        }
    }
}
