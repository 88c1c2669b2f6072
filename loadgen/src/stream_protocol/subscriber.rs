//! What a consumer writes: credit for each chunk that it has handled. It also keeps its place in each stream, so that it
//! goes on there after a lost connection.

use wire::stream::{ClientCommand, List, OffsetSpecification, Request};

use super::endpoint::StreamConnection;
use super::setup::{put_close, put_request};
use crate::Workload;
use crate::consumer::Envelope;
use crate::endpoint::Subscriber;
use crate::settlement::Settlement;

pub struct StreamSubscriber {
    initial_credit: u16,
    /// In the order of their ids.
    subscriptions: Vec<StreamSubscription>,
    /// Whether the connection is a new one, whose subscriptions are not yet at the consumer's places.
    must_resume: bool,
    is_closed: bool,
}

pub struct StreamSubscription {
    stream: String,
    resume_at: OffsetSpecification,
    /// The offset before which the messages of the next chunk are not wanted.
    skip_before: u64,
    credit_to_grant: u16,
}

impl StreamSubscription {
    /// `start` is where the subscription began, and `resume_at` is a place that is no later.
    pub fn new(stream: &str, start: OffsetSpecification, resume_at: OffsetSpecification) -> Self {
        Self { stream: stream.into(), resume_at, skip_before: number_of(start), credit_to_grant: 0 }
    }

    /// Notes a message, and returns whether it is wanted. Only the first chunk of a subscription may have messages that are
    /// not, so that a chunk which comes twice is found.
    #[inline]
    pub fn advance_to(&mut self, offset: u64) -> bool {
        let is_wanted = offset >= self.skip_before;
        if is_wanted {
            self.skip_before = 0;
            self.resume_at = OffsetSpecification::Offset(offset.saturating_add(1));
        }
        is_wanted
    }

    pub fn on_chunk_handled(&mut self) {
        self.credit_to_grant = self.credit_to_grant.saturating_add(1);
    }
}

fn number_of(offset: OffsetSpecification) -> u64 {
    if let OffsetSpecification::Offset(number) = offset { number } else { 0 }
}

impl StreamSubscriber {
    #[inline]
    pub fn subscription(&mut self, index: usize) -> &mut StreamSubscription {
        &mut self.subscriptions[index]
    }
}

impl Subscriber<StreamConnection> for StreamSubscriber {
    fn new(workload: &Workload) -> Self {
        Self { initial_credit: workload.prefetch, subscriptions: Vec::new(), must_resume: false, is_closed: false }
    }

    fn on_connected(&mut self, connection: StreamConnection) {
        self.must_resume = !self.subscriptions.is_empty();
        if !self.must_resume {
            self.subscriptions = connection.subscriptions;
        }
        for subscription in &mut self.subscriptions {
            subscription.credit_to_grant = self.initial_credit;
        }
    }

    #[inline]
    fn finish(&mut self, _: Envelope, _: Option<&mut Settlement>, _: &mut Vec<u8>) {}

    fn apply_flow_control(&mut self, out: &mut Vec<u8>) {
        if self.is_closed {
            return;
        }
        let must_resume = std::mem::take(&mut self.must_resume);
        for (subscription_id, subscription) in (0..=u8::MAX).zip(&mut self.subscriptions) {
            let credit = std::mem::take(&mut subscription.credit_to_grant);
            if must_resume {
                // The subscription that came with the connection has had no credit, and so has delivered nothing.
                let (stream, offset, properties) = (&*subscription.stream, subscription.resume_at, List::default());
                put_request(out, Request::Unsubscribe { subscription_id });
                put_request(out, Request::Subscribe { subscription_id, stream, offset, credit, properties });
                subscription.skip_before = number_of(offset);
            } else if credit > 0 {
                ClientCommand::Credit { subscription_id, credit }.encode(out);
            }
        }
    }

    fn close(&mut self, _: Option<Settlement>, out: &mut Vec<u8>) {
        self.is_closed = true;
        put_close(out);
    }
}
