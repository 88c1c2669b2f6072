//! A connection of any protocol, as its shard drives it.
//!
//! A connection is given received bytes, commands from queues, and the time. It appends bytes to its output and commands
//! to the shard's outbox.

use bytes::Bytes;

use super::amqp10::Amqp10Connection;
use super::amqp091::Amqp091Connection;
use super::internal::InternalConnection;
use super::mqtt::MqttConnection;
use super::stomp::StompConnection;
use super::stream::StreamConnection;
use super::{ConnectionFacts, SocketOutput};
use crate::auth::BackendAnswer;
use crate::client::{Client, ClientContext, ConnectionMemory, ShardPopulation};
use crate::command::{DeliveryRun, ToSession};
use crate::id::{ConnectionId, Millis, SessionId, ShardId};

#[derive(Debug)]
pub enum Connection {
    /// Is not boxed, so that its hot path follows no pointer.
    Amqp091(Amqp091Connection),
    Amqp10(Box<Amqp10Connection>),
    Stream(Box<StreamConnection>),
    /// Is not boxed, because a box would leave the room of the first variant unused in each of a million devices.
    Mqtt(MqttConnection),
    Stomp(Box<StompConnection>),
    Internal(Box<InternalConnection>),
}

/// Evaluates the same expression for the connection of whichever front end.
macro_rules! dispatch {
    ($any:expr, $connection:ident => $call:expr) => {
        match $any {
            Connection::Amqp091($connection) => $call,
            Connection::Amqp10($connection) => $call,
            Connection::Stream($connection) => $call,
            Connection::Mqtt($connection) => $call,
            Connection::Stomp($connection) => $call,
            Connection::Internal($connection) => $call,
        }
    };
}

impl Connection {
    #[inline]
    pub fn client(&self) -> &Client {
        dispatch!(self, connection => connection.client())
    }

    #[inline]
    pub fn id(&self) -> ConnectionId {
        self.client().id()
    }

    /// Takes deliveries from a queue.
    #[inline(always)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, context: &mut ClientContext<'_>) {
        dispatch!(self, connection => connection.deliver(run, context))
    }

    /// Takes any other command from a queue or the catalog.
    #[inline]
    pub fn handle(&mut self, to: SessionId, command: ToSession, context: &mut ClientContext<'_>) {
        dispatch!(self, connection => connection.handle(to, command, context))
    }

    /// Whether [`Connection::advance`] has something to do.
    #[inline]
    pub fn can_advance(&self) -> bool {
        dispatch!(self, connection => connection.can_advance())
    }

    /// Works until there is nothing to do, or until it has spent about `share` of effort. Long jobs, such as closing, are
    /// paid for out of `job_share` instead.
    #[inline]
    pub fn advance(&mut self, share: usize, job_share: &mut usize, context: &mut ClientContext<'_>) {
        dispatch!(self, connection => connection.advance(share, job_share, context));
        if let Self::Amqp091(connection) = self
            && let Some(handover) = connection.take_handover()
        {
            *self = Self::Amqp10(Amqp10Connection::take_over(*handover, context));
        }
    }

    /// Says what is better said once a turn than once a message, such as confirms.
    #[inline]
    pub fn finish_turn(&mut self) {
        dispatch!(self, connection => connection.finish_turn())
    }

    /// Checks heartbeats and deadlines. The shard calls this a few times a second.
    pub fn tick(&mut self, context: &mut ClientContext<'_>) {
        dispatch!(self, connection => connection.tick(context))
    }

    /// When it needs a [`Connection::tick`] that cannot wait for the next regular one.
    #[inline]
    pub fn next_deadline(&self) -> Option<Millis> {
        match self {
            Self::Stream(connection) => connection.next_deadline(),
            Self::Mqtt(connection) => connection.next_deadline(),
            _ => None,
        }
    }

    /// Users, vhosts or permissions have changed, or a stream has been deleted.
    pub fn review_access(&mut self, context: &mut ClientContext<'_>) {
        dispatch!(self, connection => connection.review_access(context))
    }

    /// The peer has gone, and everything that it sent has been received.
    pub fn hang_up(&mut self, context: &mut ClientContext<'_>) {
        dispatch!(self, connection => connection.hang_up(context))
    }

    /// Closes the connection from the broker's side.
    pub fn force_close(&mut self, reason: &str, context: &mut ClientContext<'_>) {
        dispatch!(self, connection => connection.force_close(reason, context))
    }

    /// Like [`Connection::force_close`], because the node stops or is drained. Only MQTT has another code for that.
    pub fn shut_down(&mut self, reason: &str, context: &mut ClientContext<'_>) {
        match self {
            Self::Mqtt(connection) => connection.shut_down(reason),
            _ => self.force_close(reason, context),
        }
    }

    /// Like [`Connection::force_close`], but drops the requests that wait, because the node may not route any more.
    pub fn cut_off(&mut self, reason: &str, context: &mut ClientContext<'_>) {
        dispatch!(self, connection => connection.cut_off(reason, context))
    }

    /// Whether it has requeued its deliveries and deleted its exclusive queues.
    pub fn is_settled(&self) -> bool {
        dispatch!(self, connection => connection.is_settled())
    }

    /// Whether the shard may drop it.
    #[inline]
    pub fn is_gone(&self) -> bool {
        dispatch!(self, connection => connection.is_gone())
    }

    /// `None` for a connection without a socket, which also holds no memory that the shard must share out.
    #[inline]
    pub fn on_socket(&mut self) -> Option<SocketConnection<'_>> {
        match self {
            Self::Amqp091(connection) => Some(SocketConnection::Amqp091(connection)),
            Self::Amqp10(connection) => Some(SocketConnection::Amqp10(connection)),
            Self::Stream(connection) => Some(SocketConnection::Stream(connection)),
            Self::Mqtt(connection) => Some(SocketConnection::Mqtt(connection)),
            Self::Stomp(connection) => Some(SocketConnection::Stomp(connection)),
            Self::Internal(_) => None,
        }
    }

    /// `None` unless it is an open connection from the network.
    pub fn facts(&self) -> Option<ConnectionFacts> {
        match self {
            Self::Amqp091(connection) => connection.facts(),
            Self::Amqp10(connection) => connection.facts(),
            Self::Stream(connection) => connection.facts(),
            Self::Mqtt(connection) => connection.facts(),
            Self::Stomp(connection) => connection.facts(),
            Self::Internal(_) => None,
        }
    }
}

