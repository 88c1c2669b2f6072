//! Retry with back-off: a job that fails comes back after a growing wait, and is dead-lettered after three tries.
//!
//! `cargo run --example retry [URL]`

use std::env;
use std::error::Error;

use futures_lite::StreamExt;
use lapin::Connection;
use lapin::options::{BasicRejectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};

const JOBS: &str = "example.mail";
const FAILED: &str = "example.mail.failed";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or("amqp://127.0.0.1:5672".into());
    let connection = Connection::connect(&url, Default::default()).await?;
    let channel = connection.create_channel().await?;

    let text = |text: &str| AMQPValue::LongString(text.into());
    let mut arguments = FieldTable::default();
    for (name, value) in [
        ("x-queue-type", text("quorum")),
        ("x-delayed-retry-type", text("all")),
        ("x-delayed-retry-min", AMQPValue::LongInt(100)), // milliseconds
        ("x-delayed-retry-max", AMQPValue::LongInt(1000)),
        ("x-delivery-limit", AMQPValue::LongInt(2)), // tries after the first
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(FAILED)),
    ] {
        arguments.insert(name.into(), value);
    }
    channel.queue_declare(JOBS.into(), QueueDeclareOptions::durable(), arguments).await?;
    channel.queue_declare(FAILED.into(), QueueDeclareOptions::durable(), Default::default()).await?;
    channel.basic_publish("".into(), JOBS.into(), Default::default(), b"mail to nobody", Default::default()).await?;

    let jobs = channel.basic_consume(JOBS.into(), "".into(), Default::default(), Default::default()).await?;
    let failed = channel.basic_consume(FAILED.into(), "".into(), Default::default(), Default::default()).await?;
    let mut messages = jobs.or(failed);
    while let Some(message) = messages.try_next().await? {
        let job = str::from_utf8(&message.data)?;
        let headers = message.properties.headers().clone().unwrap_or_default();
        if let Some(AMQPValue::LongString(reason)) = headers.inner().get("x-first-death-reason") {
            println!("{job}: given up ({reason})");
            message.ack(Default::default()).await?;
            break;
        }
        let earlier_tries = headers.inner().get("x-delivery-count").and_then(AMQPValue::as_long_long_int).unwrap_or(0);
        println!("{job}: try {} fails", earlier_tries + 1);
        message.reject(BasicRejectOptions { requeue: true }).await?;
    }

    for queue in [JOBS, FAILED] {
        channel.queue_delete(queue.into(), Default::default()).await?;
    }
    Ok(connection.close(200, "done".into()).await?)
}
