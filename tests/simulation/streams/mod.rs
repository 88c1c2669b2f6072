//! Clients of streams, and the ledger that checks what they see. The simulations of crashes and of clusters share them.
//!
//! Whatever any reader has ever seen at an offset must be there in the end. That catches a message which is lost, which
//! moves, and which was read before its commit.

mod amqp_user;
mod crashes;
mod ledger;
mod protocol_user;
mod stream_user;

pub use ledger::{STREAMS, StreamLedger};
pub use stream_user::{StreamUser, declare_streams};
