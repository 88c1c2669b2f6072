//! The life of one link: it attaches, passes frames and deliveries to its incoming or outgoing side, and detaches.
//!
//! A link that closes first works off the publishes and settlements that it has taken. So a client that sends and then
//! detaches at once loses nothing.

use wire::amqp10::{Attach, Detach, Flow, Role, SenderSettleMode, Transfer, condition};

use super::LinkFacts;
use super::address::Address;
use super::context::{ConnectionResources, LinkContext};
use super::error::{Amqp10Error, Ending, ErrorScope, Result};
use super::incoming::{IncomingLink, LinkPublisher, LinkTarget};
use super::link_setup::{LinkNode, LinkSetup, address_in, size_limit_in};
use super::management::ManagementNode;
use super::outgoing::{LinkSource, OutgoingLink};
use super::session::SessionWindows;
use crate::catalog::Topology;
use crate::client::{Completion, Operation, Session, SessionEvent};
use crate::command::ToSession;
use crate::id::{Millis, Name, QueueHandle};
use crate::refusal::Refusal;

#[derive(Debug)]
pub enum LinkSide {
    Incoming(IncomingLink),
    Outgoing(OutgoingLink),
}

#[derive(Debug)]
enum LinkPhase {
    Attaching(Box<LinkSetup>),
    Attached,
    /// The session is to close, once the link's temporary queue has been deleted.
    Releasing,
    ClosingSession,
    AwaitingDetach,
    Gone,
}

/// The connection's lists that a link is in.
#[derive(Debug, Default)]
pub struct LinkListings {
    pub has_work: bool,
    pub awaits_window: bool,
}

#[derive(Debug)]
pub struct Link {
    pub channel: u16,
    pub session: Session,
    pub side: LinkSide,
    pub listings: LinkListings,
    phase: LinkPhase,
    /// If this is present, the link takes no more transfers and flows.
    ending: Option<Ending>,
    /// The field `closed` of the client's `detach`, once that has come.
    peer_detach: Option<bool>,
    /// A queue that is deleted with the link.
    temporary_queue: Option<Name>,
    /// The queue that an incoming link is attached to.
    target_queue: Option<QueueHandle>,
    /// What does not change, as an operator is shown it.
    facts: LinkFacts,
}

impl Link {
    pub fn new(channel: u16, attach: &Attach<'_>, encoded: &[u8], session: Session) -> Self {
        let (role, side) = match attach.role {
            Role::Sender => {
                let target = LinkTarget::Publisher(LinkPublisher::new(None, None));
                let link = IncomingLink::new(attach.handle, attach.initial_delivery_count.unwrap_or(0), target);
                (Role::Receiver, LinkSide::Incoming(link))
            }
            Role::Receiver => (Role::Sender, LinkSide::Outgoing(OutgoingLink::new(attach))),
        };
        let facts = LinkFacts {
            handle: attach.handle,
            name: attach.name.into(),
            role,
            address: address_in(attach).map(Into::into),
            queue: None,
            settle_mode: attach.snd_settle_mode,
            max_message_size: size_limit_in(attach),
            delivery_count: 0,
            credit: 0,
            unsettled: 0,
            session: session.id(),
        };
        Self {
            channel,
            session,
            side,
            listings: LinkListings::default(),
            phase: LinkPhase::Attaching(LinkSetup::new(encoded).into()),
            ending: None,
            peer_detach: None,
            temporary_queue: None,
            target_queue: None,
            facts,
        }
    }

    pub fn plan(&mut self, attach: &Attach<'_>, topology: &Topology, now: Millis) -> Result {
        if let LinkPhase::Attaching(setup) = &mut self.phase { setup.plan(attach, topology, now) } else { Ok(()) }
    }

    pub fn handle(&self) -> u32 {
        self.facts.handle
    }

    pub fn name(&self) -> &str {
        &self.facts.name
    }

