//! A STOMP client whose calls fail the test if the broker answers otherwise than expected.

use std::io::ErrorKind;

use wire::client::stomp::{BlockingClient, ClientError, Reply};
use wire::stomp::Command;

use crate::harness::{Broker, Stream, on_each_broker_with};

pub type Headers<'a> = &'a [(&'a str, &'a str)];

const STOMP_PORT: [&str; 2] = ["--stomp", "127.0.0.1:0"];
pub const LISTENER: &str = "stomp.listeners.tcp.default = 127.0.0.1:0";

pub fn start_broker(shards: usize, options: &[&str]) -> Broker {
    Broker::start(shards, &[&STOMP_PORT, options].concat())
}

pub fn on_each_stomp_broker(test: impl Fn(&mut Broker) + Sync) {
    on_each_broker_with(&STOMP_PORT, test);
}

pub struct StompClient(pub BlockingClient<Stream>);

impl StompClient {
    /// A client that has sent nothing yet.
    pub fn dial(broker: &Broker) -> Self {
        Self::over(Stream::to(broker.address_for("stomp")))
    }

    pub fn over(stream: Stream) -> Self {
        Self(BlockingClient::new(stream))
    }

    /// Logs in as the default user, in 1.2.
    #[track_caller]
    pub fn connect(broker: &Broker) -> Self {
        Self::dial(broker).logged_in(&[])
    }

    #[track_caller]
    pub fn logged_in(mut self, headers: Headers<'_>) -> Self {
        self.log_in(headers).unwrap();
        self
    }

    /// Returns CONNECTED, or the text of the refusal.
    pub fn log_in(&mut self, headers: Headers<'_>) -> Result<Reply, String> {
        self.0.connect(&[headers, &[("accept-version", "1.2")]].concat()).map_err(|error| match error {
            ClientError::Refused { detail, .. } => detail,
            error => panic!("{error}"),
        })
    }

    /// Sends a frame without a body, and waits for its receipt.
    #[track_caller]
    pub fn call(&mut self, command: Command, headers: Headers<'_>) {
        self.0.call(command, headers, b"").unwrap();
    }

    /// Sends a frame that must get an ERROR, and returns that frame's `message`.
    #[track_caller]
    pub fn refusal(&mut self, command: Command, headers: Headers<'_>) -> String {
        match self.0.call(command, headers, b"") {
            Err(ClientError::Refused { message, .. }) => message,
            other => panic!("expected an ERROR for {headers:?}, got {other:?}"),
        }
    }

    /// Adds a SEND to the output.
    pub fn post(&mut self, destination: &str, headers: Headers<'_>, body: impl AsRef<[u8]>) {
        self.0.send(Command::Send, &[&[("destination", destination)], headers].concat(), body.as_ref());
    }

    /// Sends a message, and waits for its receipt.
    #[track_caller]
    pub fn send(&mut self, destination: &str, headers: Headers<'_>, body: &str) {
        self.0.call(Command::Send, &[&[("destination", destination)], headers].concat(), body.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn subscribe(&mut self, id: &str, destination: &str, headers: Headers<'_>) {
        self.call(Command::Subscribe, &[&[("id", id), ("destination", destination)], headers].concat());
    }

    #[track_caller]
    pub fn ack(&mut self, message: &Reply, headers: Headers<'_>) {
        self.call(Command::Ack, &[&[("id", &*message.header("ack").unwrap())], headers].concat());
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.output().extend_from_slice(bytes.as_ref());
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        self.0.receive().unwrap()
    }

    #[track_caller]
    pub fn message(&mut self) -> Reply {
        self.0.await_frame(|reply| reply.is(Command::Message)).unwrap()
    }

    #[track_caller]
    pub fn bodies(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| text(&self.message())).collect()
    }

    /// The command and the `receipt-id` of the next frame.
    #[track_caller]
    pub fn answer(&mut self) -> String {
        let reply = self.receive();
        format!("{} {}", reply.frame().command().unwrap().name(), reply.header("receipt-id").unwrap_or_default())
    }

    /// Waits for the ERROR with which the broker closes the connection, and returns its `message` and its body.
    #[track_caller]
    pub fn closing_error(mut self) -> String {
        let error = self.0.await_frame(|reply| reply.is(Command::Error)).unwrap();
        self.assert_closed();
        format!("{}: {}", error.header("message").unwrap(), text(&error))
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        loop {
            match self.0.receive() {
                Ok(reply) if reply.is(Command::Message) => {}
                Err(ClientError::Io(error)) if error.kind() == ErrorKind::UnexpectedEof => return,
                other => panic!("expected the end of the connection, got {other:?}"),
            }
        }
    }

    #[track_caller]
    pub fn disconnect(self) {
        self.0.disconnect().unwrap();
    }
}

pub fn text(reply: &Reply) -> String {
    String::from_utf8_lossy(&reply.body).into()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "'{text}' lacks '{part}'");
}
