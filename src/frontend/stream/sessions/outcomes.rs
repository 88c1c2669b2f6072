//! How a request goes on when an operation of the core has ended, until it is answered.

use wire::stream::{List, RequestKind, Response, ResponseCode};

use super::{CONTROL, StreamRole, StreamSessions, number_of};
use crate::client::{
    ClientContext, Completion, ConsumerOptions, Operation, Session, SuperStreamError, SuperStreamPlan,
};
use crate::command::StreamBounds;
use crate::frontend::stream::error::Result;
use crate::frontend::stream::metadata::MetadataLookup;
use crate::frontend::stream::publisher::StreamPublisher;
use crate::frontend::stream::resources::{ReplyTo, StreamResources};
use crate::frontend::stream::subscription::StreamSubscription;
use crate::id::Name;
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

type OperationOutcome = std::result::Result<Completion, Refusal>;

/// A request whose operation is under way, with what is needed to go on.
#[derive(Debug)]
pub enum PendingRequest {
    DeclarePublisher {
        to: ReplyTo,
        stream: Name,
        publisher: Box<StreamPublisher>,
    },
    /// The stream is being looked up.
    Subscribe(ReplyTo, Box<(StreamSubscription, ConsumerOptions)>),
    /// The subscription's own session is starting its consumer.
    Consume {
        to: ReplyTo,
        id: u8,
        key: usize,
    },
    /// The answer waits until the session has closed, so that its group has lost the member by then.
    Unsubscribe {
        to: ReplyTo,
        key: usize,
    },
    StoreOffset {
        name: Name,
        offset: u64,
    },
    Query(ReplyTo),
    Create(ReplyTo),
    FindToDelete(ReplyTo, Name),
    Delete(ReplyTo, Name),
    Metadata(ReplyTo, MetadataLookup),
    SuperStream(ReplyTo, Box<SuperStreamPlan>),
}

/// What a request does next.
pub enum RequestStep {
    Start(Operation, PendingRequest),
    Wait(PendingRequest),
    FollowPlan(ReplyTo, Box<SuperStreamPlan>),
    Respond(ReplyTo, ResponseCode),
    Done,
}

impl StreamSessions {
    /// Takes steps until the request has ended, or has to wait.
    pub(super) fn run(
        &mut self,
        mut step: RequestStep,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        loop {
            core.outbox.charge(1);
            step = match step {
                RequestStep::Start(operation, pending) => {
                    if self.control.is_none() {
                        self.control = Some(Session::open_uncounted(CONTROL, &connection.client, core)?);
                    }
                    let number =
                        if let PendingRequest::Consume { key, .. } = pending { number_of(key) } else { CONTROL };
                    let session = self.session(number).expect("a request's session is open");
                    match session.start(operation, &mut connection.client, core).transpose() {
                        Some(outcome) => self.go_on(pending, outcome, connection, core),
                        None => RequestStep::Wait(pending),
                    }
                }
                RequestStep::FollowPlan(to, mut plan) => match plan.next_operation() {
                    Some(operation) => RequestStep::Start(operation, PendingRequest::SuperStream(to, plan)),
                    None => match plan.finish() {
                        Ok(()) => RequestStep::Respond(to, ResponseCode::Ok),
                        Err(SuperStreamError::Exists(_)) => RequestStep::Respond(to, ResponseCode::StreamAlreadyExists),
                        Err(SuperStreamError::Refused(refusal)) => refuse(to, &refusal, connection),
                    },
                },
                RequestStep::Respond(to, code) => {
                    connection.respond_with_code(to, code);
                    RequestStep::Done
                }
                RequestStep::Wait(pending) => {
                    self.pending = Some(pending);
                    return Ok(());
                }
                RequestStep::Done => return Ok(()),
            };
        }
    }

    /// Takes the outcome of the pending request's operation.
    pub(super) fn take_outcome(
        &mut self,
        outcome: OperationOutcome,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        let pending = self.pending.take().expect("only a request starts an operation");
        let step = self.go_on(pending, outcome, connection, core);
        self.run(step, connection, core)
    }

    pub(super) fn finish_unsubscribing(&mut self, closed_key: usize, connection: &mut StreamResources) {
        if let Some(PendingRequest::Unsubscribe { to, key }) = self.pending
            && key == closed_key
        {
            self.pending = None;
            connection.respond_with_code(to, ResponseCode::Ok);
        }
    }

    /// Asks for the leader of the next stream, or answers if none is left.
    pub(super) fn locate(
        &self,
        to: ReplyTo,
        mut lookup: MetadataLookup,
        connection: &mut StreamResources,
        core: &ClientContext<'_>,
    ) -> RequestStep {
        if let Some(stream) = lookup.next_to_locate(core.catalog) {
            return RequestStep::Start(Operation::FindLeader(stream), PendingRequest::Metadata(to, lookup));
        }
        lookup.respond(to, &self.settings.advertised, core.catalog, connection);
        RequestStep::Done
    }

