//! A stream: messages stay after they are read, so a reader can go on where it has stopped, or read all again.
//!
//! `cargo run --example stream [HOST:PORT]`

use std::env;
use std::error::Error;
use std::net::TcpStream;
use std::time::Duration;

use wire::amqp10::{Sections, put_binary_head, put_descriptor, section};
use wire::client::stream::{BlockingClient, ClientError, Login};
use wire::stream::{ClientCommand, Entry, List, OffsetSpecification, PublishWriter, Request, Response, ServerCommand};

type Client = BlockingClient<TcpStream>;

const STREAM: &str = "example.events";
const EVENTS: [&str; 3] = ["ordered", "paid", "shipped"];

fn main() -> Result<(), Box<dyn Error>> {
    let address = env::args().nth(1).unwrap_or("127.0.0.1:5552".into());
    let mut client = Client::new(TcpStream::connect(address)?, Duration::from_secs(10));
    client.log_in(&Login::GUEST)?;
    client.call(Request::Create { stream: STREAM, arguments: List::new(&[("max-age", "1h")]) })?;

    client.call(Request::DeclarePublisher { publisher_id: 0, reference: "shop", stream: STREAM })?;
    for (publishing_id, event) in (1..).zip(EVENTS) {
        publish(&mut client, publishing_id, event)?;
    }
    // The publisher has a name, so a message that it sends again under the same id is not stored again.
    publish(&mut client, 3, EVENTS[2])?;

    // The broker keeps a reader's offset under a name.
    let offset = read(&mut client, "billing", 0, 1)?;
    client.send(ClientCommand::StoreOffset { reference: "billing", stream: STREAM, offset });
    let reply = client.call(Request::QueryOffset { reference: "billing", stream: STREAM })?;
    let Some(Response::QueryOffset { offset }) = reply.response() else { return Err("no offset".into()) };
    read(&mut client, "billing again", offset + 1, 2)?;

    read(&mut client, "replay", 0, EVENTS.len())?;
    client.call(Request::Delete { stream: STREAM })?;
    Ok(client.close()?)
}

/// Returns once the message is safe on disk.
fn publish(client: &mut Client, publishing_id: u64, body: &str) -> Result<(), ClientError> {
    // Messages are in the format of AMQP 1.0, so that clients of the other protocols can read them.
    let mut message = Vec::new();
    put_descriptor(&mut message, section::DATA);
    put_binary_head(&mut message, body.len());
    message.extend_from_slice(body.as_bytes());
    let out = client.output();
    PublishWriter::new(out, 0).add(out, publishing_id, None, Entry::Message(&message));
    match client.receive()?.command() {
        ServerCommand::PublishConfirm { .. } => Ok(()),
        other => Err(ClientError::unexpected(&other)),
    }
}

/// Prints `count` messages from the offset `first` on, and returns the offset of the last.
fn read(client: &mut Client, reader: &str, first: u64, count: usize) -> Result<u64, Box<dyn Error>> {
    let (subscription_id, offset, properties) = (0, OffsetSpecification::Offset(first), List::default());
    client.call(Request::Subscribe { subscription_id, stream: STREAM, offset, credit: 0, properties })?;
    let (mut next, end) = (first, first + count as u64);
    while next < end {
        // The broker sends one chunk for each credit. The first chunk may begin before the offset.
        client.send(ClientCommand::Credit { subscription_id, credit: 1 });
        for (offset, message) in client.receive()?.messages()? {
            if (next..end).contains(&offset) {
                let body = Vec::from_iter(Sections::split(message)?.data()).concat();
                println!("{reader}: {offset} {}", String::from_utf8(body)?);
                next = offset + 1;
            }
        }
    }
    client.call(Request::Unsubscribe { subscription_id })?;
    Ok(next - 1)
}
