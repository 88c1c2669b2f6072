//! A work queue: each job is safe on disk once it is confirmed, and goes to one of two workers.
//!
//! `cargo run --example work_queue [URL]`

use std::env;
use std::error::Error;

use futures_lite::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::{BasicProperties, Connection, Consumer};

const QUEUE: &str = "example.jobs";
const JOBS: [&str; 4] = ["resize a.png", "resize b.png", "resize c.png", "resize d.png"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or("amqp://127.0.0.1:5672".into());
    let connection = Connection::connect(&url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), Default::default()).await?;
    let first = worker(&connection).await?.map(|job| (1, job));
    let second = worker(&connection).await?.map(|job| (2, job));

    channel.confirm_select(Default::default()).await?;
    for job in JOBS {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let confirm =
            channel.basic_publish("".into(), QUEUE.into(), Default::default(), job.as_bytes(), persistent).await?;
        if !confirm.await?.is_ack() {
            return Err(format!("the broker refused '{job}'").into());
        }
    }

    let mut jobs = first.or(second).take(JOBS.len());
    while let Some((worker, job)) = jobs.next().await {
        let job = job?;
        println!("worker {worker}: {}", str::from_utf8(&job.data)?);
        // Had the worker died before this, the job would have gone to the other.
        job.ack(Default::default()).await?;
    }

    channel.queue_delete(QUEUE.into(), Default::default()).await?;
    Ok(connection.close(200, "done".into()).await?)
}

/// A consumer that is given one job at a time.
async fn worker(connection: &Connection) -> lapin::Result<Consumer> {
    let channel = connection.create_channel().await?;
    channel.basic_qos(1, Default::default()).await?;
    channel.basic_consume(QUEUE.into(), "".into(), Default::default(), Default::default()).await
}
