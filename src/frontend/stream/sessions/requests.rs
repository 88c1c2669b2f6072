//! How each request begins. One that needs the core becomes a [`PendingRequest`].

use wire::stream::{CommandVersions, List, Request, Response, ResponseCode};

use super::arguments::queue_arguments;
use super::outcomes::{PendingRequest, RequestStep};
use super::{StreamRole, StreamSession, StreamSessions};
use crate::catalog::{Right, RouteTargets, Topology};
use crate::client::{ClientContext, Operation, SuperStreamPlan, find_stream, partitions, stream_declaration};
use crate::command::StreamQuery;
use crate::frontend::stream::error::Result;
use crate::frontend::stream::metadata::MetadataLookup;
use crate::frontend::stream::publisher::StreamPublisher;
use crate::frontend::stream::resources::{ReplyTo, StreamResources};
use crate::frontend::stream::subscription::StreamSubscription;
use crate::id::Name;
use crate::limits;
use crate::message::Message;
use crate::refusal::{Refusal, RefusalKind};

/// The keys that RabbitMQ leaves out of its answer to ExchangeCommandVersions: those of the handshake, and those that
/// only a server sends.
const UNLISTED_KEYS: [u16; 11] = [3, 4, 8, 16, 17, 18, 19, 20, 21, 26, 27];

type RequestResult = std::result::Result<RequestStep, Refusal>;

impl StreamSessions {
    /// Takes any request of an open connection except those of the handshake and Close.
    pub fn take_request(
        &mut self,
        to: ReplyTo,
        request: Request<'_>,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        let step = self.begin(to, request, connection, core).unwrap_or_else(|refusal| {
            connection.refuse(to, &refusal);
            RequestStep::Done
        });
        self.run(step, connection, core)
    }

    /// StoreOffset has no response, so a refusal is only logged.
    pub fn store_offset(
        &mut self,
        reference: &str,
        stream: &str,
        offset: u64,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        match reference_name(reference).and_then(|name| Ok((name, stream_name(stream)?))) {
            Ok((name, stream)) => {
                self.run(open(stream, Right::Read, PendingRequest::StoreOffset { name, offset }), connection, core)?
            }
            Err(refusal) => connection.log_refusal("StoreOffset", &refusal.reason),
        }
        Ok(())
    }

    fn begin(
        &mut self,
        to: ReplyTo,
        request: Request<'_>,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) -> RequestResult {
        let topology = connection.client.topology(core.catalog)?;
        let query = |stream, query| {
            let operation = Operation::QueryStream { name: stream_name(stream)?, query };
            Ok(RequestStep::Start(operation, PendingRequest::Query(to)))
        };
        match request {
            Request::DeclarePublisher { publisher_id, reference, stream } => {
                let (reference, stream) = (reference_name(reference)?, stream_name(stream)?);
                self.check_publisher_is_new(publisher_id, &reference, &stream)?;
                let publisher = StreamPublisher::new(publisher_id, reference).into();
                Ok(open(stream.clone(), Right::Write, PendingRequest::DeclarePublisher { to, stream, publisher }))
            }
            Request::DeletePublisher { publisher_id } => match self.publishers.get(&publisher_id) {
                Some(&key) => {
                    self.remove(key, connection);
                    Ok(RequestStep::Respond(to, ResponseCode::Ok))
                }
                None => Ok(RequestStep::Respond(to, ResponseCode::PublisherDoesNotExist)),
            },
            Request::Subscribe { subscription_id, .. } if self.subscriptions.contains_key(&subscription_id) => {
                Ok(RequestStep::Respond(to, ResponseCode::SubscriptionIdAlreadyExists))
            }
            Request::Subscribe { subscription_id, stream, offset, credit, properties } => {
                let stream = stream_name(stream)?;
                let wanted =
                    StreamSubscription::new(subscription_id, stream.clone(), offset, credit, properties, topology)?;
                Ok(open(stream, Right::Read, PendingRequest::Subscribe(to, wanted.into())))
            }
            Request::Unsubscribe { subscription_id } => match self.subscriptions.get(&subscription_id) {
                Some(&key) => {
                    self.write_offsets(connection, core);
                    self.remove(key, connection);
                    Ok(RequestStep::Wait(PendingRequest::Unsubscribe { to, key }))
                }
                None => Ok(RequestStep::Respond(to, ResponseCode::SubscriptionIdDoesNotExist)),
            },
            Request::QueryPublisherSequence { reference, stream } => {
                query(stream, StreamQuery::Sequence(reference_name(reference)?))
            }
            Request::QueryOffset { reference, stream } => {
                self.write_offsets(connection, core);
                query(stream, StreamQuery::Offset(reference_name(reference)?))
            }
            Request::StreamStats { stream } => query(stream, StreamQuery::Bounds),
            Request::Create { stream, arguments } => {
                let declaration = stream_declaration(stream, &queue_arguments(arguments)?)?;
                Ok(RequestStep::Start(Operation::DeclareQueue(declaration), PendingRequest::Create(to)))
            }
            Request::Delete { stream } => {
                let stream = stream_name(stream)?;
                Ok(open(stream.clone(), Right::Configure, PendingRequest::FindToDelete(to, stream)))
            }
            Request::Metadata { streams } => {
                core.outbox.charge(streams.len());
                Ok(self.locate(to, MetadataLookup::new(streams.iter(), topology), connection, core))
            }
            Request::Route { routing_key, super_stream } => {
                let streams = route(super_stream, routing_key, topology, core)?;
                connection.respond(to, Response::Route { streams: List::new(&streams) });
                Ok(RequestStep::Done)
            }
            Request::Partitions { super_stream } => {
                let names = partitions(topology, super_stream)?;
                core.outbox.charge(names.len());
                let names = Vec::from_iter(names.iter().map(Name::as_str));
                connection.respond(to, Response::Partitions { streams: List::new(&names) });
                Ok(RequestStep::Done)
            }
            Request::CreateSuperStream { name, partitions, binding_keys, arguments } => {
                if partitions.len() != binding_keys.len() {
                    return Err(RefusalKind::Invalid.because("each partition needs one binding key"));
                }
                let partitions = Vec::from_iter(partitions.iter().zip(binding_keys.iter()));
                let plan = SuperStreamPlan::create(name, &partitions, &queue_arguments(arguments)?, topology)?;
                Ok(RequestStep::FollowPlan(to, plan.into()))
            }
            Request::DeleteSuperStream { name } => {
                Ok(RequestStep::FollowPlan(to, SuperStreamPlan::delete(name, topology)?.into()))
            }
            Request::ExchangeCommandVersions { commands } => {
                let deliver = commands.iter().find(|command| command.key == CommandVersions::DELIVER.key);
                connection.wants_committed_chunk = deliver.is_some_and(|deliver| deliver.max_version >= 2);
                let mut commands = CommandVersions::all();
                commands.retain(|command| !UNLISTED_KEYS.contains(&command.key));
                connection.respond(to, Response::ExchangeCommandVersions { commands: List::new(&commands) });
                Ok(RequestStep::Done)
            }
            Request::PeerProperties { .. }
            | Request::SaslHandshake {}
            | Request::SaslAuthenticate { .. }
            | Request::Open { .. }
            | Request::Close { .. } => unreachable!("the connection takes {}", to.kind.name()),
        }
    }

    fn check_publisher_is_new(&self, id: u8, reference: &Name, stream: &Name) -> std::result::Result<(), Refusal> {
        let is_same = |listed: &StreamSession| match &listed.role {
            StreamRole::Publisher(other) => {
                other.id() == id || !reference.is_empty() && (other.reference(), &listed.stream) == (reference, stream)
            }
            StreamRole::Subscription(_) => false,
        };
        if self.listed().any(is_same) {
            return Err(RefusalKind::Conflict.because("the connection has a publisher with this id or this name"));
        }
        Ok(())
    }
}