    fn go_on(
        &mut self,
        pending: PendingRequest,
        outcome: OperationOutcome,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) -> RequestStep {
        use PendingRequest::*;
        match (pending, outcome) {
            (DeclarePublisher { to, stream, publisher }, Ok(Completion::Stream(handle))) => {
                let id = publisher.id();
                match self.add(stream, handle, StreamRole::Publisher(*publisher), connection, core) {
                    Ok(key) => {
                        self.publishers.insert(id, key);
                        RequestStep::Respond(to, ResponseCode::Ok)
                    }
                    Err(refusal) => refuse(to, &refusal, connection),
                }
            }
            (Subscribe(to, wanted), Ok(Completion::Stream(handle))) => {
                let (subscription, options) = *wanted;
                let id = subscription.id();
                match self.add(options.queue.clone(), handle, StreamRole::Subscription(subscription), connection, core)
                {
                    Ok(key) => RequestStep::Start(Operation::Consume(options), Consume { to, id, key }),
                    Err(refusal) => refuse(to, &refusal, connection),
                }
            }
            (Consume { to, id, key }, Ok(_)) => {
                self.subscriptions.insert(id, key);
                self.first_credits.push_back((core.now + limits::FIRST_CHUNK_MILLIS, id));
                RequestStep::Respond(to, ResponseCode::Ok)
            }
            (Consume { to, key, .. }, Err(refusal)) => {
                self.table[key].session.close(&mut connection.client);
                refuse(to, &refusal, connection)
            }
            (StoreOffset { name, offset }, Ok(Completion::Stream(stream))) => {
                self.deferred_offsets.add(stream, name, offset);
                if !connection.client.is_throttled() {
                    self.write_offsets(connection, core);
                }
                RequestStep::Done
            }
            (StoreOffset { .. }, Err(refusal)) => {
                connection.log_refusal("StoreOffset", &refusal.reason);
                RequestStep::Done
            }
            (Query(to), Ok(Completion::Tracked(value))) => {
                match (to.kind, value) {
                    (RequestKind::QueryOffset, None) => connection.respond_with_code(to, ResponseCode::NoOffset),
                    (RequestKind::QueryOffset, Some(offset)) => {
                        connection.respond(to, Response::QueryOffset { offset })
                    }
                    _ => connection.respond(to, Response::QueryPublisherSequence { sequence: value.unwrap_or(0) }),
                }
                RequestStep::Done
            }
            (Query(to), Ok(Completion::StreamBounds(bounds))) => {
                connection.respond(to, Response::StreamStats { stats: List::new(&statistics(bounds)) });
                RequestStep::Done
            }
            (Create(to), Ok(Completion::Queue { is_new, .. })) => {
                RequestStep::Respond(to, if is_new { ResponseCode::Ok } else { ResponseCode::StreamAlreadyExists })
            }
            (FindToDelete(to, name), Ok(_)) => {
                let operation = Operation::DeleteQueue { name: name.clone(), if_unused: false, if_empty: false };
                RequestStep::Start(operation, Delete(to, name))
            }
            (Delete(to, name), Ok(_)) => {
                connection.respond_with_code(to, ResponseCode::Ok);
                self.drop_stream(&name, connection);
                RequestStep::Done
            }
            (Metadata(to, mut lookup), outcome) => {
                lookup.take_leader(if let Ok(Completion::Leader(leader)) = outcome { leader } else { None });
                self.locate(to, lookup, connection, core)
            }
            (SuperStream(to, mut plan), outcome) => {
                plan.take_outcome(outcome);
                RequestStep::FollowPlan(to, plan)
            }
            (
                DeclarePublisher { to, .. }
                | Subscribe(to, _)
                | Query(to)
                | Create(to)
                | FindToDelete(to, _)
                | Delete(to, _),
                outcome,
            ) => {
                let unexpected =
                    |completion| RefusalKind::Internal.because(format!("{completion:?} is no answer to this"));
                refuse(to, &outcome.map_or_else(|refusal| refusal, unexpected), connection)
            }
            (pending @ (StoreOffset { .. } | Unsubscribe { .. }), outcome) => {
                unreachable!("{outcome:?} is no outcome of {pending:?}")
            }
        }
    }
}

fn refuse(to: ReplyTo, refusal: &Refusal, connection: &mut StreamResources) -> RequestStep {
    connection.refuse(to, refusal);
    RequestStep::Done
}

/// Each is -1 while the stream is empty. Clients see only committed chunks, so the last chunk is the committed one.
fn statistics(bounds: StreamBounds) -> [(&'static str, i64); 3] {
    let id = |offset: u64| if bounds.message_count() == 0 { -1 } else { offset as i64 };
    let last = id(bounds.last_chunk_offset);
    [("committed_chunk_id", last), ("first_chunk_id", id(bounds.first_offset)), ("last_chunk_id", last)]
}
