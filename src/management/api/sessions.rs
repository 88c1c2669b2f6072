//! The route for the sessions and links of an AMQP 1.0 connection.

use serde_json::{Value, json};
use wire::amqp10::{Role, SenderSettleMode};

use super::connections;
use crate::frontend::amqp10::{Amqp10SessionFacts, LinkFacts};
use crate::management::call::{ApiCall, ApiReply};
use crate::management::error::ApiError;
use crate::management::export::merged;
use crate::management::listing;

pub async fn list(call: ApiCall) -> ApiReply {
    let connection = connections::find(&call).await?.pop().ok_or(ApiError::NotFound)?;
    let facts = connection.speaks.amqp10().ok_or_else(|| ApiError::bad("connection does not use AMQP 1.0"))?;
    listing::list(&call, facts.sessions.iter().map(session_row))
}

fn session_row(session: &Amqp10SessionFacts) -> Value {
    let links = |role| session.links.iter().filter(move |link| link.role == role);
    json!({
        "channel_number": session.channel,
        "handle_max": session.handle_max,
        "next_incoming_id": session.next_incoming_id,
        "incoming_window": session.incoming_window,
        "next_outgoing_id": session.next_outgoing_id,
        "remote_incoming_window": session.remote_incoming_window,
        "remote_outgoing_window": session.remote_outgoing_window,
        "outgoing_unsettled_deliveries": links(Role::Sender).map(|link| link.unsettled).sum::<usize>(),
        "incoming_links": Vec::from_iter(links(Role::Receiver).map(link_row)),
        "outgoing_links": Vec::from_iter(links(Role::Sender).map(link_row)),
    })
}

fn link_row(link: &LinkFacts) -> Value {
    let of_any_link = json!({
        "handle": link.handle,
        "link_name": link.name,
        "max_message_size": link.max_message_size.filter(|size| *size > 0).map_or(json!("unlimited"), Value::from),
        "delivery_count": link.delivery_count,
        "credit": link.credit,
    });
    let of_its_role = match link.role {
        Role::Receiver => json!({
            "target_address": link.address,
            "snd_settle_mode": match link.settle_mode {
                SenderSettleMode::Unsettled => "unsettled",
                SenderSettleMode::Settled => "settled",
                SenderSettleMode::Mixed => "mixed",
            },
            "unconfirmed_messages": link.unsettled,
        }),
        Role::Sender => json!({
            "source_address": link.address,
            "queue_name": link.queue.clone().unwrap_or_default(),
            "send_settled": link.settle_mode == SenderSettleMode::Settled,
            "filter": [],
            "unsettled_deliveries": link.unsettled,
        }),
    };
    merged(of_any_link, of_its_role)
}
