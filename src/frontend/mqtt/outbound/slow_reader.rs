//! As in RabbitMQ, QoS 0 messages do not pile up for a client that reads too slowly and has no lasting session.

use crate::client::Client;
use crate::frontend::mqtt::packet_output::PacketOutput;
use crate::limits;

/// Whatever their number, no more messages than this are added to a congested output.
const UNSENT_BYTES: usize = 16 * limits::CONGESTED_BYTES;

#[derive(Debug, Default)]
pub struct SlowReader {
    /// The messages that have been added to the output since it became congested.
    waiting: u32,
    dropped: u64,
    is_reported: bool,
}

impl SlowReader {
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Whether the next message must be dropped, if `most` may wait.
    #[inline(always)]
    pub fn drops_next(&mut self, most: u32, output: &PacketOutput) -> bool {
        if !output.is_congested() {
            self.waiting = 0;
            return false;
        }
        if self.waiting < most && output.socket.len() < UNSENT_BYTES {
            self.waiting += 1;
            return false;
        }
        self.dropped += 1;
        true
    }

    /// Logs once that messages are being dropped.
    #[inline]
    pub fn report(&mut self, client: &Client) {
        if self.dropped > 0 && !std::mem::replace(&mut self.is_reported, true) {
            let (peer, client_id) = (client.origin().peer, client.client_id());
            tracing::warn!(%peer, ?client_id, "dropping QoS 0 messages for an MQTT client that reads too slowly");
        }
    }
}
