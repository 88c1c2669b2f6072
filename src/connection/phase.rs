//! The phases of a connection, in the order in which it goes through them.

use super::exclusive_queues::ExclusiveQueues;
use super::fault::Farewell;
use super::handshake::Handshake;

#[derive(Debug)]
pub enum Phase {
    AwaitingHeader,
    Handshake(Handshake),
    Open,
    ClosingChannels(Farewell),
    DeletingQueues(Farewell, ExclusiveQueues),
    AwaitingCloseOk,
    /// The client has its `close-ok`, and is the one to close the socket. Some take it for an error if we are first.
    AwaitingHangUp,
    /// Nothing more will be said. The socket stays until the peer hangs up, because closing it with unread input would
    /// reset it and could destroy our last frame.
    Lingering,
    Gone,
}

impl Phase {
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open)
    }

    /// It reads nothing while it puts its affairs in order, or afterwards if it is gone.
    #[inline]
    pub fn takes_frames(&self) -> bool {
        !matches!(self, Self::ClosingChannels(_) | Self::DeletingQueues(..) | Self::Gone)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self, Self::AwaitingCloseOk | Self::AwaitingHangUp | Self::Lingering | Self::Gone)
    }
}