/// Looks a stream up, and checks the client's right to it.
fn open(name: Name, right: Right, then: PendingRequest) -> RequestStep {
    RequestStep::Start(Operation::OpenStream { name, right }, then)
}

fn stream_name(given: &str) -> std::result::Result<Name, Refusal> {
    let fits = given.len() <= limits::NAME_BYTES;
    fits.then(|| given.into()).ok_or_else(|| RefusalKind::NotFound.because("no stream has so long a name"))
}

/// The name of a publisher, or that under which an offset is stored.
fn reference_name(given: &str) -> std::result::Result<Name, Refusal> {
    let too_long = || RefusalKind::Invalid.because(format!("a reference has at most {} bytes", limits::NAME_BYTES));
    (given.len() <= limits::NAME_BYTES).then(|| given.into()).ok_or_else(too_long)
}

/// The streams that a message with this key would reach.
fn route<'a>(
    exchange: &str,
    routing_key: &str,
    topology: &'a Topology,
    core: &mut ClientContext<'_>,
) -> std::result::Result<Vec<&'a str>, Refusal> {
    topology.exchange(exchange)?;
    if routing_key.len() > limits::NAME_BYTES {
        return Ok(Vec::new());
    }
    let mut targets = RouteTargets::default();
    topology.route_forwarded(
        None,
        &Message::new(exchange.as_bytes(), routing_key.as_bytes(), &[0, 0], b"")?,
        &mut targets,
    );
    core.outbox.charge(targets.effort() + targets.queues().len());
    let names = targets.queues().iter().filter_map(|queue| topology.queue_name(queue.id));
    Ok(names.filter(|name| find_stream(topology, name).is_some()).collect())
}
