//! Topics: a queue gets the messages whose keys match its pattern, where `*` is one word and `#` is any number.
//!
//! `cargo run --example topics [URL]`

use std::env;
use std::error::Error;

use lapin::Connection;
use lapin::options::{BasicGetOptions, QueueDeclareOptions};

const EXCHANGE: &str = "amq.topic";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or("amqp://127.0.0.1:5672".into());
    let connection = Connection::connect(&url, Default::default()).await?;
    let channel = connection.create_channel().await?;

    let mut queues = Vec::new();
    for pattern in ["eu.#", "*.disk.full"] {
        let queue = channel.queue_declare("".into(), QueueDeclareOptions::exclusive(), Default::default()).await?;
        let queue = queue.name().clone();
        channel
            .queue_bind(queue.clone(), EXCHANGE.into(), pattern.into(), Default::default(), Default::default())
            .await?;
        queues.push((pattern, queue));
    }

    // Once a message is confirmed, it is in all its queues.
    channel.confirm_select(Default::default()).await?;
    for key in ["eu.disk.full", "eu.login", "us.disk.full", "us.login"] {
        channel.basic_publish(EXCHANGE.into(), key.into(), Default::default(), b"", Default::default()).await?.await?;
    }

    for (pattern, queue) in queues {
        while let Some(message) = channel.basic_get(queue.clone(), BasicGetOptions { no_ack: true }).await? {
            println!("{pattern} matches {}", message.routing_key);
        }
    }
    Ok(connection.close(200, "done".into()).await?)
}
