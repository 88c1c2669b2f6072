//! What a protocol has to supply for a run. The schedule, the checks, the socket and reconnection are the same for all.

use std::io;

use wire::client::InputBuffer;

use crate::connector::{ClientId, Connector};
use crate::consumer::{Consumer, Envelope};
use crate::producer::Producer;
use crate::settlement::Settlement;
use crate::stamp::Stamp;
use crate::stream::Stream;
use crate::turn::Turn;
use crate::{Error, Workload};

/// The largest frame that a client sends or accepts.
pub const MAX_FRAME_BYTES: u32 = 128 << 10;
/// The size of a connection's input buffer.
pub const INPUT_BYTES: usize = 4 * MAX_FRAME_BYTES as usize;
/// A batch takes no more messages once it has this size.
pub const BATCH_BYTES: usize = 128 << 10;

/// The reading side of one connection in one protocol.
pub trait Endpoint: Sized + Send + 'static {
    /// What the writing side needs from the set-up of a connection.
    type Negotiated: Send;
    type Publisher: Publisher<Self::Negotiated>;
    type Subscriber: Subscriber<Self::Negotiated>;

    /// Whether the broker answers a close. If not, it hangs up.
    const ANSWERS_CLOSE: bool = true;

    /// Connects a client to the first node that is up, from `first_node` on, and makes it ready for the load.
    fn open(connector: &Connector, id: ClientId, first_node: usize) -> Result<Opened<Self>, Error>;
    /// Reads once.
    fn read(&mut self, stream: &mut Stream) -> io::Result<ReadOutcome>;
    /// Whether a whole frame waits to be handled.
    fn has_frame(&self) -> Result<bool, Error>;
    fn next_for_producer(&mut self, producer: &mut Producer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error>;
    fn next_for_consumer(&mut self, consumer: &mut Consumer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error>;
    fn put_heartbeat(out: &mut Vec<u8>);
    /// Notes that the client has begun to close the connection.
    fn on_closing(&mut self) {}
}

/// A connection that is ready for the load.
pub struct Opened<E: Endpoint> {
    /// The index of the node that took the connection.
    pub node: usize,
    pub stream: Stream,
    pub heartbeats: Heartbeats,
    pub endpoint: E,
    pub negotiated: E::Negotiated,
}

/// The heartbeat timeout of each direction, or 0 for none.
#[derive(Clone, Copy)]
pub struct Heartbeats {
    pub sent_ns: u64,
    pub expected_ns: u64,
}

pub struct ReadOutcome {
    pub bytes: usize,
    /// Whether the read is known to have emptied the socket.
    pub is_exhaustive: bool,
}

impl ReadOutcome {
    /// Reads once into `input`.
    pub fn of(input: &mut InputBuffer, stream: &mut Stream) -> io::Result<Self> {
        let bytes = input.read_from(stream)?;
        Ok(Self { bytes, is_exhaustive: !input.is_full() })
    }
}

/// What came of a look at the next frame.
#[derive(Clone, Copy)]
pub enum Input {
    Incomplete,
    Handled,
    /// The broker has confirmed the close of the connection.
    Closed,
}

/// Encodes a producer's messages into batches. It outlives a connection.
pub trait Publisher<Negotiated>: Sized + Send {
    /// The routing keys are used in turn.
    fn new(workload: &Workload, exchange: &str, routing_keys: &[String]) -> Result<Self, Error>;
    /// Forgets the messages that the last connection did not take.
    fn on_connected(&mut self, negotiated: Negotiated);
    fn body_bytes(&self) -> usize;
    /// The batch must be empty.
    fn set_body_bytes(&mut self, body_bytes: usize);
    fn push(&mut self, stamp: Stamp);
    /// Whether all pushed messages are written.
    fn is_empty(&self) -> bool;
    fn is_full(&self) -> bool;
    /// Lets as much of the batch go as the broker's flow control allows.
    fn apply_flow_control(&mut self, _out: &mut Vec<u8>) {}
    /// Whether the broker's flow control lets nothing go.
    fn lacks_credit(&self) -> bool {
        false
    }
    /// The part of the batch that may be written.
    fn as_bytes(&self) -> &[u8];
    fn on_written(&mut self);
    fn commit(&mut self, out: &mut Vec<u8>);
    fn close(&mut self, out: &mut Vec<u8>);
}

/// Encodes a consumer's settlements and RPC replies. It outlives a connection.
pub trait Subscriber<Negotiated>: Send {
    fn new(workload: &Workload) -> Self;
    /// Forgets the deliveries of the last connection.
    fn on_connected(&mut self, negotiated: Negotiated);
    /// Replies to the latest delivery.
    fn reply(&mut self, _body: &[u8], _out: &mut Vec<u8>) {
        unreachable!("the check of the flags refuses --rpc");
    }
    /// Finishes with a delivery. `settlement` is `None` if the delivery needs none.
    fn finish(&mut self, envelope: Envelope, settlement: Option<&mut Settlement>, out: &mut Vec<u8>);
    /// Sends the replies that the broker's flow control allows, and grants credit.
    fn apply_flow_control(&mut self, _out: &mut Vec<u8>) {}
    /// Settles all that is open, and begins to close.
    fn close(&mut self, settlement: Option<Settlement>, out: &mut Vec<u8>);
}
