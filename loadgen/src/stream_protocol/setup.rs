//! The blocking phase of a connection: the handshake, and the creation of streams, publishers and subscriptions.

use wire::client::stream::{BlockingClient, ClientError, Login, Negotiated};
use wire::stream::{ClientCommand, List, OffsetSpecification, Request, Response, ResponseCode};

use crate::stream::Stream;
use crate::topology::Topology;
use crate::{Broker, Error, Node, Workload};

/// The id of a producer's only publisher.
pub const PUBLISHER_ID: u8 = 0;

pub struct StreamSetup {
    pub client: BlockingClient<Stream>,
    pub negotiated: Negotiated,
}

impl StreamSetup {
    /// `name` is what the broker shows in its list of connections.
    pub fn log_in(node: &Node, workload: &Workload, name: &str) -> Result<Self, Error> {
        let mut client = BlockingClient::new(node.connect(workload.stall_timeout)?, workload.stall_timeout);
        let (mechanism, response) = node.sasl_response();
        let negotiated = client.log_in(&Login {
            properties: List::new(&[("product", env!("CARGO_PKG_NAME")), ("connection_name", name)]),
            mechanism,
            response: response.as_bytes(),
            vhost: &node.vhost,
            heartbeat_s: workload.heartbeat_s.map(u32::from),
        })?;
        Ok(Self { client, negotiated })
    }

    /// Opens a connection to the first node that is up, does `work` on it, and closes it.
    pub fn with<T>(
        broker: &Broker,
        workload: &Workload,
        name: &str,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (_, mut setup) = broker.try_nodes(0, |node| Self::log_in(node, workload, name))?;
        let result = work(&mut setup)?;
        setup.client.close()?;
        Ok(result)
    }

    pub fn create_all(&mut self, topology: &Topology, workload: &Workload) -> Result<(), Error> {
        // The protocol names a stream's arguments without the `x-`.
        let given = workload.queue_args.iter().filter(|(key, _)| key != "x-queue-type");
        let arguments = Vec::from_iter(given.map(|(key, value)| (key.strip_prefix("x-").unwrap_or(key), &**value)));
        for stream in topology.queues.iter().map(|queue| queue.name.as_str()) {
            if !workload.predeclared || !self.exists(stream)? {
                let create = Request::Create { stream, arguments: List::new(&arguments) };
                self.call_allowing(create, ResponseCode::StreamAlreadyExists)?;
            }
        }
        Ok(())
    }

    pub fn delete_all(&mut self, topology: &Topology) -> Result<(), Error> {
        for queue in &topology.queues {
            self.call_allowing(Request::Delete { stream: &queue.name }, ResponseCode::StreamDoesNotExist)?;
        }
        Ok(())
    }

    fn call_allowing(&mut self, request: Request<'_>, allowed: ResponseCode) -> Result<(), Error> {
        match self.client.call(request) {
            Err(ClientError::Refused { code, .. }) if code == allowed => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }

    fn exists(&mut self, stream: &str) -> Result<bool, Error> {
        let reply = self.client.call(Request::Metadata { streams: List::new(&[stream]) })?;
        let Some(Response::Metadata { streams, .. }) = reply.response() else { return Ok(false) };
        Ok(streams.iter().any(|stream| stream.code != ResponseCode::StreamDoesNotExist))
    }

    pub fn declare_publisher(&mut self, stream: &str) -> Result<(), Error> {
        self.client.call(Request::DeclarePublisher { publisher_id: PUBLISHER_ID, reference: "", stream })?;
        Ok(())
    }

    /// Subscribes without credit. Returns where to subscribe again, so as to miss nothing, if the connection is lost before
    /// the first delivery.
    pub fn subscribe(
        &mut self,
        subscription_id: u8,
        stream: &str,
        offset: OffsetSpecification,
    ) -> Result<OffsetSpecification, Error> {
        let mut resume_at = offset;
        if let OffsetSpecification::Last | OffsetSpecification::Next = offset {
            let reply = self.client.call(Request::StreamStats { stream })?;
            let Some(Response::StreamStats { stats }) = reply.response() else {
                return Err(Error::Unexpected("answer to StreamStats"));
            };
            let last_chunk = stats.get("committed_chunk_id").and_then(|offset| offset.try_into().ok());
            resume_at = last_chunk.map_or(OffsetSpecification::First, OffsetSpecification::Offset);
        }
        self.client.call(Request::Subscribe {
            subscription_id,
            stream,
            offset,
            credit: 0,
            properties: List::default(),
        })?;
        Ok(resume_at)
    }
}

/// Writes the request that ends a connection under load.
pub fn put_close(out: &mut Vec<u8>) {
    put_request(out, Request::Close { code: ResponseCode::Ok, reason: "OK" });
}

/// Writes a request under load, where only the code of its response matters.
pub fn put_request(out: &mut Vec<u8>, request: Request<'_>) {
    ClientCommand::Request { correlation_id: 0, request }.encode(out);
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::NoReply(request) => Self::NoAnswer(request),
            ClientError::Io(error) => Self::from_socket(error),
            other => Self::StreamProtocol(other),
        }
    }
}
