//! AMQP 1.0: each order is safe on disk once it is accepted, and one that is released comes again.
//!
//! `cargo run --example amqp10 [URL]`

use std::env;
use std::error::Error;

use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::types::messaging::{Header, Message, Target, TerminusDurability};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};

const ORDERS: [&str; 2] = ["tea", "coffee"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or("amqp://127.0.0.1:5672".into());
    // ANONYMOUS logs in as `guest`. A user and a password in the URL take its place.
    let builder = Connection::builder().container_id("example").sasl_profile(SaslProfile::Anonymous);
    let mut connection = builder.open(url.as_str()).await?;
    let mut session = Session::begin(&mut connection).await?;

    // The address `/queue/NAME` declares the queue, whereas `/queues/NAME` needs it to exist.
    let target = Target::builder().address("/queue/example.orders").durable(TerminusDurability::Configuration).build();
    let mut sender: Sender = Sender::builder().name("shop").target(target).attach(&mut session).await?;
    for order in ORDERS {
        let message = Message::builder().header(Header::builder().durable(true).build()).value(order).build();
        sender.send(message).await?.accepted_or_else(|outcome| format!("'{order}' was not queued: {outcome:?}"))?;
    }

    // The broker sends one message for each credit.
    let builder = Receiver::builder().name("kitchen").source("/queues/example.orders").credit_mode(CreditMode::Manual);
    let mut receiver = builder.attach(&mut session).await?;
    receiver.set_credit(1).await?;
    let order = receiver.recv::<String>().await?;
    println!("{}: released", order.body());
    receiver.release(&order).await?;
    for _ in ORDERS {
        receiver.set_credit(1).await?;
        let order = receiver.recv::<String>().await?;
        println!("{}: accepted", order.body());
        receiver.accept(&order).await?;
    }

    sender.close().await?;
    receiver.close().await?;
    session.end().await?;
    Ok(connection.close().await?)
}
