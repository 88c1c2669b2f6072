//! Carries out the management requests of one link, one at a time.

use std::collections::VecDeque;

use wire::amqp10::{DeliveryState, Sections, Value, ValueBuf, condition};

use super::request::{self, ManagementRequest};
use super::response::ManagementResponse;
use crate::auth::BackendRequest;
use crate::client::{Completion, Operation, Session};
use crate::frontend::amqp10::context::{ConnectionResources, LinkContext};
use crate::frontend::amqp10::error::{ErrorScope, Result};
use crate::frontend::amqp10::incoming::disposition;
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

/// The requests whose refusals get other statuses than those of the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RequestKind {
    DeclareQueue,
    Bind,
    Unbind,
    Other,
}

#[derive(Debug, Default)]
pub struct ManagementNode {
    waiting: VecDeque<Box<[u8]>>,
    /// The `message-id` and the kind of the request that is under way.
    current: Option<(ValueBuf, RequestKind)>,
    /// An encoded response that has yet to be handed to the paired link.
    response: Option<Vec<u8>>,
}

impl ManagementNode {
    pub fn take_request(
        &mut self,
        encoded: &[u8],
        unsettled_id: Option<u32>,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        if encoded.len() > limits::REQUEST_BYTES {
            let reason = format!("a management request may have {} bytes", limits::REQUEST_BYTES);
            return Err(ErrorScope::Link.error(condition::MESSAGE_SIZE_EXCEEDED, reason));
        }
        context.connection.deferred_bytes += encoded.len();
        self.waiting.push_back(encoded.into());
        if let Some(id) = unsettled_id {
            context.send(&disposition(id, id, DeliveryState::Accepted));
        }
        Ok(())
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn drop_waiting(&mut self, connection: &mut ConnectionResources) {
        connection.deferred_bytes -= self.waiting.drain(..).map(|request| request.len()).sum::<usize>();
    }

    pub fn has_response(&self) -> bool {
        self.response.is_some()
    }

    pub fn take_response(&mut self) -> Option<Vec<u8>> {
        self.response.take()
    }

    pub fn start_next(&mut self, session: &mut Session, context: &mut LinkContext<'_, '_>) -> Result {
        let Some(encoded) = self.waiting.pop_front() else { return Ok(()) };
        context.connection.deferred_bytes -= encoded.len();
        context.core.outbox.charge(16 + encoded.len() / 64);
        let sections = Sections::split_in_any_order(&encoded).map_err(Refusal::from)?;
        let properties = sections.properties().map_err(Refusal::from)?;
        let body = sections.body_values().next().unwrap_or(Ok(Value::Null)).map_err(Refusal::from)?;
        let (verb, target) = (properties.subject.unwrap_or_default(), properties.to.unwrap_or_default());
        let client = &mut context.connection.client;
        let parsed = match properties.reply_to {
            Some("$me") => request::parse(verb, target, body, client.topology(context.core.catalog)?),
            _ => Err(request::bad("reply-to must be $me")),
        };
        let kind = match parsed {
            Ok(ManagementRequest::Operation(Operation::DeclareQueue(_))) => RequestKind::DeclareQueue,
            Ok(ManagementRequest::Operation(Operation::Bind(_))) => RequestKind::Bind,
            Ok(ManagementRequest::Operation(Operation::Unbind(_))) => RequestKind::Unbind,
            _ => RequestKind::Other,
        };
        self.current = Some((ValueBuf::of(&properties.message_id), kind));
        match parsed {
            Ok(ManagementRequest::Operation(operation)) => {
                let result = session.start(operation, client, context.core);
                self.follow(result, context)?;
            }
            Ok(ManagementRequest::RenewToken(token)) if client.has_token() => {
                context.core.settings.login.ask_backends(BackendRequest::RefreshToken(client.id(), token.to_vec()));
                context.connection.token_renewer = Some(session.id());
            }
            Ok(ManagementRequest::RenewToken(secret)) => {
                let refused =
                    |refusal: Refusal| ErrorScope::Connection.error(condition::UNAUTHORIZED_ACCESS, refusal.reason);
                client.update_secret(secret, context.core.catalog).map_err(refused)?;
                self.finish_token_renewal();
            }
            Err(response) => self.respond(&response),
        }
        Ok(())
    }

    pub fn finish_token_renewal(&mut self) {
        self.respond(&ManagementResponse::no_content());
    }

    /// Responds if the operation of the current request has ended.
    pub fn follow(
        &mut self,
        result: std::result::Result<Option<Completion>, Refusal>,
        context: &LinkContext<'_, '_>,
    ) -> Result {
        let (catalog, own_node) = (context.core.catalog, &context.core.settings.node_name);
        let response = result.transpose().map(|completion| match completion? {
            Completion::Queue { name, messages, consumers, is_new } => {
                let queue = context.connection.client.topology(catalog)?.queue(&name)?;
                Ok(ManagementResponse::queue(
                    if is_new { 201 } else { 200 },
                    queue,
                    (messages, consumers),
                    catalog,
                    own_node,
                ))
            }
            Completion::Purged { messages } | Completion::Deleted { messages } => {
                Ok(ManagementResponse::message_count(messages))
            }
            _ => Ok(ManagementResponse::no_content()),
        });
        if let Some(response) = response {
            self.respond(&response.or_else(|refusal| self.response_to(refusal))?);
        }
        Ok(())
    }

    /// Gives RabbitMQ's status for a refusal. A missing permission ends the session instead.
    fn response_to(&self, refusal: Refusal) -> Result<ManagementResponse> {
        use RefusalKind::*;
        let status = match (refusal.kind, self.current.as_ref().map(|(_, kind)| *kind)) {
            (NotPermitted | NotAllowed | Disconnected, _) => return Err(refusal.into()),
            (NotFound, Some(RequestKind::Unbind)) => return Ok(ManagementResponse::no_content()),
            (NotFound, Some(RequestKind::Bind)) => 400,
            (NotFound, _) => 404,
            (AccessRefused | OverLimit | OverQuota, _) => 403,
            (Inequivalent, _) | (Invalid | Conflict, Some(RequestKind::DeclareQueue)) => 409,
            (Unavailable | Internal, _) => 503,
            (Locked | Invalid | Conflict | Unsupported | Malformed, _) => 400,
        };
        Ok(ManagementResponse::failure(status, &refusal.reason))
    }

    fn respond(&mut self, response: &ManagementResponse) {
        if let Some((request_id, _)) = self.current.take() {
            self.response = Some(response.encode(request_id.as_value()));
        }
    }
}
