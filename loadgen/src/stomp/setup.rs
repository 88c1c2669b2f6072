//! The blocking phase of a connection: CONNECT, subscriptions, and declaring and deleting queues.

use wire::client::stomp::{BlockingClient, ClientError, Reply};
use wire::stomp::{Command, FrameError};

use super::flags::{destination, path, queue_headers};
use super::publisher::TRANSACTION;
use crate::connector::{ClientId, Connector};
use crate::endpoint::Heartbeats;
use crate::stream::Stream;
use crate::topology::Topology;
use crate::{Broker, Error, Node, Workload};

/// With these headers, a subscription that only declares a queue takes no message out of it.
const TAKES_NOTHING: [(&str, &str); 2] = [("ack", "client"), ("prefetch-count", "1")];

/// A blocking connection. A `Connection` takes over its socket for the load.
pub struct StompSetup {
    pub client: BlockingClient<Stream>,
    connected: Reply,
}

impl StompSetup {
    pub fn log_in(node: &Node, workload: &Workload) -> Result<Self, Error> {
        let mut client = BlockingClient::new(node.connect(workload.stall_timeout)?);
        let heart_beat = format!("{0},{0}", u32::from(workload.heartbeat_s.unwrap_or(0)) * 1000);
        let mut headers = vec![("accept-version", "1.2"), ("host", &node.vhost), ("heart-beat", &heart_beat)];
        if !node.logs_in_by_certificate() {
            headers.extend([("login", node.user.as_str()), ("passcode", &node.password)]);
        }
        Ok(Self { connected: client.connect(&headers)?, client })
    }

    /// Opens a connection to the first node that is up, does `work` on it, and closes it.
    pub fn with<T>(
        broker: &Broker,
        workload: &Workload,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (_, mut setup) = broker.try_nodes(0, |node| Self::log_in(node, workload))?;
        let result = work(&mut setup)?;
        setup.client.disconnect()?;
        Ok(result)
    }

    /// What the broker calls itself, such as `RabbitMQ/4.2.5`.
    pub fn server(&self) -> String {
        self.connected.header("server").unwrap_or_default()
    }

    pub fn heartbeats(&self, workload: &Workload) -> Heartbeats {
        let offered_ms = u64::from(workload.heartbeat_s.unwrap_or(0)) * 1000;
        let agreed_ns = |theirs: &str| match theirs.trim().parse::<u32>() {
            Ok(theirs_ms @ 1..) if offered_ms > 0 => offered_ms.max(theirs_ms.into()) * 1_000_000,
            _ => 0,
        };
        let header = self.connected.header("heart-beat").unwrap_or_default();
        let (sends, expects) = header.split_once(',').unwrap_or_default();
        Heartbeats { sent_ns: agreed_ns(expects), expected_ns: agreed_ns(sends) }
    }

    /// STOMP declares a queue as a side effect of subscribing to it.
    pub fn declare_all(&mut self, topology: &Topology, workload: &Workload) -> Result<(), Error> {
        for queue in topology.queues.iter().filter(|_| workload.names_queues() && !workload.predeclared) {
            let destination = path("/queue/", &queue.name);
            let headers = [("id", queue.name.as_str()), ("destination", &destination)];
            self.client.call(
                Command::Subscribe,
                &[&headers, &TAKES_NOTHING, &queue_headers(workload)[..]].concat(),
                b"",
            )?;
        }
        Ok(())
    }

    /// STOMP deletes a queue only at the end of a durable subscription to a topic, which may name its queue.
    pub fn delete_all(&mut self, topology: &Topology, workload: &Workload) -> Result<(), Error> {
        let destination = format!("/topic/loadgen-{:016x}", fastrand::u64(..));
        for queue in topology.queues.iter().filter(|_| workload.names_queues()) {
            let names = [("id", queue.name.as_str()), ("destination", &destination), ("x-queue-name", &queue.name)];
            let kind = [("durable", "true"), ("auto-delete", "false"), ("exclusive", "false")];
            let headers = [&names[..], &kind, &TAKES_NOTHING, &queue_headers(workload)].concat();
            self.client.call(Command::Subscribe, &headers, b"")?;
            self.client.call(Command::Unsubscribe, &headers, b"")?;
        }
        Ok(())
    }

    /// Begins a producer's first transaction, or subscribes a consumer. A subscription's id is its index.
    pub fn prepare(&mut self, Connector { workload, topology, .. }: &Connector, id: ClientId) -> Result<(), Error> {
        let ClientId::Consumer(index) = id else {
            if workload.producer_tx_size > 0 {
                self.client.call(Command::Begin, &[("transaction", TRANSACTION)], b"")?;
            }
            return Ok(());
        };
        let mode = match workload.multi_ack_every {
            _ if workload.autoack => "auto",
            0 | 1 => "client-individual",
            _ => "client",
        };
        for (id, queue) in topology.queues[topology.queues_of(index)].iter().enumerate() {
            let (id, prefetch) = (id.to_string(), workload.prefetch.to_string());
            let destination = destination(workload, &queue.name);
            let mut headers = vec![("id", id.as_str()), ("destination", &destination), ("ack", mode)];
            if workload.prefetch > 0 {
                headers.push(("prefetch-count", &prefetch));
            }
            if !workload.names_queues() {
                headers.extend(queue_headers(workload));
            }
            self.client.call(Command::Subscribe, &headers, b"")?;
        }
        Ok(())
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::NoReply => Self::NoAnswer("a frame"),
            ClientError::Io(error) => Self::from_socket(error),
            other => Self::Stomp(other),
        }
    }
}

impl From<FrameError> for Error {
    fn from(error: FrameError) -> Self {
        Self::Stomp(error.into())
    }
}
