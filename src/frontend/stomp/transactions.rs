//! The open transactions of one connection. STOMP allows several at once beside frames that belong to none, so they are
//! kept here and not in the session. A COMMIT carries out their frames as if those had just arrived.

use foldhash::HashMap;

use super::acknowledgement::StompAcknowledgement;
use super::error::{Result, StompError, excerpt};
use super::resources::ReceiptId;
use crate::client::MemoryAllowance;
use crate::collections::ChunkedMap;
use crate::limits;
use crate::message::Message;
use crate::refusal::RefusalKind;

/// What a SEND, an ACK or a NACK does.
#[derive(Debug)]
pub enum FrameAction {
    Publish(Message, Option<ReceiptId>),
    Settle(StompAcknowledgement),
}

impl FrameAction {
    fn bytes(&self) -> usize {
        match self {
            Self::Publish(message, receipt) => message.weight() + receipt.as_deref().map_or(0, <[u8]>::len),
            Self::Settle(acknowledgement) => {
                size_of::<Self>() + acknowledgement.cumulative_for.as_deref().map_or(0, str::len)
            }
        }
    }
}

/// The actions of one transaction, in their order.
#[derive(Debug, Default)]
pub struct HeldActions(ChunkedMap<FrameAction>);

#[derive(Debug)]
pub struct StompTransactions {
    open: HashMap<Box<str>, HeldActions>,
    /// Also counts the actions of a transaction that is being committed or aborted.
    memory: MemoryAllowance,
}

impl Default for StompTransactions {
    fn default() -> Self {
        let memory = MemoryAllowance::new(limits::TRANSACTION_BYTES, "uncommitted transactions");
        Self { open: HashMap::default(), memory }
    }
}

impl StompTransactions {
    pub fn bytes(&self) -> usize {
        self.memory.used_bytes()
    }

    /// As in RabbitMQ, a transaction that is open already starts again. Its former actions are returned.
    pub fn begin(&mut self, name: &str, largest_body_bytes: u64) -> Result<Option<HeldActions>> {
        if self.open.len() >= limits::STOMP_TRANSACTIONS && !self.open.contains_key(name) {
            let reason = format!("a connection may have at most {} open transactions", limits::STOMP_TRANSACTIONS);
            return Err(RefusalKind::OverLimit.because(reason).into());
        }
        self.memory.make_room_for(largest_body_bytes);
        Ok(self.open.insert(name.into(), HeldActions::default()))
    }

    pub fn hold(&mut self, name: &str, action: FrameAction) -> Result {
        let HeldActions(actions) = self.open.get_mut(name).ok_or_else(|| not_open(name))?;
        self.memory.take(action.bytes())?;
        actions.push(actions.len() as u64, action);
        Ok(())
    }

    pub fn check_is_open(&self, name: &str) -> Result {
        if self.open.contains_key(name) { Ok(()) } else { Err(not_open(name)) }
    }

    /// The caller must empty the result with [`StompTransactions::next_action`].
    pub fn end(&mut self, name: &str) -> Result<HeldActions> {
        self.open.remove(name).ok_or_else(|| not_open(name))
    }

    pub fn end_all(&mut self) -> impl Iterator<Item = HeldActions> {
        self.open.drain().map(|(_, actions)| actions)
    }

    pub fn next_action(&mut self, HeldActions(actions): &mut HeldActions) -> Option<FrameAction> {
        let (_, action) = actions.pop_first()?;
        self.memory.give_back(action.bytes());
        Some(action)
    }
}

#[cold]
fn not_open(name: &str) -> Box<StompError> {
    StompError::bad_request("Bad transaction", format!("the transaction '{}' has not begun", excerpt(name.as_bytes())))
}
