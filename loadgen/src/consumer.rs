//! A consumer: reads the stamps off its deliveries, acknowledges them, and enters them in the ledger once per turn.

use wire::amqp091::{Method, frame};
use wire::client::amqp091::Content;
use wire::value::Table;

use crate::connection::{Role, Turn, Wake};
use crate::ledger::{Cursor, Delivery, Ledger, QueueAccount};
use crate::rpc::Responder;
use crate::schedule::Pace;
use crate::session::{CHANNEL, Session};
use crate::stamp::{Stamp, StampReader};
use crate::topology::Topology;
use crate::{Error, Workload};

/// With this much in acks that the broker has not read, a consumer takes no more.
const MAX_OUTPUT_BYTES: usize = 4 << 20;

pub struct Consumer<'a> {
    run: u32,
    body_bytes: u64,
    /// Each one's index is its consumer tag.
    subscriptions: Vec<Subscription<'a>>,
    incoming: IncomingDelivery,
    stamp_reader: StampReader,
    responder: Option<Responder>,
    /// `None` without acknowledgements.
    ack_every: Option<u32>,
    unacked: u32,
    last_tag: u64,
    pace: Option<Pace>,
    /// How many more messages to take.
    quota: u64,
    leaving: bool,
}

/// The `basic.deliver` whose content is arriving.
#[derive(Clone, Copy, Default)]
struct IncomingDelivery {
    subscription: usize,
    tag: u64,
    redelivered: bool,
}

struct Subscription<'a> {
    queue: &'a QueueAccount,
    cursor: Cursor,
    /// What came in this turn.
    deliveries: Vec<Delivery>,
    foreign: u64,
}

impl<'a> Consumer<'a> {
    pub fn start(
        session: &mut Session,
        index: u16,
        workload: &Workload,
        topology: &Topology,
        ledger: &'a Ledger,
    ) -> Result<Self, Error> {
        if workload.prefetch > 0 {
            session.call(&Method::BasicQos { prefetch_size: 0, prefetch_count: workload.prefetch, global: false })?;
        }
        let mut subscriptions = Vec::new();
        for (tag, queue) in ledger.queues[topology.queues_of(index)].iter().enumerate() {
            session.send(&Method::BasicConsume {
                queue: queue.name(),
                consumer_tag: &tag.to_string(),
                no_local: false,
                no_ack: workload.autoack,
                exclusive: false,
                nowait: false,
                arguments: Table::EMPTY,
            });
            subscriptions.push(Subscription { queue, cursor: queue.cursor(), deliveries: Vec::new(), foreign: 0 });
        }
        // Deliveries may come between the other answers, so those are left to the load.
        session.await_reply("BasicConsume")?;
        Ok(Self {
            run: ledger.run,
            body_bytes: workload.body_bytes() as u64,
            subscriptions,
            incoming: IncomingDelivery::default(),
            stamp_reader: StampReader::default(),
            responder: workload.rpc.map(|_| Responder::new(workload, session.frame_max())),
            ack_every: (!workload.autoack).then_some(workload.multi_ack_every),
            unacked: 0,
            last_tag: 0,
            pace: workload.consumer_rate.map(Pace::new),
            quota: workload.consumer_messages.map_or(u64::MAX, u64::from),
            leaving: false,
        })
    }

    #[inline]
    fn take(&mut self, turn: &mut Turn<'_>) {
        let IncomingDelivery { subscription, tag, redelivered } = self.incoming;
        let subscription = &mut self.subscriptions[subscription];
        let size = self.stamp_reader.body_size();
        let stamp = self.stamp_reader.stamp();
        if size < Stamp::BYTES as u64 || stamp.run != self.run {
            subscription.foreign += 1;
        } else {
            turn.tally.wrong += u64::from(size != self.body_bytes);
            subscription.deliveries.push(Delivery { stamp, redelivered });
            if let Some(responder) = self.responder.as_mut().filter(|_| !self.leaving) {
                responder.reply(stamp, turn.out);
            }
        }
        self.quota -= 1;
        if let Some(pace) = &mut self.pace {
            pace.take(turn.now_ns);
        }
        if let Some(every) = self.ack_every.filter(|_| !self.leaving) {
            (self.unacked, self.last_tag) = (self.unacked + 1, tag);
            if self.unacked >= every {
                self.ack(turn.out);
            }
        }
    }

    #[inline]
    fn ack(&mut self, out: &mut Vec<u8>) {
        frame::put_method(out, CHANNEL, &Method::BasicAck { delivery_tag: self.last_tag, multiple: self.unacked > 1 });
        self.unacked = 0;
    }

    /// When the next message may be taken, if that is not now.
    #[inline]
    fn resting_until_ns(&self, now_ns: u64) -> Option<u64> {
        self.pace.as_ref().map(Pace::next_ns).filter(|next_ns| *next_ns > now_ns)
    }
}

impl Role for Consumer<'_> {
    #[inline]
    fn accepts_input(&self, turn: &Turn<'_>) -> bool {
        turn.out.len() < MAX_OUTPUT_BYTES && self.resting_until_ns(turn.now_ns).is_none()
    }

    #[inline]
    fn on_method(&mut self, method: &Method<'_>) -> Result<(), Error> {
        match *method {
            Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, .. } => {
                let index = consumer_tag.iter().try_fold(0, |index: usize, digit| {
                    index.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)? as usize)
                });
                let Some(subscription) = index.filter(|index| *index < self.subscriptions.len()) else {
                    return Err(Error::Unexpected("consumer tag"));
                };
                self.incoming = IncomingDelivery { subscription, tag: delivery_tag, redelivered };
                Ok(())
            }
            Method::BasicConsumeOk { .. } | Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked {} => Ok(()),
            other => Err(Error::from_method(other)),
        }
    }

    #[inline]
    fn on_content(&mut self, content: Content<'_>, turn: &mut Turn<'_>) -> Result<(), Error> {
        if let Some(responder) = &mut self.responder {
            responder.note_address(content)?;
        }
        self.stamp_reader.push(content);
        if content.is_last() && self.quota > 0 {
            self.take(turn);
        }
        Ok(())
    }

    fn act(&mut self, turn: &mut Turn<'_>) -> Wake {
        for Subscription { queue, cursor, deliveries, foreign } in &mut self.subscriptions {
            if deliveries.is_empty() && *foreign == 0 {
                continue;
            }
            for batch in deliveries.chunk_by(|a, b| a.stamp.intended_ns == b.stamp.intended_ns) {
                turn.tally.latency.record(batch[0].stamp.age_ns(turn.now_ns), batch.len() as u64);
            }
            turn.tally.received += deliveries.len() as u64 + *foreign;
            turn.tally.foreign += *foreign;
            queue.record(deliveries, std::mem::take(foreign), cursor, turn.tally);
            deliveries.clear();
        }
        let on_flush = turn.out.len() >= MAX_OUTPUT_BYTES;
        Wake { roughly_at: self.resting_until_ns(turn.now_ns), on_flush, ..Wake::default() }
    }

    fn drain(&mut self) {
        self.pace = None;
    }

    /// What still comes is checked, so that a late duplicate is seen, but it can no longer be acknowledged.
    fn leave(&mut self, out: &mut Vec<u8>) {
        if self.unacked > 0 {
            self.ack(out);
        }
        if self.quota == 0 {
            self.subscriptions.iter().for_each(|subscription| subscription.queue.depart());
        }
        self.drain();
        self.leaving = true;
    }

    fn wants_to_leave(&self) -> bool {
        self.quota == 0
    }
}
