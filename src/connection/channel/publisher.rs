//! The publishing side of a channel: it checks a message, routes it, sends it to its queues and tracks its confirm.

use super::confirms::Confirms;
use super::reach::Reach;
use crate::catalog::Targets;
use crate::command::{Outbox, Sender, Ticket};
use crate::connection::Output;
use crate::connection::session::{Context, Session};
use crate::id::{ChannelId, Name, QueueHandle};
use crate::message::{DIRECT_REPLY_TO, Message};
use crate::protocol::{Method, Properties, Refusal, ReplyCode};
use crate::statistics::{Meter, SharedTraffic, Stat};

/// Where the last message went. The next one with the same address goes there too, until the catalog changes.
#[derive(Debug, Default)]
pub struct Route {
    /// `None` if the targets cannot be reused.
    catalog_version: Option<u64>,
    address: Vec<u8>,
    targets: Targets,
    exchange: SharedTraffic,
}

impl Route {
    #[inline(always)]
    pub fn find(
        &mut self,
        message: &Message,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<&[QueueHandle], Refusal> {
        let is_current = self.catalog_version == Some(context.catalog.version());
        if !is_current || self.address != message.address_bytes() || message.has_more_keys() {
            self.find_anew(message, session, context)?;
        }
        self.exchange.count(Stat::Publish, 1);
        self.exchange.count(Stat::Route, self.targets.queues().len() as u64);
        Ok(self.targets.queues())
    }

    fn find_anew(
        &mut self,
        message: &Message,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.catalog_version = None;
        let topology = session.topology(context.catalog)?;
        session.rights.check_publish(message, topology)?;
        self.exchange.follow(topology.route_published(message, &mut self.targets)?);
        self.catalog_version = Some(context.catalog.version()).filter(|_| !self.targets.depend_on_headers());
        message.address_bytes().clone_into(&mut self.address);
        context.outbox.charge(self.targets.effort());
        Ok(())
    }
}

/// Checks `user-id`, and fills in the address for a direct reply.
pub fn sign(message: Message, session: &Session, reply_queue: Option<&Name>) -> Result<Message, Refusal> {
    let (properties, user) = (message.properties(), &session.user);
    if let Some(claimed) = properties.user_id.filter(|claimed| *claimed != user.as_bytes() && !session.may_impersonate)
    {
        let claimed = String::from_utf8_lossy(claimed);
        let reason = format!("user_id property set to '{claimed}' but authenticated user was '{user}'");
        return Err(ReplyCode::PreconditionFailed.because(reason));
    }
    if properties.reply_to != Some(DIRECT_REPLY_TO.as_bytes()) {
        return Ok(message);
    }
    let queue =
        reply_queue.ok_or_else(|| ReplyCode::PreconditionFailed.because("fast reply consumer does not exist"))?;
    Ok(message.rewritten(message.address(), &Properties { reply_to: Some(queue.as_bytes()), ..properties }))
}

/// Whether verdicts on publishes may be ready, and whether the connection knows that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum News {
    None,
    Fresh,
    Reported,
}

#[derive(Debug)]
pub struct Publisher {
    pub channel: ChannelId,
    /// Present in confirm mode and in transactions.
    pub confirms: Option<Confirms>,
    news: News,
    pub reach: Reach,
    pub meter: Meter,
}

impl Publisher {
    pub fn new(channel: ChannelId, meter: Meter) -> Self {
        Self { channel, confirms: None, news: News::None, reach: Reach::default(), meter }
    }

    #[inline(always)]
    pub fn send(
        &mut self,
        message: Message,
        mandatory: bool,
        queues: &[QueueHandle],
        session: &mut Session,
        outbox: &mut Outbox,
    ) {
        self.meter.count(Stat::Publish, 1);
        match queues.len() as u64 {
            0 if mandatory => self.hand_back(&message, session),
            0 => self.meter.count(Stat::DropUnroutable, 1),
            count => self.meter.count(Stat::Route, count),
        }
        let number = self.confirms.as_ref().map(Confirms::next_number);
        let mut shards = 0;
        outbox.publish(message, queues, Ticket { sender: Sender::Channel(self.channel), number }, |shard, outbox| {
            shards += 1;
            self.reach.add(shard);
            if outbox.is_backed_up(shard) {
                session.held_back_by = Some(shard);
            }
        });
        if let Some(confirms) = &mut self.confirms {
            confirms.add(shards);
            if shards == 0 {
                self.note_verdict();
            }
        }
    }

    /// The queues of one shard have taken a publish, or refused it.
    #[inline]
    pub fn answered(&mut self, number: u64, taken: bool) {
        if let Some(confirms) = &mut self.confirms {
            confirms.answer(number, taken);
            self.note_verdict();
        }
    }

    #[inline]
    fn note_verdict(&mut self) {
        if self.news == News::None {
            self.news = News::Fresh;
        }
    }

    #[inline]
    pub fn take_news(&mut self) -> bool {
        let is_fresh = self.news == News::Fresh;
        if is_fresh {
            self.news = News::Reported;
        }
        is_fresh
    }

    pub fn send_confirms(&mut self, output: &mut Output) {
        self.news = News::None;
        let Some(confirms) = &mut self.confirms else { return };
        let before = confirms.decided();
        while let Some(verdict) = confirms.next_verdict() {
            output.method(self.channel.number, &verdict);
        }
        self.meter.count(Stat::Confirm, confirms.decided() - before);
    }

    /// Takes the verdicts on a transaction, of which the client hears only this.
    pub fn has_been_refused(&mut self) -> bool {
        let mut verdicts = std::iter::from_fn(|| self.confirms.as_mut()?.next_verdict());
        verdicts.any(|verdict| matches!(verdict, Method::BasicNack { .. }))
    }

    fn hand_back(&mut self, message: &Message, session: &mut Session) {
        let ((exchange, routing_key), code) = (message.address(), ReplyCode::NoRoute);
        // RabbitMQ counts a direct reply as routed even if nobody waits for it any more.
        if exchange.is_empty() && routing_key.starts_with(DIRECT_REPLY_TO.as_bytes()) {
            return;
        }
        self.meter.count(Stat::ReturnUnroutable, 1);
        let method =
            Method::BasicReturn { reply_code: code as u16, reply_text: code.name().as_bytes(), exchange, routing_key };
        session.output.message(self.channel.number, &method, message);
    }
}
