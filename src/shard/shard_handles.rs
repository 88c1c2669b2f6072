//! How other threads reach the shards.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::descriptors::Descriptors;
use super::doorbell::Doorbell;
use super::event_loop::ShardRequest;
use super::resource_limits::ResourceLimits;
use super::web_socket::AcceptedWebSocket;
use crate::auth::Origin;
use crate::broker::Operator;
use crate::cluster::LinkEvent;
use crate::frontend::mqtt::MqttSettings;
use crate::frontend::stomp::StompSettings;
use crate::frontend::stream::StreamPortSettings;
use crate::id::ShardId;

/// What the clients of a port speak.
#[derive(Clone, Debug)]
pub enum PortProtocol {
    /// A connection's first bytes choose the version.
    Amqp,
    Stream(Arc<StreamPortSettings>),
    Mqtt(Arc<MqttSettings>),
    Stomp(Arc<StompSettings>),
}

/// A connected, non-blocking socket that a shard is to serve.
#[derive(Debug)]
pub struct AcceptedSocket {
    pub socket: OwnedFd,
    pub origin: Origin,
    /// The TLS session, if the port uses TLS. Its handshake is complete.
    pub tls: Option<Box<rustls::ServerConnection>>,
    pub web_socket: Option<Box<AcceptedWebSocket>>,
    pub protocol: PortProtocol,
}

/// A handle by which any thread can send requests to the shards and wake them.
#[derive(Clone)]
pub struct ShardHandles {
    requests: Arc<[mpsc::Sender<ShardRequest>]>,
    doorbells: Arc<[Doorbell]>,
    limits: Arc<ResourceLimits>,
    /// How many connections have been handed out so far.
    accepted_count: Arc<AtomicUsize>,
}

impl ShardHandles {
    pub(super) fn new(
        requests: Vec<mpsc::Sender<ShardRequest>>,
        doorbells: Arc<[Doorbell]>,
        limits: ResourceLimits,
    ) -> Self {
        Self { requests: requests.into(), doorbells, limits: limits.into(), accepted_count: Arc::default() }
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        ShardId::all(self.requests.len())
    }

    pub fn descriptors(&self) -> Descriptors {
        Descriptors::now(self.requests.len())
    }

    pub fn limits(&self) -> &Arc<ResourceLimits> {
        &self.limits
    }

    /// Every shard follows the new limit before it takes any later request.
    pub fn set_memory_limit(&self, bytes: u64) {
        self.limits.set_memory_bytes(bytes);
        let budget = (!self.limits.block_all_publishers()).then(|| self.limits.message_budget(self.requests.len()));
        for shard in self.shards() {
            self.operate(shard, move |mut operator| operator.set_memory_budget(budget));
        }
    }

    /// Hands a new connection to the next shard, round-robin.
    pub fn serve(&self, accepted: AcceptedSocket) {
        let index = self.accepted_count.fetch_add(1, Ordering::Relaxed) % self.requests.len();
        self.send(ShardId(index as u16), ShardRequest::Serve(accepted));
    }

    /// Runs `step` on the shard's thread, between two turns. If the shard has stopped, `step` is dropped.
    pub fn operate(&self, shard: ShardId, step: impl FnOnce(Operator<'_>) + Send + 'static) {
        self.send(shard, ShardRequest::Operate(Box::new(step)));
    }

    /// Sends a shard an event from the links to the other nodes.
    pub fn send_link_event(&self, shard: ShardId, event: LinkEvent) {
        self.send(shard, ShardRequest::Link(event));
    }

    pub(super) fn doorbell(&self, shard: ShardId) -> &Doorbell {
        &self.doorbells[shard.index()]
    }

    pub(super) fn send(&self, shard: ShardId, request: ShardRequest) {
        // A send fails only if the shard has stopped, and then the request no longer matters.
        let _ = self.requests[shard.index()].send(request);
        self.doorbell(shard).ring();
    }

    pub(super) fn send_to_all(&self, request: impl Fn() -> ShardRequest) {
        for shard in self.shards() {
            self.send(shard, request());
        }
    }

    /// Sends every shard a request, and waits until all have dropped its sender or `timeout` has passed.
    pub(super) fn send_to_all_and_wait(&self, request: fn(mpsc::Sender<()>) -> ShardRequest, timeout: Duration) {
        let (done, all_done) = mpsc::channel();
        self.send_to_all(move || request(done.clone()));
        // Nothing is ever sent. This returns when the last sender is dropped.
        let _ = all_done.recv_timeout(timeout);
    }
}
