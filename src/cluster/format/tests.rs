//! Holds the format to the samples in `tests/fixtures/formats`. A sample that has been released is never changed.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use wire::mqtt::{Properties, Property, Qos};
use wire::stream::PublishedEntries;
use wire::value::{TableBuf, Value};

use super::{Encodable, decode, encode};
use crate::catalog::mqtt::*;
use crate::catalog::*;
use crate::cluster::catalog::{Proposal, ProposalId};
use crate::cluster::peer::history::{DirectoryHistory, DirectoryPosition};
use crate::cluster::peer::{CatchupStep, CopiedRecord, HostReply, PeerMessage, ProxyCommand, ToHost, ToProxy};
use crate::cluster::proxy::PublishDeduplicator;
use crate::cluster::raft::{HardState, LogBase};
use crate::cluster::replica::ReplicaState;
use crate::command::*;
use crate::id::*;
use crate::message::Message;
use crate::message::mqtt::{Envelope, ExactlyOnceId, PublishedMessage};
use crate::refusal::RefusalKind;
use crate::routing::ExchangeKind;
use crate::stream::StreamWrite;

/// A line of hexadecimal digits, after checking that the value survives being decoded.
fn sample<T: Encodable>(value: T) -> String {
    let bytes = encode(&value);
    assert_eq!(encode(&decode::<T>(&bytes).unwrap()), bytes);
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[track_caller]
fn assert_matches_file(samples: Vec<String>, file: &str) {
    assert!(samples == Vec::from_iter(file.lines()), "the samples are now:\n{}\n", samples.join("\n"));
}

fn proposal(change: Change) -> String {
    let change = Change::From(ProposingNode { node: NodeId(2), reachable: vec![NodeId(1), NodeId(2)] }, change.into());
    sample(Proposal { node: NodeId(2), id: ProposalId { boot: 3, number: 400 }, term: Some(5), change })
}

const CONNECTION: ConnectionId = ConnectionId { shard: ShardId(1), slot: 2, serial: 300 };
const HANDLE: QueueHandle = QueueHandle { shard: ShardId(1), id: QueueId(7) };

fn queue() -> PlacedQueue {
    let arguments = TableBuf::default().with("x-max-length", Value::I64(9));
    let vhost = "/".into();
    let name = "orders".into();
    let owner = Some(CONNECTION);
    let definition = QueueDefinition { vhost, name, durable: true, auto_delete: false, owner, arguments };
    PlacedQueue { handle: HANDLE, definition: definition.into() }
}

fn binding(destination: Destination) -> Arc<Binding> {
    let arguments = TableBuf::default().with("colour", Value::text("red"));
    Binding::new("/".into(), "source".into(), destination, "key".into(), arguments.as_table()).into()
}

#[test]
fn what_a_member_stores_at_level_1_has_not_changed() {
    let exchange = ExchangeDefinition::predeclared("/".into(), "events", ExchangeKind::Topic);
    let vhost = Definition::Vhost(VhostDefinition { name: "shop".into(), tracing: true, ..Default::default() }.into());
    let node = NodeId(3);
    let address = String::from("host:1");
    let changes = [
        Change::DeclareExchange(exchange.into()),
        Change::DeleteExchange { vhost: "/".into(), name: "events".into(), if_unused: true },
        Change::DeclareQueue(queue().definition),
        Change::ForgetQueue(queue()),
        Change::Bind { binding: binding(Destination::Queue("orders".into())), by: Some(CONNECTION) },
        Change::Unbind { binding: binding(Destination::Exchange("events".into())), by: None },
        Change::Remove(vhost.clone()),
        Change::Batch(Definition::defaults().into_iter().map(Change::Put).collect()),
    ];
    let cluster_changes = [
        ClusterChange::Admit { name: "c".into(), address: address.clone(), disk: 1000 },
        ClusterChange::Forget(node),
        ClusterChange::Started { node, boot: 4, address: address.clone() },
        ClusterChange::Evict(node),
        ClusterChange::Drain(node, true),
        ClusterChange::AddReplica(QueueId(7), node),
        ClusterChange::RemoveReplica(QueueId(7), node),
        ClusterChange::Left(QueueId(7), ReplicaId::new(node, 2)),
        ClusterChange::Prefer(QueueId(7), node),
    ];
    let mut samples = Vec::from_iter(changes.into_iter().chain(cluster_changes.map(Change::Cluster)).map(proposal));

    let mut image = Catalog::new(1, 8).snapshot();
    let [first, second, third] = [1, 2, 3].map(|generation| vec![ReplicaId::new(node, generation)]);
    let hosts = QueueHosts { replicas: first, leaving: second, founders: third, generation: 4, forced_at: 0 };
    image.members.add("c".into(), address, 1000);
    image.hosts = vec![(HANDLE.id, hosts)];
    image.definitions = vec![vhost, Definition::Queue(queue())];
    samples.push(sample((image, BTreeMap::from([(node, ProposalId { boot: 4, number: 5 })]))));

    let mut deduplicator = PublishDeduplicator::default();
    deduplicator.admit(node, 4, 5, || false);
    deduplicator.admit(node, 4, 6, || true);
    samples.push(sample(ReplicaState { deduplicator, fresh_seq: 700 }));
    samples.push(sample(HardState { term: 1, vote: 2, commit: 300 }));
    samples.push(sample(LogBase { index: 1, term: 2, voters: vec![3, 4], learners: vec![5], state: "state".into() }));
    assert_matches_file(samples, include_str!("../../../tests/fixtures/formats/stored-1.hex"));
}

#[test]
fn what_a_member_stores_at_level_2_has_not_changed() {
    let queue = HANDLE.id;
    let node = NodeId(3);
    let changes = [
        ClusterChange::RaiseLevel(FormatLevel(2)),
        ClusterChange::AllowReplacement(node),
        ClusterChange::ForceReplica(queue, node),
        ClusterChange::Return(node),
    ];
    let mut samples = Vec::from(changes.map(Change::Cluster).map(proposal));
    samples.push(proposal(Change::HideQueue(self::queue())));
    let position = DirectoryPosition { boot: 1, token: 2, write_counts: vec![3, 4] };
    samples.push(sample(SnapshotAdditions {
        level: FormatLevel(2),
        replaceable: vec![node],
        evicted: vec![NodeId(5)],
        forced_at: vec![(queue, 4)],
        stream_addresses: BTreeMap::new(),
    }));
    samples.push(sample(DirectoryHistory { starts: vec![position.clone()] }));
    samples.push(sample(BTreeMap::from([(node, position)])));
    assert_matches_file(samples, include_str!("../../../tests/fixtures/formats/stored-2.hex"));
}

#[test]
fn what_nodes_send_at_level_2_has_not_changed() {
    let number = NonZeroU64::new(9).unwrap();
    let key = ConsumerKey(4);
    let subscribed = SubscriptionKey(5);
    let session = CONNECTION.as_session();
    let refusal = RefusalKind::NotFound.because("no queue");
    let message = Message::new(b"events", b"key", &[0x10, 0, 2], b"body").unwrap();
    let delivery = |tracking| Delivery { message: message.clone(), tracking, redelivered: true };
    let subscription = Subscription {
        key: subscribed,
        no_ack: true,
        exclusive: false,
        priority: -1,
        credit: Credit::Prefetch(10),
        credit_bytes: 1000,
        must_borrow: true,
    };
    let commands = vec![
        ProxyCommand::Publish(number, SenderRole::Operator, message.clone()),
        ProxyCommand::Request(number, QueueRequest::Get { no_ack: true }),
        ProxyCommand::Request(number, QueueRequest::Delete { if_unused: true, if_empty: false }),
        ProxyCommand::Barrier(number, true),
        ProxyCommand::Consume(key, session, subscription),
        ProxyCommand::Tell(ToQueue::Settle(Receipt(6), Settlement::Requeue { has_failed: true })),
        ProxyCommand::Tell(ToQueue::TakeBack(delivery(DeliveryTracking::GivenUp { position: 8 }).into())),
        ProxyCommand::Tell(ToQueue::Lend { consumer: key, lender: session, was_asked: true }),
        ProxyCommand::Tell(ToQueue::Pause(key)),
        ProxyCommand::Tell(ToQueue::SetCredit(key, 300)),
        ProxyCommand::Tell(ToQueue::Drain(key)),
    ];
    let deliver =
        ToSession::Deliver { to: subscribed, delivery: delivery(DeliveryTracking::Kept(Receipt(6))), was_lent: false };
    let replies = vec![
        HostReply::Confirm(number, true),
        HostReply::Answer(number, Answer::Counted { messages: 1, consumers: 2 }),
        HostReply::Answer(number, Answer::Refused(refusal)),
        HostReply::ToConsumer(key, 200, deliver),
        HostReply::ToConsumer(key, 0, ToSession::Cancelled(subscribed)),
        HostReply::ToConsumer(key, 0, ToSession::Drained(subscribed, 300)),
        HostReply::Repay,
        HostReply::Throttle(Some(Pressure::LowOnDisk)),
    ];
    let records = vec![CopiedRecord { seq: 1, weight: 2, note: [3].into_iter().collect(), payload: "payload".into() }];
    let catchup = |step| PeerMessage::Catchup { from: ReplicaId(1), to: ReplicaId(2), term: 3, round: 4, step };
    let messages = [
        PeerMessage::Raft("message".into()),
        PeerMessage::Resign(ReplicaId(1), 2),
        catchup(CatchupStep::Have { applied: 5, ends: vec![(6, 7)] }),
        catchup(CatchupStep::Records { as_of: 5, lane: 6, records }),
        PeerMessage::ToHost(1, ToHost::Attach { boot: 2 }),
        PeerMessage::ToHost(1, ToHost::Commands(2, commands)),
        PeerMessage::ToProxy(1, ToProxy::Replies(2, replies)),
        PeerMessage::ToProxy(1, ToProxy::Detached(Some(NodeId(2)))),
        PeerMessage::Propose("proposal".into()),
        PeerMessage::Report { term: 1, applied: 2, sent_at: 3, level: FormatLevel(4) },
        PeerMessage::Synced { boot: 1, token: 2, shard: ShardId(3), count: 4 },
        PeerMessage::GrantLease(1),
        PeerMessage::AppliedEverywhere(1),
    ];
    assert_matches_file(messages.map(sample).into(), include_str!("../../../tests/fixtures/formats/sent-2.hex"));
}

#[test]
fn what_nodes_send_at_level_3_has_not_changed() {
    let modification = Modification { has_failed: true, is_undeliverable: false, annotations: "map".into() };
    let modify = ProxyCommand::Tell(ToQueue::Modify(Receipt(6), modification.into()));
    let refused = HostReply::Answer(NonZeroU64::MIN, Answer::Refused(RefusalKind::NotPermitted.because("no")));
    let messages = [
        PeerMessage::ToHost(1, ToHost::Commands(2, vec![modify])),
        PeerMessage::ToProxy(1, ToProxy::Replies(2, vec![refused])),
    ];
    assert_matches_file(messages.map(sample).into(), include_str!("../../../tests/fixtures/formats/sent-3.hex"));
}

#[test]
fn what_a_member_stores_at_level_4_has_not_changed() {
    let node = NodeId(3);
    let addresses = StreamAddresses { plain: Some(AdvertisedAddress { host: "host".into(), port: 5552 }), tls: None };
    let vhost = VhostDefinition { name: "shop".into(), default_queue_type: QueueKind::Stream, ..Default::default() };
    let changes = [
        Change::Cluster(ClusterChange::RebuildReplica(HANDLE.id, ReplicaId::new(node, 2))),
        Change::Cluster(ClusterChange::Advertise(node, addresses.clone())),
        Change::Put(Definition::Vhost(vhost.into())),
    ];
    let mut samples = Vec::from(changes.map(proposal));
    samples.push(sample(BTreeMap::from([(node, addresses)])));
    assert_matches_file(samples, include_str!("../../../tests/fixtures/formats/stored-4.hex"));
}

#[test]
fn what_nodes_send_at_level_4_has_not_changed() {
    let (number, key, subscribed) = (NonZeroU64::MIN, ConsumerKey(4), SubscriptionKey(5));
    let subscription = Subscription {
        key: subscribed,
        no_ack: true,
        exclusive: false,
        priority: 0,
        credit: Credit::Prefetch(10),
        credit_bytes: 1000,
        must_borrow: false,
    };
    let options = ReadOptions {
        from: ReadFrom::Offset(300),
        unit: ReadUnit::Chunk,
        filter_values: vec!["red".into()],
        match_unfiltered: true,
        expressions: vec![
            FilterExpression::Properties("map".into()),
            FilterExpression::ApplicationProperties("map".into()),
            FilterExpression::Sql("n = 1".into()),
        ],
        group: Some(GroupMembership { name: "group".into(), partition: 2, is_resuming: true }),
    };
    let request = |request: StreamRequest| ProxyCommand::Request(number, QueueRequest::Stream(request.into()));
    let mut commands = vec![
        ProxyCommand::Read(key, CONNECTION.as_session(), subscription, options.into()),
        request(StreamRequest::Read(subscription, ReadOptions::default())),
        request(StreamRequest::Query(StreamQuery::Sequence("writer".into()))),
        request(StreamRequest::Query(StreamQuery::Offset("reader".into()))),
        request(StreamRequest::Query(StreamQuery::Bounds)),
    ];
    let starts = [None, Some(ReadFrom::First), Some(ReadFrom::Last), Some(ReadFrom::Time(300))];
    commands.extend(starts.map(|from| ProxyCommand::Tell(ToQueue::AnswerUpdate(key, from))));
    let entries = |has_filter_values| PublishedEntries { has_filter_values, bytes: b"entries" };
    let writes = [
        StreamWrite::Entries { publisher: "", entries: entries(false) },
        StreamWrite::Entries { publisher: "writer", entries: entries(true) },
        StreamWrite::Offset { name: "reader", offset: 300 },
    ];
    commands.extend(writes.map(|write| ProxyCommand::Publish(number, SenderRole::Operator, write.to_message())));
    let bounds = StreamBounds { first_offset: 1, last_chunk_offset: 2, end_offset: 300 };
    let replies = vec![
        HostReply::Answer(number, Answer::Tracked(Some(300))),
        HostReply::Answer(number, Answer::StreamBounds(bounds)),
        HostReply::ToConsumer(key, 0, ToSession::ConsumerUpdate(subscribed, true)),
        HostReply::ToConsumer(key, 0, ToSession::ReadUpTo(subscribed, 300)),
    ];
    let messages =
        [PeerMessage::ToHost(1, ToHost::Commands(2, commands)), PeerMessage::ToProxy(1, ToProxy::Replies(2, replies))];
    assert_matches_file(messages.map(sample).into(), include_str!("../../../tests/fixtures/formats/sent-4.hex"));
}

#[test]
fn what_a_member_stores_at_level_5_has_not_changed() {
    let (client_id, id) = (Name::from("sensor"), ExactlyOnceId { publisher: 7, sequence: 300 });
    let envelope = Envelope { retain: true, exactly_once: Some(id), sender: Some(7), ..Envelope::default() };
    let mut buffer = Vec::new();
    let properties = Properties::write(&mut buffer, [Property::MessageExpiryInterval(60), Property::User("a", "b")]);
    let published =
        PublishedMessage { qos: Qos::ExactlyOnce, envelope, properties, ..PublishedMessage::plain("v1.2/heat", b"21") };
    let message = Arc::new(RetainedMessage::new("/".into(), &published.to_message(b"amq.topic", 1000).unwrap()));
    let will = Some(Will { message: message.clone(), is_retained: true, delay_seconds: 5 });
    let terms = SubscriptionTerms::of_queue(SessionQueue::Qos1);
    let terms = SubscriptionTerms { retain_as_published: true, identifier: NonZeroU32::new(9), ..terms };
    let shared = vec![SharedSubscription { queue: shared_queue_name("group", "jobs"), terms }];
    let in_flight = InFlight {
        last_sequence: 300,
        received: vec![ReceivedRun { first_packet_id: 1, first_sequence: 299, count: 2, is_confirmed: true }],
        sent: vec![SentMessage { packet_id: 3, message: Some(id), stage: DeliveryStage::Released }],
        unacknowledged: vec![4],
    };
    let by = || SessionClaim { client_id: client_id.clone(), connection: CONNECTION };
    let changes = vec![Change::DeclareQueue(queue().definition)];
    let actions = [
        MqttAction::Connect { by: by(), new_id: 7, is_clean_start: true, expiry_seconds: 60, will: will.clone() },
        MqttAction::Subscribe { by: by(), changes, joined: shared.clone(), left: vec!["left".into()] },
        MqttAction::Save { by: by(), in_flight: Some(in_flight.clone()), retained: vec![message.clone()] },
        MqttAction::Disconnect { by: by(), expiry_seconds: 60, keeps_will: true, in_flight: None },
        MqttAction::ExpireSession { client_id: client_id.clone() },
        MqttAction::ExpireRetained { topic: "v1.2/heat".into() },
        MqttAction::EndSession { client_id: client_id.clone() },
    ];
    let connected = MqttSession {
        vhost: "/".into(),
        client_id,
        id: 7,
        presence: Presence::Connected { connection: CONNECTION, node: NodeId(3), boot: 4 },
        expiry_seconds: 60,
        is_stored: true,
        was_present: false,
        has_queue: [false, true],
        extras: Some(SessionExtras { will, shared_subscriptions: shared, in_flight }.into()),
    };
    let away = MqttSession { presence: Presence::Disconnected { since: 1000 }, extras: None, ..connected.clone() };
    let sessions = [connected, away].map(|session| Change::Put(Definition::MqttSession(session.into())));
    let actions = actions.map(|action| Change::from(MqttChange::new("/".into(), 1000, action)));
    let changes = actions.into_iter().chain(sessions).chain([Change::Remove(Definition::Retained(message))]);
    let samples = changes.inspect(|change| assert_eq!(change.level(), FormatLevel(5))).map(proposal);
    assert_matches_file(samples.collect(), include_str!("../../../tests/fixtures/formats/stored-5.hex"));
}

#[test]
fn bytes_after_a_value_are_refused_since_a_later_level_may_have_put_them_there() {
    let bytes = encode(&HardState::default());
    assert!(decode::<HardState>(&bytes).is_ok() && decode::<HardState>(&[&bytes[..], &[0]].concat()).is_err());
}
