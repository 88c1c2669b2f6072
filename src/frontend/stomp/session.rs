//! What a client that has logged in does: one session of the core, with its subscriptions, transactions and receipts.
//!
//! A frame that cannot be carried out at once becomes a list of steps. The client's later frames wait until those are done.

mod requests;
mod sending;
mod steps;

use std::collections::VecDeque;

use foldhash::HashSet;

use self::sending::LastSend;
pub use self::sending::SendBatch;
use self::steps::StompStep;
use super::acknowledgement::CumulativeDeliveries;
use super::error::{Result, StompError};
use super::login::StompTerms;
use super::message_writer::MessageWriter;
use super::receipts::ConfirmReceipts;
use super::resources::{ReceiptId, StompResources};
use super::subscriptions::{AckMode, StompSubscriptions, subscription_name};
use super::transactions::StompTransactions;
use crate::client::{Client, ClientContext, Completion, Delivered, Session, SessionEvent};
use crate::collections::LazyBox;
use crate::command::{DeliveryRun, ToSession};
use crate::id::Name;

#[derive(Debug)]
pub struct StompSession {
    pub core: Session,
    pub terms: StompTerms,
    steps: VecDeque<StompStep>,
    /// The receipt to send when the steps are done.
    receipt: Option<ReceiptId>,
    /// The queue that the SUBSCRIBE under way has created, and that is deleted if the subscription fails.
    new_queue: Option<Name>,
    /// The queues behind `/queue/` that have been declared. As in RabbitMQ, later frames need not repeat their arguments.
    declared: LazyBox<HashSet<Name>>,
    subscriptions: StompSubscriptions,
    cumulative_deliveries: LazyBox<CumulativeDeliveries>,
    transactions: LazyBox<StompTransactions>,
    confirm_receipts: LazyBox<ConfirmReceipts>,
    last_send: LazyBox<LastSend>,
    writer: LazyBox<MessageWriter>,
}

impl StompSession {
    pub fn name(&self) -> &Name {
        &self.subscriptions.session_name
    }

    pub fn open(name: Name, terms: StompTerms, client: &Client, core: &mut ClientContext<'_>) -> Result<Self> {
        Ok(Self {
            core: Session::open(1, client, core)?,
            terms,
            steps: VecDeque::new(),
            receipt: None,
            new_queue: None,
            declared: LazyBox::default(),
            subscriptions: StompSubscriptions::new(name),
            cumulative_deliveries: LazyBox::default(),
            transactions: LazyBox::default(),
            confirm_receipts: LazyBox::default(),
            last_send: LazyBox::default(),
            writer: LazyBox::default(),
        })
    }

    /// Whether a frame is still being carried out.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.steps.is_empty() || self.core.is_busy()
    }

    /// What the session holds for the client, besides the connection's input and output.
    pub fn kept_bytes(&self) -> usize {
        self.transactions.existing().map_or(0, StompTransactions::bytes)
            + self.confirm_receipts.existing().map_or(0, ConfirmReceipts::bytes)
            + self.steps.back().map_or(0, StompStep::bytes)
    }

    /// Frees what only speeds up a busy connection.
    pub fn shrink(&mut self) {
        self.last_send.clear();
        self.writer.clear();
        if let Some(receipts) = self.confirm_receipts.existing_mut() {
            receipts.shrink();
        }
    }

    #[inline]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, connection: &mut StompResources, core: &mut ClientContext<'_>) {
        let (output, writer, subscriptions) = (&mut connection.output, self.writer.get(), &self.subscriptions);
        let mut subscription = None;
        self.core.deliver(run, &mut connection.client, core, |delivered: Delivered<'_>| {
            let subscription = *subscription.get_or_insert_with(|| {
                subscriptions.get(delivered.consumer_tag).expect("a subscription is kept as long as its consumer")
            });
            if subscription.ack_mode == AckMode::Client {
                self.cumulative_deliveries.get().add(delivered.consumer_tag, delivered.delivery_tag);
            }
            writer.write(delivered, subscription, output);
            output.congestion()
        });
    }

    /// Takes any command except a delivery and a throttle.
    pub fn handle(
        &mut self,
        command: ToSession,
        connection: &mut StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        match self.core.handle(command, &mut connection.client, core) {
            Ok(Some(SessionEvent::Completed(completion))) => self.complete(completion),
            Ok(Some(SessionEvent::Cancelled { tag })) => self.report_cancellation(&tag, connection),
            Ok(_) => {}
            Err(refusal) => {
                self.drop_request();
                return Err(refusal.into());
            }
        }
        self.send_due_receipts(connection);
        self.check_failure()
    }

    fn report_cancellation(&mut self, tag: &str, connection: &mut StompResources) {
        self.subscriptions.remove(tag);
        // The remembered SEND may name the subscription's queue as the one for replies.
        self.last_send.clear();
        let detail = "the subscription's queue has been deleted, or its node is down";
        let error = StompError::bad_request("Server cancelled subscription", detail);
        connection.send_error(&error, &[("subscription", subscription_name(tag).as_bytes())]);
    }

    /// Does the step of the session's job that is due. Returns whether the session has closed.
    pub fn work(&mut self, most: usize, connection: &mut StompResources, core: &mut ClientContext<'_>) -> bool {
        let completion = self.core.work(most, &mut connection.client, core.outbox);
        self.send_due_receipts(connection);
        matches!(completion, Some(Completion::Closed))
    }

    /// This follows each answer at once, so that the receipt of a SUBSCRIBE precedes its first MESSAGE.
    #[inline]
    fn send_due_receipts(&mut self, connection: &mut StompResources) {
        if let Some(receipts) = self.confirm_receipts.existing_mut()
            && self.core.take_confirm_notice()
        {
            receipts.take_confirms(&mut self.core, connection);
        }
        if !self.is_busy() {
            self.steps.shrink_to_fit();
            if let Some(receipt) = self.receipt.take() {
                connection.send_receipt(&receipt);
            }
        }
    }

    /// Fails if a delivery is overdue, or if the user may no longer read a queue.
    pub fn check_failure(&mut self) -> Result {
        self.core.take_failure().map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}
