//! The way to the shards from other threads.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::descriptors::Descriptors;
use super::doorbell::Doorbell;
use super::turn::Order;
use crate::auth::Origin;
use crate::broker::Operator;
use crate::cluster::LinkEvent;
use crate::id::ShardId;

/// A connected, non-blocking socket that a shard is to serve.
#[derive(Debug)]
pub struct AcceptedSocket {
    pub socket: OwnedFd,
    pub origin: Origin,
    /// Its handshake is done.
    pub tls: Option<Box<rustls::ServerConnection>>,
}

#[derive(Clone)]
pub struct ShardHandles {
    orders: Arc<[mpsc::Sender<Order>]>,
    doorbells: Arc<[Doorbell]>,
    arrivals: Arc<AtomicUsize>,
}

impl ShardHandles {
    pub(super) fn new(orders: Vec<mpsc::Sender<Order>>, doorbells: Arc<[Doorbell]>) -> Self {
        Self { orders: orders.into(), doorbells, arrivals: Arc::default() }
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        ShardId::all(self.orders.len())
    }

    pub fn descriptors(&self) -> Descriptors {
        Descriptors::now(self.orders.len())
    }

    /// Connections are dealt out in turn.
    pub fn serve(&self, arrival: AcceptedSocket) {
        let turn = self.arrivals.fetch_add(1, Ordering::Relaxed) % self.orders.len();
        self.order(ShardId(turn as u16), Order::Serve(arrival));
    }

    /// Runs `step` on the shard's thread, between two turns. A shard that has stopped drops it.
    pub fn operate(&self, shard: ShardId, step: impl FnOnce(Operator<'_>) + Send + 'static) {
        self.order(shard, Order::Operate(Box::new(step)));
    }

    pub fn mail(&self, shard: ShardId, mail: LinkEvent) {
        self.order(shard, Order::Mail(mail));
    }

    pub(super) fn doorbell(&self, shard: ShardId) -> &Doorbell {
        &self.doorbells[shard.index()]
    }

    pub(super) fn order(&self, shard: ShardId, order: Order) {
        // A shard that has stopped needs no orders.
        let _ = self.orders[shard.index()].send(order);
        self.doorbell(shard).ring();
    }

    pub(super) fn order_all(&self, order: impl Fn() -> Order) {
        self.shards().for_each(|shard| self.order(shard, order()));
    }

    pub(super) fn order_all_and_wait(&self, order: fn(mpsc::Sender<()>) -> Order, patience: Duration) {
        let (done, all_done) = mpsc::channel();
        self.order_all(move || order(done.clone()));
        // Nothing is ever sent. This returns when the last sender is dropped.
        let _ = all_done.recv_timeout(patience);
    }
}
