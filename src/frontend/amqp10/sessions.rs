//! A connection's sessions and links. This passes frames and commands to them, and closes what an error names.

mod performatives;

use std::collections::VecDeque;

use foldhash::HashMap;
use slab::Slab;
use wire::amqp10::{End, condition};

use super::Amqp10SessionFacts;
use super::context::{ConnectionResources, LinkContext};
use super::error::{Amqp10Error, Ending, ErrorScope, Result};
use super::link::{Link, LinkSide};
use super::session::Amqp10Session;
use crate::client::{ClientContext, SessionFacts};
use crate::command::{DeliveryRun, ToSession};
use crate::id::SessionId;
use crate::message::MessageBatch;

pub use performatives::FrameProgress;

/// An error that a method here returns closes the whole connection.
#[derive(Debug)]
pub struct Amqp10Sessions {
    pub connection: ConnectionResources,
    channel_max: u16,
    link_max: u16,
    sessions: HashMap<u16, Box<Amqp10Session>>,
    /// A link's number, which is also that of its session in the core, is its key plus one.
    links: Slab<Box<Link>>,
    /// The links that may have work to do, and those that may have outcomes to send.
    working: VecDeque<u16>,
    confirming: Vec<u16>,
    /// Messages that have been parsed and not yet published, each with its link and, unless it is settled, its id.
    batch: MessageBatch<(u16, Option<u32>)>,
}

fn key_of(link_number: u16) -> usize {
    usize::from(link_number).wrapping_sub(1)
}

impl Amqp10Sessions {
    pub fn new(connection: ConnectionResources, link_max: u16) -> Self {
        Self {
            connection,
            channel_max: 0,
            link_max,
            sessions: HashMap::default(),
            links: Slab::new(),
            working: VecDeque::new(),
            confirming: Vec::new(),
            batch: MessageBatch::default(),
        }
    }

    pub fn set_channel_max(&mut self, channel_max: u16) {
        self.channel_max = channel_max;
    }

    pub fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    pub fn can_migrate(&self) -> bool {
        self.connection.token_renewer.is_none() && self.links.iter().all(|(_, link)| link.can_migrate())
    }

    pub fn core_facts(&self) -> Vec<SessionFacts> {
        self.links.iter().filter(|(_, link)| link.is_open()).filter_map(|(_, link)| link.session.facts()).collect()
    }

    pub fn facts(&self) -> Vec<Amqp10SessionFacts> {
        let open = self.sessions.values().filter(|session| session.ending.is_none());
        let mut facts = Vec::from_iter(open.map(|session| {
            session.facts(session.links.values().filter_map(|number| self.links[key_of(*number)].facts()).collect())
        }));
        facts.sort_by_key(|session| session.channel);
        facts
    }

    /// Lets `act` work on a link, if that exists, and then deals with the consequences.
    #[inline(always)]
    fn with_link(
        &mut self,
        number: u16,
        core: &mut ClientContext<'_>,
        act: impl FnOnce(&mut Link, &mut LinkContext<'_, '_>) -> Result,
    ) -> Result {
        let Some(link) = self.links.get_mut(key_of(number)) else { return Ok(()) };
        let windows = &mut self.sessions.get_mut(&link.channel).expect("a session outlives its links").windows;
        let result = act(link, &mut LinkContext { connection: &mut self.connection, windows, core });
        self.review(number, result)
    }

    pub fn with_each_link(
        &mut self,
        core: &mut ClientContext<'_>,
        mut act: impl FnMut(&mut Link, &mut LinkContext<'_, '_>) -> Result,
    ) -> Result {
        let numbers = Vec::from_iter(self.links.iter().map(|(key, _)| key as u16 + 1));
        numbers.into_iter().map(|number| self.with_link(number, core, &mut act)).fold(Ok(()), Result::and)
    }

