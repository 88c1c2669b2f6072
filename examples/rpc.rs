//! Remote procedure calls with direct reply-to, for which the caller declares no queue.
//!
//! `cargo run --example rpc [URL]`

use std::env;
use std::error::Error;

use futures_lite::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection, Consumer};

const QUEUE: &str = "example.shout";
const REPLY_TO: &str = "amq.rabbitmq.reply-to";
const NO_ACK: BasicConsumeOptions =
    BasicConsumeOptions { no_ack: true, no_local: false, exclusive: false, nowait: false };

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or("amqp://127.0.0.1:5672".into());
    let connection = Connection::connect(&url, Default::default()).await?;

    let server = connection.create_channel().await?;
    server.queue_declare(QUEUE.into(), QueueDeclareOptions::exclusive(), Default::default()).await?;
    let calls = server.basic_consume(QUEUE.into(), "".into(), NO_ACK, Default::default()).await?;
    tokio::spawn(serve(server, calls));

    // The caller consumes its answers before it calls, and on the same channel.
    let caller = connection.create_channel().await?;
    let mut answers = caller.basic_consume(REPLY_TO.into(), "".into(), NO_ACK, Default::default()).await?;
    for (id, word) in [("1", "hello"), ("2", "goodbye")] {
        let call = BasicProperties::default().with_reply_to(REPLY_TO.into()).with_correlation_id(id.into());
        caller.basic_publish("".into(), QUEUE.into(), Default::default(), word.as_bytes(), call).await?;
        let answer = answers.try_next().await?.ok_or("the consumer was cancelled")?;
        let id = answer.properties.correlation_id().as_ref().ok_or("the answer has no id")?;
        println!("call {id}: {word} -> {}", str::from_utf8(&answer.data)?);
    }
    Ok(connection.close(200, "done".into()).await?)
}

/// Answers each call with its body in upper case, and with its id.
async fn serve(channel: Channel, mut calls: Consumer) -> lapin::Result<()> {
    while let Some(call) = calls.try_next().await? {
        let (Some(caller), Some(id)) = (call.properties.reply_to(), call.properties.correlation_id()) else { continue };
        let answer = call.data.to_ascii_uppercase();
        let with_id = BasicProperties::default().with_correlation_id(id.clone());
        channel.basic_publish("".into(), caller.clone(), Default::default(), &answer, with_id).await?;
    }
    Ok(())
}