    /// `None` unless the link is attached.
    pub fn facts(&self) -> Option<LinkFacts> {
        let mut facts = self.is_open().then(|| LinkFacts { session: self.session.id(), ..self.facts.clone() })?;
        match &self.side {
            LinkSide::Incoming(link) => link.describe(&mut facts),
            LinkSide::Outgoing(link) => link.describe(&mut facts),
        }
        Some(facts)
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, LinkPhase::Attached) && self.ending.is_none()
    }

    /// Whether the link still passes on the client's outcomes.
    #[inline(always)]
    pub fn takes_outcomes(&self) -> bool {
        matches!(self.phase, LinkPhase::Attached)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.phase, LinkPhase::Gone)
    }

    pub fn has_peer_detached(&self) -> bool {
        self.peer_detach.is_some()
    }

    /// Whether no queue knows the link, and nothing is under way on it.
    pub fn can_migrate(&self) -> bool {
        let is_idle = match &self.side {
            LinkSide::Incoming(link) => matches!(link.target, LinkTarget::Management(_)) && !link.has_waiting(),
            LinkSide::Outgoing(link) => link.is_for_management(),
        };
        self.is_open() && is_idle && !self.session.is_busy()
    }

    pub fn management_node(&mut self) -> Option<&mut ManagementNode> {
        if let LinkSide::Incoming(IncomingLink { target: LinkTarget::Management(node), .. }) = &mut self.side {
            Some(node)
        } else {
            None
        }
    }

    pub fn take_flow(&mut self, flow: &Flow<'_>) {
        match &mut self.side {
            LinkSide::Incoming(link) => link.take_flow(flow),
            LinkSide::Outgoing(link) => link.take_flow(flow),
        }
    }

    pub fn take_transfer(
        &mut self,
        transfer: &Transfer<'_>,
        payload: &[u8],
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        match &mut self.side {
            _ if self.ending.is_some() => Ok(()),
            LinkSide::Incoming(link) => link.take_transfer(transfer, payload, &mut self.session, context),
            LinkSide::Outgoing(_) => {
                Err(ErrorScope::Session.error(condition::ILLEGAL_STATE, "a receiver has sent a transfer"))
            }
        }
    }

    pub fn take_detach(&mut self, detach: &Detach<'_>) {
        self.peer_detach = Some(detach.closed);
        self.ending.get_or_insert(Ending::Requested);
        if let LinkPhase::AwaitingDetach = self.phase {
            self.phase = LinkPhase::Gone;
        }
    }

    /// Begins to detach the link with an error. What the client has sent after the cause of that is dropped.
    pub fn fail(&mut self, error: Amqp10Error, connection: &mut ConnectionResources) {
        self.drop_waiting(connection);
        if matches!(self.ending, None | Some(Ending::Requested)) {
            if error.scope() == ErrorScope::Link {
                connection.log_closing("link", &error.to_string());
            }
            self.ending = Some(Ending::Error(error));
        }
    }

    /// Begins to close the link because its session ends.
    pub fn close_silently(&mut self) {
        self.ending = Some(Ending::Silent);
        if let LinkPhase::AwaitingDetach = self.phase {
            self.phase = LinkPhase::Gone;
        }
    }

    pub fn drop_waiting(&mut self, connection: &mut ConnectionResources) {
        if let LinkSide::Incoming(link) = &mut self.side {
            link.drop_waiting(connection);
        }
    }

    /// Fails if the link's target queue has been deleted.
    pub fn check_target(&self, topology: &Topology) -> Result {
        match (self.target_queue, &self.facts.queue) {
            (Some(handle), Some(name)) if topology.find_queue(name.as_bytes()).is_none_or(|it| it.handle != handle) => {
                Err(self.queue_deleted())
            }
            _ => Ok(()),
        }
    }

    fn queue_deleted(&self) -> Amqp10Error {
        let reason =
            format!("queue '{}' has been deleted, or is down", self.facts.queue.as_deref().unwrap_or_default());
        ErrorScope::Link.error(condition::RESOURCE_DELETED, reason)
    }

    /// Whether [`Link::step`] has something to do.
    #[inline]
    pub fn has_work(&self, windows: &SessionWindows, connection: &ConnectionResources) -> bool {
        !self.session.is_busy()
            && match (&self.phase, &self.side) {
                (LinkPhase::Attached, LinkSide::Incoming(link)) => {
                    link.has_work(&self.session, connection) || self.ending.is_some() && !link.has_waiting()
                }
                (LinkPhase::Attached, LinkSide::Outgoing(link)) => self.ending.is_some() || link.has_work(windows),
                (LinkPhase::Attaching(_) | LinkPhase::Releasing, _) => true,
                _ => false,
            }
    }

    pub fn step(&mut self, context: &mut LinkContext<'_, '_>) -> Result {
        let is_ending = self.ending.is_some();
        match (&mut self.phase, &mut self.side) {
            (LinkPhase::Attaching(setup), _) => match &self.ending {
                Some(Ending::Silent) => self.phase = LinkPhase::Releasing,
                Some(Ending::Error(_)) => {
                    let result = setup.send_refusal(context);
                    self.phase = LinkPhase::Releasing;
                    return result;
                }
                _ => match setup.next_operation() {
                    Some(operation) => return self.start(operation, context),
                    None => return self.finish_attaching(context),
                },
            },
            (LinkPhase::Attached, LinkSide::Incoming(link)) if is_ending && !link.has_waiting() => {
                link.drop_partial(context.connection);
                self.phase = LinkPhase::Releasing;
            }
            (LinkPhase::Attached, LinkSide::Incoming(link)) => return link.step(&mut self.session, context),
            (LinkPhase::Attached, LinkSide::Outgoing(link)) if is_ending => {
                link.send_back_held();
                if link.settlements.has_waiting() {
                    return link.settlements.settle_next(&mut self.session, context);
                }
                // The session closes in the same step, so that no delivery can come in between.
                self.close_session(context);
            }
            (LinkPhase::Attached, LinkSide::Outgoing(link)) => return link.step(&mut self.session, context),
            (LinkPhase::Releasing, _) => self.close_session(context),
            _ => {}
        }
        Ok(())
    }

    fn close_session(&mut self, context: &mut LinkContext<'_, '_>) {
        self.phase = LinkPhase::Releasing;
        let client = &mut context.connection.client;
        if let Some(name) = self.temporary_queue.take() {
            // If this is refused, the queue still goes with its connection, to which it is exclusive.
            _ = self.session.start(
                Operation::DeleteQueue { name, if_unused: false, if_empty: false },
                client,
                context.core,
            );
        } else {
            self.phase = LinkPhase::ClosingSession;
            self.session.close(client);
        }
    }

    fn start(&mut self, operation: Operation, context: &mut LinkContext<'_, '_>) -> Result {
        let result = self.session.start(operation, &mut context.connection.client, context.core);
        self.follow(result, context)
    }

    fn finish_attaching(&mut self, context: &mut LinkContext<'_, '_>) -> Result {
        let LinkPhase::Attaching(setup) = &self.phase else { return Ok(()) };
        let node = self.session.reply_queue().cloned().map_or_else(|| setup.node.clone(), LinkNode::Queue);
        if let LinkNode::Queue(name) = &node {
            self.facts.queue = Some(name.clone());
            self.facts.address.get_or_insert_with(|| Address::of_queue(name).into());
        }
        match &mut self.side {
            LinkSide::Outgoing(link) => {
                let consumer_tag = self.facts.handle.to_string().as_str().into();
                self.facts.settle_mode = link.set_source(match node {
                    LinkNode::Queue(name) => LinkSource::Queue { name, consumer_tag, is_stream: setup.reads_stream() },
                    _ => LinkSource::Management,
                });
            }
            LinkSide::Incoming(link) => {
                self.facts.max_message_size = Some(context.core.settings.body_bytes);
                link.target = match node {
                    LinkNode::Management => {
                        self.facts.settle_mode = SenderSettleMode::Settled;
                        LinkTarget::Management(ManagementNode::default())
                    }
                    LinkNode::Queue(name) => {
                        self.target_queue =
                            Some(context.connection.client.topology(context.core.catalog)?.queue(&name)?.handle);
                        LinkTarget::Publisher(LinkPublisher::new(Some(Name::default()), Some(name)))
                    }
                    LinkNode::Exchange { name, key } => LinkTarget::Publisher(LinkPublisher::new(Some(name), key)),
                    LinkNode::Anonymous | LinkNode::NewQueue => LinkTarget::Publisher(LinkPublisher::new(None, None)),
                };
            }
        }
        setup.send_answer(self.facts.address.as_deref(), self.facts.settle_mode, context)?;
        self.phase = LinkPhase::Attached;
        Ok(())
    }

    /// Takes any command from a queue or the catalog, except a delivery and a throttle.
    pub fn take_command(&mut self, command: ToSession, context: &mut LinkContext<'_, '_>) -> Result {
        match self.session.handle(command, &mut context.connection.client, context.core) {
            Ok(Some(SessionEvent::Completed(completion))) => self.follow(Ok(Some(completion)), context),
            Ok(Some(SessionEvent::Cancelled { .. })) if self.ending.is_none() => Err(self.queue_deleted()),
            Ok(Some(SessionEvent::Drained { .. })) => {
                if let LinkSide::Outgoing(link) = &mut self.side {
                    link.note_drained();
                }
                Ok(())
            }
            result => self.follow(result.map(|_| None), context),
        }
    }

    /// Does the step of its session's job that is due.
    pub fn work(&mut self, most: usize, context: &mut LinkContext<'_, '_>) -> Result {
        let completion = self.session.work(most, &mut context.connection.client, context.core.outbox);
        self.follow(Ok(completion), context)
    }

    /// Goes on with what the session has done.
    fn follow(
        &mut self,
        result: std::result::Result<Option<Completion>, Refusal>,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        match (&mut self.phase, &mut self.side, result) {
            (_, _, Ok(Some(Completion::Closed))) => self.finish_closing(context),
            (LinkPhase::Attaching(setup), _, result) => {
                if let (Some(Completion::Queue { name, .. }), LinkNode::NewQueue) = (result?, &setup.node) {
                    self.temporary_queue = Some(name.clone());
                    setup.node = LinkNode::Queue(name);
                }
            }
            (LinkPhase::Attached, LinkSide::Outgoing(link), result) => {
                if let Some(Completion::Queue { messages, .. }) = result? {
                    link.send_flow(messages, context);
                }
            }
            (LinkPhase::Attached, LinkSide::Incoming(link), result) => match &mut link.target {
                LinkTarget::Publisher(publisher) => {
                    publisher.finish_publish(result.map(drop), &mut self.session, context)?
                }
                LinkTarget::Management(node) => node.follow(result, context)?,
            },
            _ => {}
        }
        Ok(())
    }

    pub fn send_outcomes(&mut self, connection: &mut ConnectionResources) {
        if let LinkSide::Incoming(IncomingLink { target: LinkTarget::Publisher(publisher), .. }) = &mut self.side
            && !matches!(self.phase, LinkPhase::AwaitingDetach | LinkPhase::Gone)
        {
            publisher.send_outcomes(&mut self.session, self.channel, connection);
        }
    }

    fn finish_closing(&mut self, context: &mut LinkContext<'_, '_>) {
        self.send_outcomes(context.connection);
        self.phase = LinkPhase::Gone;
        if let Some(ending @ (Ending::Requested | Ending::Error(_))) = &self.ending {
            context.send(&Detach {
                handle: self.handle(),
                closed: self.peer_detach.unwrap_or(true),
                error: ending.error(),
            });
            if self.peer_detach.is_none() {
                self.phase = LinkPhase::AwaitingDetach;
            }
        }
    }
}