/// What a shard does only with the connections that have a socket.
#[derive(Debug)]
pub enum SocketConnection<'a> {
    Amqp091(&'a mut Amqp091Connection),
    Amqp10(&'a mut Amqp10Connection),
    Stream(&'a mut StreamConnection),
    Mqtt(&'a mut MqttConnection),
    Stomp(&'a mut StompConnection),
}

macro_rules! dispatch_on_socket {
    ($any:expr, $connection:ident => $call:expr) => {
        match $any {
            SocketConnection::Amqp091($connection) => $call,
            SocketConnection::Amqp10($connection) => $call,
            SocketConnection::Stream($connection) => $call,
            SocketConnection::Mqtt($connection) => $call,
            SocketConnection::Stomp($connection) => $call,
        }
    };
}

impl SocketConnection<'_> {
    pub fn client(&self) -> &Client {
        dispatch_on_socket!(self, connection => connection.client())
    }

    /// Takes the bytes of one read. [`Connection::advance`] does the work.
    #[inline]
    pub fn receive(&mut self, bytes: Bytes, now: Millis) {
        dispatch_on_socket!(self, connection => connection.receive(bytes, now))
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        dispatch_on_socket!(self, connection => connection.wants_input())
    }

    #[inline]
    pub fn output(&mut self) -> &mut SocketOutput {
        dispatch_on_socket!(self, connection => connection.output())
    }

    /// Whether nothing will follow the present output.
    #[inline]
    pub fn has_said_all(&self) -> bool {
        dispatch_on_socket!(self, connection => connection.has_said_all())
    }

    /// Whether the socket is to be closed.
    #[inline]
    pub fn is_gone(&self) -> bool {
        dispatch_on_socket!(self, connection => connection.is_gone())
    }

    #[inline]
    pub fn memory(&self) -> ConnectionMemory {
        dispatch_on_socket!(self, connection => connection.memory())
    }

    /// A rationed connection holds much while its shard is short of memory, and may add only a little to that.
    #[inline]
    pub fn set_rationed(&mut self, is_rationed: bool) {
        dispatch_on_socket!(self, connection => connection.set_rationed(is_rationed))
    }

    /// Bounds the output that waits for the socket, and the byte credit of the next consumers.
    #[inline]
    pub fn set_share(&mut self, bytes: usize) {
        dispatch_on_socket!(self, connection => connection.set_share(bytes))
    }

    /// Takes the answer to the connection's own [`BackendRequest`](crate::auth::BackendRequest).
    pub fn take_backend_answer(&mut self, answer: BackendAnswer, context: &mut ClientContext<'_>) {
        dispatch_on_socket!(self, connection => connection.take_backend_answer(answer, context))
    }

    /// Closes the connection because it holds too much memory.
    pub fn evict(&mut self, context: &mut ClientContext<'_>) {
        dispatch_on_socket!(self, connection => connection.evict(context))
    }

    /// Lets the connection choose its shard when it first uses a queue.
    pub fn allow_migration(&mut self, population: ShardPopulation) {
        dispatch_on_socket!(self, connection => connection.allow_migration(population))
    }

    /// The shard that the connection waits to be taken to.
    #[inline]
    pub fn destination(&self) -> Option<ShardId> {
        dispatch_on_socket!(self, connection => connection.destination())
    }

    /// The connection has been taken to its destination, and has a new id there.
    pub fn arrive(&mut self, id: ConnectionId, context: &mut ClientContext<'_>) {
        dispatch_on_socket!(self, connection => connection.arrive(id, context))
    }
}
