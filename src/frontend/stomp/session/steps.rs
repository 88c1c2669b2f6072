//! The steps of a frame that cannot be carried out at once.

use wire::amqp091::Properties;

use super::StompSession;
use crate::client::{ClientContext, Completion, ConsumerOptions, FirstUse, IfUnroutable, Operation};
use crate::frontend::stomp::error::Result;
use crate::frontend::stomp::resources::{ReceiptId, StompResources};
use crate::frontend::stomp::transactions::{FrameAction, HeldActions};
use crate::id::Name;
use crate::message::Message;

#[derive(Debug)]
pub enum StompStep {
    Run(Operation),
    /// Chooses the connection's shard by where a message with this address goes.
    ChooseShard(Message),
    /// A consumer without a queue reads the one that the step before has declared for replies.
    Consume(ConsumerOptions),
    Act(FrameAction),
    /// Adds an action to the transaction of this name.
    Hold(Box<str>, FrameAction),
    Commit(HeldActions),
    Abort(HeldActions),
    /// Waits until every publish has been confirmed or refused. With a receipt, that ends a COMMIT.
    AwaitConfirms(Option<ReceiptId>),
}

impl StompStep {
    /// The size of the message that waits in this step.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Act(FrameAction::Publish(message, _)) | Self::Hold(_, FrameAction::Publish(message, _)) => {
                message.weight()
            }
            _ => 0,
        }
    }
}

impl StompSession {
    #[inline]
    pub fn can_take_step(&self, connection: &StompResources) -> bool {
        let is_ready = match self.steps.front() {
            None => return false,
            Some(StompStep::Act(FrameAction::Publish(..))) => !connection.client.is_throttled(),
            Some(StompStep::AwaitConfirms(_)) => self.confirm_receipts.existing().is_none_or(|it| it.is_all_answered()),
            Some(_) => true,
        };
        is_ready
            && !self.core.is_busy()
            && connection.client.held_up_batch().is_none()
            && connection.affinity.destination().is_none()
    }

    /// Takes steps until one has to wait, or until the outbox's effort has reached `until`.
    pub fn take_steps(
        &mut self,
        until: usize,
        connection: &mut StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        while core.outbox.effort() < until
            && self.can_take_step(connection)
            && let Some(step) = self.steps.pop_front()
        {
            core.outbox.charge(1);
            self.take_step(step, until, connection, core).inspect_err(|_| self.drop_request())?;
            self.send_due_receipts(connection);
        }
        Ok(())
    }

    fn take_step(
        &mut self,
        step: StompStep,
        until: usize,
        connection: &mut StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        match step {
            StompStep::Run(operation) => self.start(operation, connection, core)?,
            StompStep::ChooseShard(message) => {
                let (exchange, routing_key) = message.address();
                choose_shard(FirstUse::Publish { exchange, routing_key }, connection, core);
            }
            StompStep::Consume(options) if connection.affinity.is_undecided() => {
                choose_shard(FirstUse::Read { queue: &options.queue }, connection, core);
                self.steps.push_front(StompStep::Consume(options));
            }
            StompStep::Consume(options) => self.start(Operation::Consume(options), connection, core)?,
            StompStep::Act(action) => self.act(action, until, connection, core)?,
            StompStep::Hold(transaction, action) => self.transactions.get().hold(&transaction, action)?,
            StompStep::Commit(mut actions) => {
                if let Some(action) = self.transactions.get().next_action(&mut actions) {
                    self.steps.push_front(StompStep::Commit(actions));
                    self.steps.push_front(StompStep::Act(action));
                }
            }
            StompStep::Abort(mut actions) => {
                if self.transactions.get().next_action(&mut actions).is_some() {
                    self.steps.push_front(StompStep::Abort(actions));
                }
            }
            StompStep::AwaitConfirms(Some(receipt)) => self.confirm_receipts.get().finish_commit(&receipt, connection),
            StompStep::AwaitConfirms(None) => {}
        }
        Ok(())
    }

    fn start(&mut self, operation: Operation, connection: &mut StompResources, core: &mut ClientContext<'_>) -> Result {
        if let Some(completion) = self.core.start(operation, &mut connection.client, core)? {
            self.complete(completion);
        }
        Ok(())
    }

