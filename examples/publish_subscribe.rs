//! Publish and subscribe: a fanout exchange gives every subscriber a copy of each message.
//!
//! `cargo run --example publish_subscribe [URL]`

use std::env;
use std::error::Error;

use futures_lite::StreamExt;
use lapin::options::{BasicConsumeOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::{Channel, Connection, Consumer, ExchangeKind};

const EXCHANGE: &str = "example.news";
const NEWS: [&str; 2] = ["the shop is open", "the shop is closed"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or("amqp://127.0.0.1:5672".into());
    let connection = Connection::connect(&url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    let while_used = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
    channel.exchange_declare(EXCHANGE.into(), ExchangeKind::Fanout, while_used, Default::default()).await?;
    let subscribers = [("screen", subscribe(&channel).await?), ("archive", subscribe(&channel).await?)];

    for news in NEWS {
        channel
            .basic_publish(EXCHANGE.into(), "".into(), Default::default(), news.as_bytes(), Default::default())
            .await?;
    }

    for (name, subscriber) in subscribers {
        let mut messages = subscriber.take(NEWS.len());
        while let Some(message) = messages.try_next().await? {
            println!("{name}: {}", str::from_utf8(&message.data)?);
        }
    }
    Ok(connection.close(200, "done".into()).await?)
}

/// Each subscriber has a queue of its own, which the broker names, and deletes when the connection closes.
async fn subscribe(channel: &Channel) -> lapin::Result<Consumer> {
    let queue = channel.queue_declare("".into(), QueueDeclareOptions::exclusive(), Default::default()).await?;
    channel
        .queue_bind(queue.name().clone(), EXCHANGE.into(), "".into(), Default::default(), Default::default())
        .await?;
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    channel.basic_consume(queue.name().clone(), "".into(), no_ack, Default::default()).await
}
