//! Checks each frame of an open connection, and carries it out or makes its steps.

use wire::stomp::{Command, Frame, Version};
use wire::value::TableBuf;

use super::StompSession;
use super::steps::StompStep;
use crate::catalog::Destination;
use crate::client::{BindingRequest, ClientContext, ConsumerOptions, Operation, PrefetchScope};
use crate::command::Settlement;
use crate::frontend::stomp::acknowledgement::StompAcknowledgement;
use crate::frontend::stomp::declaration::{
    SUBSCRIPTION_QUEUE_PREFIX, consumer_arguments, durability, queue_declaration, subscription_queue,
};
use crate::frontend::stomp::destination::StompDestination;
use crate::frontend::stomp::error::{Result, StompError, excerpt};
use crate::frontend::stomp::headers::RequestHeaders;
use crate::frontend::stomp::resources::{ReceiptId, StompResources};
use crate::frontend::stomp::subscriptions::{AckMode, consumer_tag_in, subscription_name};
use crate::frontend::stomp::transactions::FrameAction;
use crate::id::Name;
use crate::limits;

impl StompSession {
    /// Takes any frame except DISCONNECT, and works on it until the outbox's effort has reached `until`. The session must
    /// not be busy. A frame that fails with an error which leaves the connection open has had no effect.
    pub fn take_request(
        &mut self,
        frame: Frame<'_>,
        until: usize,
        connection: &mut StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        debug_assert!(!self.is_busy(), "a frame waits until the one before it is done");
        self.plan(frame, until, connection, core).inspect_err(|_| self.drop_request())?;
        self.send_due_receipts(connection);
        self.take_steps(until, connection, core)
    }

    fn plan(
        &mut self,
        frame: Frame<'_>,
        until: usize,
        connection: &mut StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        let headers = &RequestHeaders::of(frame, self.terms.version);
        let command = frame.command();
        if command == Some(Command::Send) {
            return self.plan_send(headers, frame.body, connection, core);
        }
        self.receipt = headers.get("receipt").map(ReceiptId::from);
        match command {
            Some(Command::Ack) => self.acknowledge(headers, Settlement::Ack, until, connection, core),
            Some(Command::Nack) => {
                let requeues = headers.flag("requeue").unwrap_or(connection.settings.nack_requeues);
                let settlement = if requeues { Settlement::Requeue { has_failed: false } } else { Settlement::Discard };
                self.acknowledge(headers, settlement, until, connection, core)
            }
            Some(Command::Subscribe) => self.plan_subscription(headers, connection, core),
            Some(Command::Unsubscribe) => self.plan_unsubscribing(headers),
            Some(Command::Begin) => {
                if let Some(former) =
                    self.transactions.get().begin(transaction_in(headers)?, core.settings.body_bytes)?
                {
                    self.steps.push_back(StompStep::Abort(former));
                }
                Ok(())
            }
            Some(Command::Commit) => self.plan_commit(transaction_in(headers)?),
            Some(Command::Abort) => {
                self.steps.push_back(StompStep::Abort(self.transactions.get().end(transaction_in(headers)?)?));
                Ok(())
            }
            Some(Command::Connect | Command::Stomp) => {
                Err(StompError::fatal("Illegal command", "the client has logged in already"))
            }
            _ => {
                let detail = format!("'{}' is no command that a client can send", excerpt(frame.command_name()));
                Err(StompError::bad_request("Bad command", detail))
            }
        }
    }

    fn acknowledge(
        &mut self,
        headers: &RequestHeaders<'_>,
        settlement: Settlement,
        until: usize,
        connection: &mut StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        let header = if self.terms.version == Version::V1_2 { "id" } else { "message-id" };
        let missing = || StompError::bad_request("Missing header", format!("the frame needs the header '{header}'"));
        let message_id = headers.get(header).ok_or_else(missing)?;
        let (consumer_tag, ack_mode, delivery_tag) = self.subscriptions.find_delivery(header, message_id)?;
        let cumulative_for = (ack_mode == AckMode::Client).then(|| consumer_tag.clone());
        let action = FrameAction::Settle(StompAcknowledgement { cumulative_for, delivery_tag, settlement });
        match headers.name("transaction")? {
            Some(transaction) => self.transactions.get().hold(transaction, action),
            None => self.act(action, until, connection, core),
        }
    }

    /// The receipt of a COMMIT waits for the confirms of the transaction's messages.
    fn plan_commit(&mut self, transaction: &str) -> Result {
        self.steps.push_back(StompStep::Commit(self.transactions.get().end(transaction)?));
        if let Some(receipt) = self.receipt.take() {
            self.track_confirms()?;
            self.confirm_receipts.get().begin_commit();
            self.steps.push_back(StompStep::AwaitConfirms(Some(receipt)));
        }
        Ok(())
    }

