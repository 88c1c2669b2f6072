//! What travels on an open WebSocket, and how it closes.

use std::io::Write;

use tungstenite::Message;
use tungstenite::protocol::CloseFrame;
use wire::client::stomp::BlockingClient;
use wire::stomp::Command;

use super::{call, connected, server_with};
use crate::harness::{ConfiguredServer, WebSocketStream, eventually};

fn subscribed(server: &ConfiguredServer, queue: &str) -> WebSocketStream {
    let mut stream = connected(server);
    call(&mut stream, &format!("SUBSCRIBE\nid:0\ndestination:/queue/{queue}\nreceipt:0\n\n\0"));
    stream
}

/// Sends the bodies in one message, and waits until they are in their queue.
fn publish(server: &ConfiguredServer, queue: &str, bodies: &[Vec<u8>]) {
    let mut client = BlockingClient::new(connected(server));
    for body in bodies {
        client.send(Command::Send, &[("destination", &format!("/queue/{queue}"))], body);
    }
    client.disconnect().unwrap();
}

#[test]
fn each_frame_is_one_message_which_is_text_only_if_it_can_be() {
    let bodies = [b"a".to_vec(), vec![0xff], "ž".repeat(100_000).into(), vec![0x80; 100_000], Vec::new()];
    for (config, are_text) in [("", [true, false, true, false, true]), ("web_stomp.ws_frame = binary", [false; 5])] {
        let server = server_with(config);
        let mut stream = subscribed(&server, "readings");
        publish(&server, "readings", &bodies);
        for (body, is_text) in bodies.iter().zip(are_text) {
            let message = stream.socket.read().unwrap();
            assert_eq!(message.is_text(), is_text);
            let frame = message.into_data();
            assert!(frame.starts_with(b"MESSAGE\n") && frame.ends_with(&[b"\n\n", &body[..], b"\0\n"].concat()));
        }
    }
}

#[test]
fn each_end_has_its_close_code_on_each_io_back_end() {
    for io in ["auto", "epoll"] {
        let server = server_with(&format!("io = {io}\nweb_stomp.ws_opts.max_frame_size = 1000"));
        let mut leaving = connected(&server);
        assert!(call(&mut leaving, "DISCONNECT\nreceipt:1\n\n\0").into_data().starts_with(b"RECEIPT\n"));
        assert_eq!(leaving.close_code(), 1000);

        let mut closing = connected(&server);
        closing.socket.write(Message::text("SEND\ndestination:/queue/last-words\n\nbye\0")).unwrap();
        closing.socket.close(Some(CloseFrame { code: 4000.into(), reason: "".into() })).unwrap();
        assert_eq!(closing.close_code(), 4000);
        assert!(subscribed(&server, "last-words").socket.read().unwrap().into_data().ends_with(b"bye\0\n"));

        for (input, code) in
            [(&[0x82, 0][..], 1002), (&[0x81, 0x81, 0, 0, 0, 0, 0xff], 1007), (&[0x82, 0xfe, 4, 0, 0, 0, 0, 0], 1009)]
        {
            let mut faulty = connected(&server);
            faulty.socket.get_mut().write_all(input).unwrap();
            assert_eq!(faulty.close_code(), code);
            assert!(faulty.socket.into_inner().ends());
        }
        let mut mqtt = server.dial("mqtt+ws").upgraded("/ws", &[("Sec-WebSocket-Protocol", "mqtt")]).unwrap();
        mqtt.socket.send(Message::text("hello")).unwrap();
        assert_eq!(mqtt.close_code(), 1003);
        eventually("all are closed", || server.api("guest:guest", "connections").as_array().unwrap().is_empty());
    }
}

#[test]
fn a_frame_that_announces_a_terabyte_is_served_as_it_arrives() {
    let server = server_with("");
    let mut stream = connected(&server);
    let start = [&[0x82, 0xff][..], &(1u64 << 40).to_be_bytes(), &[0; 4], b"BEGIN\ntransaction:t\nreceipt:1\n\n\0"];
    stream.socket.get_mut().write_all(&start.concat()).unwrap();
    assert!(stream.socket.read().unwrap().into_data().starts_with(b"RECEIPT\n"));
}

#[test]
fn a_client_that_does_not_read_leaves_messages_in_their_queue_and_gets_its_last_pong() {
    let server = server_with("");
    let mut stream = subscribed(&server, "backlog");
    publish(&server, "backlog", &vec![vec![b'x'; 100_000]; 300]);
    for number in 0..1000u16 {
        stream.socket.write(Message::Ping(number.to_be_bytes().to_vec().into())).unwrap();
    }
    stream.socket.flush().unwrap();
    assert!(server.connect().depth("backlog") > 0);

    let (mut messages, mut pongs) = (0, Vec::new());
    while messages < 300 || pongs.last() != Some(&999) {
        match stream.socket.read().unwrap() {
            Message::Pong(payload) => pongs.push(u16::from_be_bytes([payload[0], payload[1]])),
            _ => messages += 1,
        }
    }
    assert!(pongs.len() < 1000 && pongs.is_sorted(), "{pongs:?}");
}

#[test]
fn a_stomp_frame_may_carry_any_message_unless_a_setting_limits_it() {
    for (config, bytes, is_taken) in [
        ("max_message_size = 5000000", 5_000_000, true),
        ("max_message_size = 1000", 1001, false),
        ("stomp.max_frame_size = 1000", 1000, false),
    ] {
        let server = server_with(config);
        let mut client = server.dial("stomp+ws").log_in_by("stomp+ws", "", None).unwrap();
        assert_eq!(client.publish("pictures", &vec![b'x'; bytes]), is_taken, "{config}");
    }
}
