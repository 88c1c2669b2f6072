//! Moves messages from one queue to others. Each is got, put into its target, and acked only once that has synced it.

use serde_json::json;

use crate::catalog::{DEFAULT_EXCHANGE, Right};
use crate::id::{Name, QueueHandle};
use crate::management::agent::{Agent, Got};
use crate::management::call::{Call, Reply, reply};
use crate::management::error::{Error, Result};
use crate::message::{DELIVERY_COUNT_HEADER, Message};
use crate::protocol::{Method, Properties, TableBuf, Value};

/// Messages share one sync until they reach either of these.
const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 4 << 20;

pub async fn move_all(call: Call) -> Reply {
    let (source, destination) = (call.queue()?.definition, call.fields()?.name("destination")?);
    call.vhost(&call.node.catalog())?.topology.queue(&destination)?;
    if destination == source.name {
        return Err(Error::bad("'destination' must be another queue"));
    }
    transfer(&call, true, |message| Some((destination.clone(), readdressed(message, message.address())))).await
}

pub async fn replay(call: Call) -> Reply {
    transfer(&call, false, |message| {
        let death = message.deaths().next()?;
        let Value::Array(keys) = death.get("routing-keys")? else { return None };
        let address = (death.get("exchange")?.as_string()?, keys.iter().next()?.as_string()?);
        Some((death.get("queue")?.as_text()?.into(), readdressed(message, address)))
    })
    .await
}

/// It keeps its deaths, so that they go on being counted, and loses the delivery count that the get has added.
fn readdressed(message: &Message, address: (&[u8], &[u8])) -> Message {
    let properties = message.properties();
    let is_kept = |name: &[u8]| name != DELIVERY_COUNT_HEADER.as_bytes();
    let headers = properties.headers.map(|it| TableBuf::from_iter(it.iter().filter(|(name, _)| is_kept(name))));
    let message =
        message.rewritten(address, &Properties { headers: headers.as_ref().map(TableBuf::as_table), ..properties });
    let has_deaths = message.deaths().next().is_some();
    if has_deaths { message.into_dead(false) } else { message }
}

/// `aim` gives a message's target queue and its new form, if it has one.
async fn transfer(call: &Call, stops_at_refusal: bool, aim: impl Fn(&Message) -> Option<(Name, Message)>) -> Reply {
    let (source, mut wanted) = (call.queue()?.definition, call.fields()?.count("count")?.unwrap_or(u64::MAX));
    call.caller.check_right(Right::Write, "exchange", DEFAULT_EXCHANGE, call.vhost(&call.node.catalog())?)?;
    let (mut agent, mut seen, mut moved) = (Agent::open(call).await?, 0, 0);
    while seen < wanted && (moved == seen || !stops_at_refusal) {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while seen < wanted && batch.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
            let got = agent.get(&source.name).await?;
            // What arrives meanwhile may be what has just been replayed.
            wanted = wanted.min(seen + got.as_ref().map_or(0, |got| 1 + got.messages_left));
            let Some(got) = got else { break };
            (seen, bytes) = (seen + 1, bytes + got.message.weight());
            batch.push(got);
        }
        for delivery_tag in put(call, batch, &aim).await? {
            agent.send(&Method::BasicAck { delivery_tag, multiple: false });
            moved += 1;
        }
    }
    agent.close().await?;
    reply(json!({ "moved": moved, "left": wanted - moved }))
}

/// Returns the tags of the messages that are safe in their targets.
async fn put(call: &Call, batch: Vec<Got>, aim: impl Fn(&Message) -> Option<(Name, Message)>) -> Result<Vec<u64>> {
    let mut aimed: Vec<(QueueHandle, u64, Message)> = {
        let catalog = call.node.catalog();
        let topology = &call.vhost(&catalog)?.topology;
        let aimed = batch.iter().filter_map(|got| {
            let (queue, message) = aim(&got.message)?;
            // A publisher can make up a history, which must not lead into the broker's own queues.
            let target = topology.find_queue(queue.as_bytes()).filter(|it| it.definition.is_listed())?;
            Some((target.handle, got.tag, message))
        });
        aimed.collect()
    };
    aimed.sort_by_key(|(queue, ..)| queue.shard);
    let mut safe = Vec::new();
    for share in aimed.chunk_by(|one, other| one.0.shard == other.0.shard) {
        let messages = share.iter().map(|(queue, _, message)| (queue.id, message.clone())).collect();
        let taken = call.node.request(share[0].0.shard, |mut shard, tell| shard.put(messages, tell)).await;
        let verdicts = share.iter().zip(taken.ok_or_else(Error::stopping)?);
        safe.extend(verdicts.filter_map(|((_, tag, _), is_taken)| is_taken.then_some(*tag)));
    }
    Ok(safe)
}