    /// The consumer starts last, so that the receipt can precede its first message.
    fn plan_subscription(
        &mut self,
        headers: &RequestHeaders<'_>,
        connection: &StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        check_durable_has_id(headers)?;
        let destination = StompDestination::in_headers(headers)?;
        let (tag, ack_mode) = (consumer_tag_in(headers)?, AckMode::in_headers(headers)?);
        let arguments = consumer_arguments(headers)?;
        // As in RabbitMQ, the count also holds for the connection's later subscriptions that give none.
        if let Some(count) = headers.number::<u32>("prefetch-count")? {
            let count = count.try_into().unwrap_or(u16::MAX);
            self.steps.push_back(StompStep::Run(Operation::SetPrefetch { count, scope: PrefetchScope::EachConsumer }));
        }
        let queue = match destination.route(&connection.settings) {
            ("", queue) => {
                self.plan_declaration(&destination, durability(headers), headers, connection, core)?;
                queue.into()
            }
            (exchange, key) => {
                let name = subscription_queue(key, headers)?;
                let name = name.unwrap_or_else(|| core.names.generate(SUBSCRIPTION_QUEUE_PREFIX));
                let declaration = queue_declaration(name.clone(), &destination, durability(headers), headers)?;
                self.steps.push_back(StompStep::Run(Operation::DeclareQueue(declaration)));
                self.steps.push_back(StompStep::Run(Operation::Bind(BindingRequest {
                    source: exchange.into(),
                    destination: Destination::Queue(name.clone()),
                    key: key.into(),
                    arguments: TableBuf::default(),
                })));
                name
            }
        };
        let topic = if let StompDestination::Topic(key) = &destination { Some(Name::from(&**key)) } else { None };
        self.subscriptions.add(tag.clone(), ack_mode, topic, self.terms.version)?;
        let no_ack = ack_mode == AckMode::Auto;
        self.steps.push_back(StompStep::Consume(ConsumerOptions {
            tag,
            queue,
            no_ack,
            arguments,
            ..Default::default()
        }));
        Ok(())
    }

    /// As in RabbitMQ, the subscription's unacknowledged messages stay with the connection.
    fn plan_unsubscribing(&mut self, headers: &RequestHeaders<'_>) -> Result {
        check_durable_has_id(headers)?;
        let tag = consumer_tag_in(headers)?;
        let subscription = self.subscriptions.get(&tag).ok_or_else(|| {
            let detail = format!("there is no subscription '{}'", excerpt(subscription_name(&tag).as_bytes()));
            StompError::bad_request("No subscription found", detail)
        })?;
        self.steps.push_back(StompStep::Run(Operation::Cancel { tag }));
        if let Some(topic) = subscription.topic.as_ref().filter(|_| durability(headers) == Some(true))
            && let Some(name) = subscription_queue(topic, headers)?
        {
            self.steps.push_back(StompStep::Run(Operation::DeleteQueue { name, if_unused: false, if_empty: false }));
        }
        Ok(())
    }

    /// The queue behind a `/queue/` destination, unless the connection has declared it and it is still there.
    #[inline]
    pub(super) fn undeclared_queue<'a>(
        &self,
        destination: &'a StompDestination<'_>,
        connection: &StompResources,
        core: &ClientContext<'_>,
    ) -> Option<&'a str> {
        let StompDestination::Queue(name) = destination else { return None };
        let is_there = self.declared.existing().is_some_and(|declared| declared.contains(name.as_bytes()))
            && connection.client.topology(core.catalog).is_ok_and(|it| it.find_queue(name.as_bytes()).is_some());
        (!is_there).then_some(name)
    }

    pub(super) fn plan_declaration(
        &mut self,
        destination: &StompDestination<'_>,
        durable: Option<bool>,
        headers: &RequestHeaders<'_>,
        connection: &StompResources,
        core: &ClientContext<'_>,
    ) -> Result {
        let Some(name) = self.undeclared_queue(destination, connection, core).map(Name::from) else { return Ok(()) };
        let declaration = queue_declaration(name.clone(), destination, durable, headers)?;
        self.steps.push_back(StompStep::Run(Operation::DeclareQueue(declaration)));
        let declared = self.declared.get();
        if declared.len() >= limits::STOMP_DECLARED_QUEUES {
            declared.clear();
        }
        declared.insert(name);
        Ok(())
    }
}

fn transaction_in<'a>(headers: &'a RequestHeaders<'_>) -> Result<&'a str> {
    let missing = || StompError::bad_request("Missing transaction", "the frame needs the header 'transaction'");
    headers.name("transaction")?.ok_or_else(missing)
}

fn check_durable_has_id(headers: &RequestHeaders<'_>) -> Result {
    if durability(headers) == Some(true) && headers.get("id").is_none() {
        return Err(StompError::bad_request("Missing Header", "a durable subscription needs the header 'id'"));
    }
    Ok(())
}
