//! `fe2o3-amqp` behind blocking calls.

use std::net::SocketAddr;

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::delivery::Delivery;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::annotations::OwnedKey;
use fe2o3_amqp::types::messaging::{Data, Header, Message, Outcome};
use fe2o3_amqp::types::primitives::Value;
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use tokio::runtime::{Builder, Runtime};

use crate::harness::TIMEOUT;

/// A connection as `guest`, with one session. Dropping it closes the socket without a `close`.
pub struct LibraryClient {
    runtime: Runtime,
    session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
    links: usize,
}

#[track_caller]
fn wait<T, E: std::fmt::Debug>(runtime: &Runtime, future: impl Future<Output = Result<T, E>>) -> T {
    runtime.block_on(async { tokio::time::timeout(TIMEOUT, future).await }).expect("the broker answers").unwrap()
}

impl LibraryClient {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let mut connection = wait(&runtime, Connection::open("test", format!("amqp://guest:guest@{address}").as_str()));
        let session = wait(&runtime, Session::begin(&mut connection));
        Self { runtime, session, connection, links: 0 }
    }

    #[track_caller]
    pub fn wait<T, E: std::fmt::Debug>(&self, future: impl Future<Output = Result<T, E>>) -> T {
        wait(&self.runtime, future)
    }

    fn link_name(&mut self) -> String {
        self.links += 1;
        format!("link-{}", self.links)
    }

    /// Sends messages over a link of their own. The broker must accept each.
    #[track_caller]
    pub fn publish(&mut self, address: &str, messages: impl IntoIterator<Item = Message<Data>>) {
        let name = self.link_name();
        let mut sender = wait(&self.runtime, Sender::attach(&mut self.session, name, address));
        for message in messages {
            let outcome = self.wait(sender.send(message));
            assert!(matches!(outcome, Outcome::Accepted(_)), "{outcome:?}");
        }
        self.wait(sender.close());
    }

    /// A receiver that has no credit until [`Self::take`] grants some.
    #[track_caller]
    pub fn receiver(&mut self, address: &str) -> Receiver {
        let builder = Receiver::builder().name(self.link_name()).source(address).credit_mode(CreditMode::Manual);
        wait(&self.runtime, builder.attach(&mut self.session))
    }

    /// Grants one credit and waits for the message, which stays unsettled.
    #[track_caller]
    pub fn take(&self, receiver: &mut Receiver) -> Delivery<Data> {
        self.wait(receiver.set_credit(1));
        self.wait(receiver.recv())
    }

    /// Receives and accepts this many messages, and returns their bodies.
    #[track_caller]
    pub fn consume(&mut self, address: &str, count: usize) -> Vec<String> {
        let mut receiver = self.receiver(address);
        let mut bodies = Vec::new();
        for _ in 0..count {
            let delivery = self.take(&mut receiver);
            self.wait(receiver.accept(&delivery));
            bodies.push(text(&delivery));
        }
        self.wait(receiver.close());
        bodies
    }

    #[track_caller]
    pub fn close(mut self) {
        wait(&self.runtime, self.session.end());
        wait(&self.runtime, self.connection.close());
    }
}

/// A durable message with one data section.
pub fn message(body: &str) -> Message<Data> {
    with_header(Header::default(), body)
}

/// A durable message with the other fields of this header.
pub fn with_header(header: Header, body: &str) -> Message<Data> {
    Message::builder().header(Header { durable: true, ..header }).data(Data(body.as_bytes().to_vec().into())).build()
}

pub fn text(delivery: &Delivery<Data>) -> String {
    String::from_utf8(delivery.body().0.to_vec()).unwrap()
}

pub fn delivery_count(delivery: &Delivery<Data>) -> u32 {
    delivery.message().header.as_ref().unwrap().delivery_count
}

pub fn annotation(delivery: &Delivery<Data>, name: &str) -> Option<Value> {
    delivery.message().message_annotations.as_ref()?.0.get(&OwnedKey::from(name)).cloned()
}
