//! The receipts that are publisher confirms: that of a SEND, and that of a COMMIT.

use std::collections::VecDeque;

use super::resources::{ReceiptId, StompResources};
use crate::client::Session;

/// Exists from the first publish that needs a confirm, so a client that asks for no receipt pays for none.
#[derive(Debug, Default)]
pub struct ConfirmReceipts {
    /// The numbers of the last publish, and of the last one that has been confirmed or refused.
    published: u64,
    answered: u64,
    /// The receipts that have not been sent, by the numbers of their publishes.
    waiting: VecDeque<(u64, ReceiptId)>,
    waiting_bytes: usize,
    commit: Option<CommitOutcome>,
}

/// The receipts of a transaction's messages follow that of its COMMIT, as in RabbitMQ.
#[derive(Debug)]
struct CommitOutcome {
    /// The number of the transaction's first publish.
    first_number: u64,
    /// The numbers of its publishes that a queue has refused, in their order.
    refused: Vec<std::ops::RangeInclusive<u64>>,
}

impl ConfirmReceipts {
    #[inline]
    pub fn count_publish(&mut self, receipt: Option<ReceiptId>) {
        self.published += 1;
        if let Some(receipt) = receipt {
            self.waiting_bytes += receipt.len();
            self.waiting.push_back((self.published, receipt));
        }
    }

    pub fn is_all_answered(&self) -> bool {
        self.answered == self.published
    }

    pub fn bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn take_confirms(&mut self, session: &mut Session, connection: &mut StompResources) {
        while let Some(confirm) = session.next_confirm() {
            let first_number = std::mem::replace(&mut self.answered, confirm.last_number) + 1;
            let last_to_send = match &mut self.commit {
                Some(commit) => {
                    if !confirm.is_accepted && confirm.last_number >= commit.first_number {
                        commit.refused.push(first_number..=confirm.last_number);
                    }
                    confirm.last_number.min(commit.first_number - 1)
                }
                None => confirm.last_number,
            };
            self.send_through(last_to_send, confirm.is_accepted, connection);
        }
    }

    fn send_through(&mut self, last_number: u64, is_accepted: bool, connection: &mut StompResources) {
        while let Some((_, receipt)) = self.waiting.pop_front_if(|(number, _)| *number <= last_number) {
            self.waiting_bytes -= receipt.len();
            connection.send_confirm(&receipt, is_accepted);
        }
    }

    /// Holds back the receipts of the publishes that follow.
    pub fn begin_commit(&mut self) {
        self.commit = Some(CommitOutcome { first_number: self.published + 1, refused: Vec::new() });
    }

    /// Answers a COMMIT whose publishes have all been answered, and then those publishes.
    pub fn finish_commit(&mut self, receipt: &[u8], connection: &mut StompResources) {
        let refused = self.commit.take().map(|commit| commit.refused).unwrap_or_default();
        connection.send_confirm(receipt, refused.is_empty());
        for numbers in refused {
            self.send_through(numbers.start() - 1, true, connection);
            self.send_through(*numbers.end(), false, connection);
        }
        self.send_through(self.answered, true, connection);
    }

    pub fn shrink(&mut self) {
        if self.waiting.is_empty() {
            self.waiting = VecDeque::new();
        }
    }
}
