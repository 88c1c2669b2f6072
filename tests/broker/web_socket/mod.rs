//! WebSocket as a transport, and the ports of MQTT and STOMP with and without it.

mod messages;
mod ports;
mod upgrade;

use tungstenite::Message;

use crate::harness::topic_client::TOPIC_PORTS;
use crate::harness::{ConfiguredServer, WebSocketStream};

const CONNECT: &str = "CONNECT\naccept-version:1.2\n\n\0";

fn server_with(config: &str) -> ConfiguredServer {
    ConfiguredServer::running(&[TOPIC_PORTS, config].concat())
}

/// Sends a STOMP frame in a text message, and returns the next message.
fn call(stream: &mut WebSocketStream, frame: &str) -> Message {
    stream.socket.send(Message::text(frame)).unwrap();
    stream.socket.read().unwrap()
}

/// A WebSocket on which `guest` has logged in by STOMP.
fn connected(server: &ConfiguredServer) -> WebSocketStream {
    let mut stream = server.dial("stomp+ws").upgraded("/ws", &[]).unwrap();
    assert!(call(&mut stream, CONNECT).into_data().starts_with(b"CONNECTED\n"));
    stream
}
