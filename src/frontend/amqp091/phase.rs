//! The phases of a connection, in the order in which it goes through them.

use super::exception::CloseReason;
use super::handshake::Handshake;
use crate::frontend::AmqpSettings;

#[derive(Debug)]
pub enum ConnectionPhase {
    Handshake(Handshake),
    /// The handshake goes on when a back end has answered. No frame is read meanwhile.
    AwaitingBackend(Handshake),
    /// The client has sent a protocol header of AMQP 1.0, which is at the start of the input again.
    HandingOver(AmqpSettings),
    Open,
    ClosingChannels(CloseReason),
    DeletingQueues(CloseReason),
    AwaitingCloseOk,
    /// The client has its `close-ok`, and is the one to close the socket. Some clients report an error if we are first.
    AwaitingHangUp,
    /// Nothing more will be sent. The socket stays open until the peer hangs up, because closing it with unread input
    /// would reset it, and could destroy our last frame.
    Lingering,
    Gone,
}

impl ConnectionPhase {
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open)
    }

    /// Switches between the two phases of the handshake.
    pub fn set_awaits_backend(&mut self, awaits_backend: bool) {
        *self = match std::mem::replace(self, Self::Gone) {
            Self::Handshake(handshake) if awaits_backend => Self::AwaitingBackend(handshake),
            Self::AwaitingBackend(handshake) if !awaits_backend => Self::Handshake(handshake),
            other => other,
        };
    }

    /// A connection reads nothing while it waits for a back end, closes its channels or deletes its queues.
    #[inline]
    pub fn takes_frames(&self) -> bool {
        !matches!(
            self,
            Self::AwaitingBackend(_)
                | Self::HandingOver(_)
                | Self::ClosingChannels(_)
                | Self::DeletingQueues(_)
                | Self::Gone
        )
    }

    /// Whether the connection has requeued its deliveries and deleted its exclusive queues.
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::AwaitingCloseOk | Self::AwaitingHangUp | Self::Lingering | Self::Gone)
    }
}
