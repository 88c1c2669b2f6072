//! Ordinary applications, written with an unchanged client library.

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer, ExchangeKind, Result};

use crate::harness::{TIMEOUT, on_each_broker};

/// Runs a test about two connections, each with a channel.
fn with_two_clients(test: impl AsyncFn(&Channel, &Channel) -> Result<()> + Sync) {
    on_each_broker(|broker| {
        let uri = format!("amqp://{}/%2f", broker.address());
        let run = async {
            let first = Connection::connect(&uri, ConnectionProperties::default()).await?;
            let second = Connection::connect(&uri, ConnectionProperties::default()).await?;
            test(&first.create_channel().await?, &second.create_channel().await?).await?;
            first.close(200, "done".into()).await?;
            second.close(200, "done".into()).await
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { tokio::time::timeout(TIMEOUT, run).await }).expect("the test ends").unwrap();
    });
}

/// Declares a queue and consumes from it.
async fn subscribe(channel: &Channel, queue: &str) -> Result<Consumer> {
    channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), FieldTable::default()).await?;
    channel.basic_consume(queue.into(), "".into(), BasicConsumeOptions::default(), FieldTable::default()).await
}

async fn send(
    channel: &Channel,
    exchange: &str,
    key: &str,
    body: &[u8],
    with: BasicProperties,
) -> Result<Confirmation> {
    let options = BasicPublishOptions { mandatory: true, ..Default::default() };
    channel.basic_publish(exchange.into(), key.into(), options, body, with).await?.await
}

async fn next(consumer: &mut Consumer) -> Result<Delivery> {
    consumer.next().await.expect("the consumer is not cancelled")
}

fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    std::collections::BTreeMap::from(fields.map(|(name, value)| (name.into(), value))).into()
}

#[test]
fn a_job_goes_to_another_worker_when_the_first_gives_up() {
    with_two_clients(async |boss, worker| {
        let mut first = subscribe(worker, "jobs").await?;
        send(boss, "", "jobs", b"hard job", BasicProperties::default()).await?;
        assert!(!next(&mut first).await?.redelivered);

        let mut second = subscribe(boss, "jobs").await?;
        worker.close(200, "giving up".into()).await?;
        let job = next(&mut second).await?;
        assert_eq!((&job.data[..], job.redelivered), (&b"hard job"[..], true));
        job.ack(BasicAckOptions::default()).await.map(drop)
    });
}

#[test]
fn events_pass_a_topic_and_a_headers_exchange_and_the_rest_is_returned() {
    with_two_clients(async |publisher, subscriber| {
        let mut urgent = subscribe(subscriber, "urgent").await?;
        let level = |level| table([("level", AMQPValue::LongInt(level))]);
        let none = FieldTable::default;
        subscriber.exchange_declare("levels".into(), ExchangeKind::Headers, Default::default(), none()).await?;
        subscriber
            .exchange_bind("levels".into(), "amq.topic".into(), "*.disk.#".into(), Default::default(), none())
            .await?;
        subscriber.queue_bind("urgent".into(), "levels".into(), "".into(), Default::default(), level(1)).await?;

        publisher.confirm_select(ConfirmSelectOptions::default()).await?;
        for (key, number, is_returned) in [("eu.cpu", 1, true), ("eu.disk", 2, true), ("eu.disk.full", 1, false)] {
            let properties = BasicProperties::default().with_headers(level(number));
            let confirmation = send(publisher, "amq.topic", key, b"", properties).await?;
            assert!(matches!(confirmation, Confirmation::Ack(returned) if returned.is_some() == is_returned), "{key}");
        }
        assert_eq!(next(&mut urgent).await?.routing_key.as_str(), "eu.disk.full");
        Ok(())
    });
}

#[test]
fn a_large_message_arrives_with_its_properties() {
    with_two_clients(async |publisher, subscriber| {
        let body = Vec::from_iter((0..1_000_000u32).map(|at| (at % 251) as u8));
        let origin = table([("at", AMQPValue::Timestamp(5)), ("share", AMQPValue::Double(0.5))]);
        let properties = BasicProperties::default()
            .with_content_type("image/png".into())
            .with_headers(table([("origin", AMQPValue::FieldTable(origin))]))
            .with_delivery_mode(2)
            .with_user_id("guest".into());
        let mut images = subscribe(subscriber, "images").await?;
        send(publisher, "", "images", &body, properties.clone()).await?;
        let image = next(&mut images).await?;
        assert_eq!(image.properties, properties);
        assert!(image.data == body);
        Ok(())
    });
}

#[test]
fn a_server_answers_its_caller_through_direct_reply_to() {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    with_two_clients(async |caller, server| {
        let mut requests = subscribe(server, "shout").await?;
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut answers = caller.basic_consume(REPLY_TO.into(), "".into(), no_ack, FieldTable::default()).await?;
        send(caller, "", "shout", b"hello", BasicProperties::default().with_reply_to(REPLY_TO.into())).await?;

        let request = next(&mut requests).await?;
        let address = request.properties.reply_to().clone().unwrap();
        send(server, "", address.as_str(), &request.data.to_ascii_uppercase(), BasicProperties::default()).await?;
        assert_eq!(next(&mut answers).await?.data, b"HELLO");
        Ok(())
    });
}

#[test]
fn only_what_is_committed_is_delivered() {
    with_two_clients(async |publisher, subscriber| {
        let mut orders = subscribe(subscriber, "orders").await?;
        publisher.tx_select().await?;
        send(publisher, "", "orders", b"rolled back", BasicProperties::default()).await?;
        publisher.tx_rollback().await?;
        send(publisher, "", "orders", b"committed", BasicProperties::default()).await?;
        publisher.tx_commit().await?;
        assert_eq!(next(&mut orders).await?.data, b"committed");
        Ok(())
    });
}

#[test]
fn a_consumer_is_told_when_another_connection_deletes_its_queue() {
    with_two_clients(async |operator, subscriber| {
        let mut consumer = subscribe(subscriber, "doomed").await?;
        operator.queue_delete("doomed".into(), QueueDeleteOptions::default()).await?;
        assert!(consumer.next().await.is_none());
        Ok(())
    });
}