    /// Closes what the link's last action has made fail, and lists the link for whatever it has to do next.
    fn review(&mut self, number: u16, mut result: Result) -> Result {
        let link = &mut self.links[key_of(number)];
        let channel = link.channel;
        if let Some(refusal) = link.session.take_failure() {
            result = result.and(Err(refusal.into()));
        }
        if let Some(response) = link.management_node().and_then(|node| node.take_response()) {
            result = result.and(self.respond(number, response));
        }
        if let Err(error) = &result {
            self.links[key_of(number)].fail(error.clone(), &mut self.connection);
        }
        // The session goes first, so that a link which ends it sends no `detach`.
        let result = result.or_else(|error| self.fail_beyond_link(channel, error));
        self.list(number);
        result
    }

    fn fail_beyond_link(&mut self, channel: u16, error: Amqp10Error) -> Result {
        match error.scope() {
            ErrorScope::Link => {}
            ErrorScope::Session => self.end_session(channel, Ending::Error(error)),
            ErrorScope::Connection => return Err(error),
        }
        Ok(())
    }

    /// Hands a response of the management node to the link that is paired with that of the request.
    #[cold]
    fn respond(&mut self, requester: u16, response: Vec<u8>) -> Result {
        let requester = &self.links[key_of(requester)];
        let is_partner = |link: &Link| {
            link.name() == requester.name() && matches!(&link.side, LinkSide::Outgoing(it) if it.is_for_management())
        };
        let mut numbers = self.sessions[&requester.channel].links.values().copied();
        let Some(partner) = numbers.find(|number| is_partner(&self.links[key_of(*number)])) else {
            let reason = "the link for management requests has no link of the same name for the responses";
            return Err(ErrorScope::Link.error(condition::PRECONDITION_FAILED, reason));
        };
        if let LinkSide::Outgoing(link) = &mut self.links[key_of(partner)].side {
            link.add_response(response.into(), &mut self.connection.unsent_responses)?;
        }
        self.list(partner);
        Ok(())
    }

    fn list(&mut self, number: u16) {
        let Some(link) = self.links.get_mut(key_of(number)) else { return };
        let session = self.sessions.get_mut(&link.channel).expect("a session outlives its links");
        if link.is_gone() {
            let channel = link.channel;
            session.links.remove(&link.handle());
            if let LinkSide::Outgoing(outgoing) = &link.side {
                self.connection.unsent_responses.give_back(outgoing.response_bytes());
            }
            if link.listings.awaits_window {
                session.awaiting_window.retain(|other| *other != number);
            }
            self.links.remove(key_of(number));
            return self.finish_ending(channel);
        }
        if link.session.take_confirm_notice() {
            self.confirming.push(number);
        }
        if !link.listings.has_work && link.has_work(&session.windows, &self.connection) {
            link.listings.has_work = true;
            self.working.push_back(number);
        }
        if !session.windows.is_open()
            && matches!(&link.side, LinkSide::Outgoing(it) if it.has_frame())
            && !std::mem::replace(&mut link.listings.awaits_window, true)
        {
            session.awaiting_window.push_back(number);
        }
    }

    /// Begins to end a session, unless it is ending already.
    fn end_session(&mut self, channel: u16, ending: Ending) {
        let Some(session) = self.sessions.get_mut(&channel).filter(|session| session.ending.is_none()) else { return };
        if let Ending::Error(error) = &ending {
            self.connection.log_closing("session", &error.to_string());
        }
        session.ending = Some(ending);
        for number in Vec::from_iter(session.links.values().copied()) {
            self.links[key_of(number)].close_silently();
            self.list(number);
        }
        self.finish_ending(channel);
    }

    /// Sends `end` once the session's links have closed, and drops the session once both peers have sent theirs.
    fn finish_ending(&mut self, channel: u16) {
        let Some(session) = self.sessions.get_mut(&channel).filter(|session| session.links.is_empty()) else { return };
        let Some(ending) = &session.ending else { return };
        let is_silent = matches!(ending, Ending::Silent);
        if !is_silent && !std::mem::replace(&mut session.has_sent_end, true) {
            self.connection.send(channel, &End { error: ending.error() });
        }
        if is_silent || session.has_received_end {
            self.sessions.remove(&channel);
        }
    }

    /// The connection closes.
    pub fn end_all(&mut self) {
        for channel in Vec::from_iter(self.sessions.keys().copied()) {
            self.end_session(channel, Ending::Silent);
        }
        // Links that were ending already may have waited for a throttle.
        self.list_all();
    }