    /// What is left of a cumulative ACK becomes the next step.
    pub(super) fn act(
        &mut self,
        action: FrameAction,
        until: usize,
        connection: &mut StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        match action {
            FrameAction::Publish(message, receipt) => self.publish(&message, receipt, connection, core),
            FrameAction::Settle(acknowledgement) => {
                let deliveries = self.cumulative_deliveries.get();
                if !deliveries.settle(&acknowledgement, until, &mut self.core, &mut connection.client, core.outbox)? {
                    self.steps.push_front(StompStep::Act(FrameAction::Settle(acknowledgement)));
                }
                Ok(())
            }
        }
    }

    #[inline(always)]
    pub(super) fn publish(
        &mut self,
        message: &Message,
        receipt: Option<ReceiptId>,
        connection: &mut StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        if receipt.is_some() {
            self.track_confirms()?;
        }
        self.core.publish(message, IfUnroutable::Drop, &mut connection.client, core)?;
        if let Some(receipts) = self.confirm_receipts.existing_mut() {
            receipts.count_publish(receipt);
        }
        Ok(())
    }

    pub(super) fn track_confirms(&mut self) -> Result {
        self.confirm_receipts.get();
        Ok(self.core.enable_confirms()?)
    }

    /// Takes the outcome of a step's operation.
    pub(super) fn complete(&mut self, completion: Completion) {
        match (completion, self.steps.front_mut()) {
            (Completion::Queue { name, is_new: true, .. }, Some(StompStep::Run(Operation::Bind(_)))) => {
                self.new_queue = Some(name);
            }
            (Completion::Queue { name, .. }, Some(StompStep::Consume(options))) if options.queue.is_empty() => {
                options.queue = name.clone();
                let tag = options.tag.clone();
                self.use_reply_queue(&tag, name);
            }
            (Completion::Consuming { .. }, _) => self.new_queue = None,
            (Completion::Cancelled { tag }, _) => self.subscriptions.remove(&tag),
            _ => {}
        }
    }

    /// The temporary queue of the SEND under way has got its name.
    fn use_reply_queue(&mut self, tag: &str, name: Name) {
        if let Some(StompStep::Act(action) | StompStep::Hold(_, action)) = self.steps.back_mut()
            && let FrameAction::Publish(message, _) = action
        {
            let properties = Properties { reply_to: Some(name.as_bytes()), ..message.properties() };
            *message = message.rewritten(message.address(), &properties);
        }
        if let Some(subscription) = self.subscriptions.get_mut(tag) {
            subscription.reply_queue = Some(name);
        }
    }

    /// Gives up the frame under way. Only what cleans up after it is still done.
    pub fn drop_request(&mut self) {
        self.receipt = None;
        for step in std::mem::take(&mut self.steps) {
            if let StompStep::Commit(actions) | StompStep::Abort(actions) = step {
                self.steps.push_back(StompStep::Abort(actions));
            }
        }
        if let Some(name) = self.new_queue.take() {
            self.steps.push_back(StompStep::Run(Operation::DeleteQueue { name, if_unused: true, if_empty: false }));
        }
    }

    /// The receipt of DISCONNECT must follow those of the earlier frames.
    pub fn await_confirms(&mut self) {
        self.steps.push_back(StompStep::AwaitConfirms(None));
    }

    /// Returns whether a transaction was open.
    pub fn abort_transactions(&mut self) -> bool {
        let count = self.steps.len();
        if let Some(transactions) = self.transactions.existing_mut() {
            self.steps.extend(transactions.end_all().map(StompStep::Abort));
        }
        self.steps.len() > count
    }
}

/// An exclusive queue belongs to the connection's present id, so a connection that has one cannot move.
fn choose_shard(first_use: FirstUse<'_>, connection: &mut StompResources, core: &ClientContext<'_>) {
    let id = connection.client.id();
    match connection.client.topology(core.catalog) {
        Ok(topology) => {
            let can_leave = core.catalog.exclusive_queues(id).next().is_none();
            connection.affinity.decide(can_leave.then_some(first_use), topology, id.shard);
        }
        Err(_) => connection.stay_on_shard(),
    }
}
