//! What a producer writes: SEND frames, and the frames of its transactions. A receipt's id is the tag of its message.

use wire::stomp::{Command, FRAME_END, put_frame, put_header, put_number_header};

use super::endpoint::put_disconnect;
use super::flags::{destination, message_headers};
use crate::copying_publisher::MessageWriter;
use crate::{Error, Workload};

/// The name of each transaction in turn, and the id of the receipt for its commit.
pub const TRANSACTION: &str = "tx";

pub struct SendWriter {
    /// The command, and the headers that are the same for every message.
    head: Vec<u8>,
    wants_receipts: bool,
    /// How many messages were sent on this connection.
    sent: u64,
}

impl MessageWriter for SendWriter {
    type Negotiated = ();

    fn new(workload: &Workload, name: &str) -> Result<Self, Error> {
        let destination = destination(workload, name);
        let transaction = (workload.producer_tx_size > 0).then_some(("transaction", TRANSACTION));
        let mut head = format!("{}\n", Command::Send.name()).into_bytes();
        let own = [("destination", destination.as_str())].into_iter().chain(transaction);
        for (name, value) in own.chain(message_headers(workload)) {
            put_header(&mut head, name.as_bytes(), value.as_bytes());
        }
        Ok(Self { head, wants_receipts: workload.confirm.is_some(), sent: 0 })
    }

    fn on_connected(&mut self, (): ()) {
        self.sent = 0;
    }

    #[inline]
    fn put_message(&mut self, body: &[u8], out: &mut Vec<u8>) {
        self.sent += 1;
        out.extend_from_slice(&self.head);
        if self.wants_receipts {
            put_number_header(out, b"receipt", self.sent);
        }
        put_number_header(out, b"content-length", body.len());
        out.push(b'\n');
        out.extend_from_slice(body);
        out.extend_from_slice(FRAME_END);
    }

    fn commit(&mut self, out: &mut Vec<u8>) {
        let name = TRANSACTION.as_bytes();
        put_frame(out, Command::Commit, &[("transaction", name), ("receipt", name)], b"");
        put_frame(out, Command::Begin, &[("transaction", name)], b"");
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        put_disconnect(out);
    }
}