    pub fn list_all(&mut self) {
        for key in 0..self.links.capacity().min(u16::MAX.into()) {
            self.list(key as u16 + 1);
        }
    }

    pub fn drop_sessions(&mut self) {
        debug_assert!(!self.has_links(), "links close before their sessions go");
        self.sessions.clear();
    }

    /// A throttle on this link may have ended.
    pub fn resume(&mut self, link: SessionId) {
        self.list(link.number);
    }

    #[inline(always)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, core: &mut ClientContext<'_>) -> Result {
        self.with_link(
            run.session.number,
            core,
            #[inline(always)]
            |link, context| {
                if let LinkSide::Outgoing(outgoing) = &mut link.side
                    && link.session.id() == run.session
                {
                    outgoing.deliver(run, &mut link.session, context);
                }
                Ok(())
            },
        )
    }

    /// A link closes only when no delivery or answer is under way, so a command that misses it is at most a confirm.
    #[inline]
    pub fn handle(&mut self, to: SessionId, command: ToSession, core: &mut ClientContext<'_>) -> Result {
        let Some(link) = self.links.get_mut(key_of(to.number)).filter(|link| link.session.id() == to) else {
            return Ok(());
        };
        let ToSession::Confirm { number, taken } = command else {
            return self.with_link(to.number, core, |link, context| link.take_command(command, context));
        };
        link.session.note_confirm(number.get(), taken);
        if link.session.take_confirm_notice() {
            self.confirming.push(to.number);
        }
        Ok(())
    }

    /// The back end has accepted the token that a management link has brought.
    pub fn finish_token_renewal(&mut self, core: &mut ClientContext<'_>) -> Result {
        let renewer = self.connection.token_renewer.take();
        self.with_each_link(core, |link, _| {
            if Some(link.session.id()) == renewer
                && let Some(node) = link.management_node()
            {
                node.finish_token_renewal();
            }
            Ok(())
        })
    }

    pub fn has_work(&self) -> bool {
        !self.working.is_empty()
    }

    /// Lets the next link work, until the outbox's effort has reached `until`.
    pub fn work_on_next(&mut self, until: usize, core: &mut ClientContext<'_>) -> Result {
        let Some(number) = self.working.pop_front() else { return Ok(()) };
        if let Some(link) = self.links.get_mut(key_of(number)) {
            link.listings.has_work = false;
        }
        self.work_on(number, until, core)
    }

    fn work_on(&mut self, number: u16, until: usize, core: &mut ClientContext<'_>) -> Result {
        core.outbox.charge(1);
        self.with_link(number, core, |link, context| {
            while link.has_work(context.windows, context.connection) {
                link.step(context)?;
                context.core.outbox.charge(1);
                let has_response = link.management_node().is_some_and(|node| node.has_response());
                if has_response || context.core.outbox.effort() >= until {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Gives the links that have a job their steps in turn, until the outbox's effort has reached `until`.
    pub fn do_jobs(&mut self, until: usize, core: &mut ClientContext<'_>) -> Result {
        while let most @ 1.. = until.saturating_sub(core.outbox.effort())
            && let Some(number) = self.connection.client.next_due_job()
        {
            core.outbox.charge(1);
            self.with_link(number, core, |link, context| link.work(most, context))?;
        }
        Ok(())
    }

    pub fn send_outcomes(&mut self) {
        for number in self.confirming.drain(..) {
            if let Some(link) = self.links.get_mut(key_of(number)) {
                link.send_outcomes(&mut self.connection);
            }
        }
    }

    /// The output is no longer congested. A link whose deliveries wait for the window returns its credit later.
    pub fn return_byte_credit(&mut self, core: &mut ClientContext<'_>) {
        self.connection.client.stop_withholding_credit();
        for (_, link) in &mut self.links {
            if matches!(&link.side, LinkSide::Outgoing(it) if !it.has_unsent()) {
                link.session.return_all_byte_credit(&mut self.connection.client, core.outbox);
            }
        }
    }
}
