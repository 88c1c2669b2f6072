use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::time::Duration;

use super::*;
use crate::stream::{ChunkHeader, Entry, Request, RequestKind, ResponseCode, ServerCommand, SubBatch};

/// A broker that sends prepared commands one byte at a time, whatever it is told.
struct ScriptedBroker(VecDeque<u8>);

impl Read for ScriptedBroker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

impl Write for ScriptedBroker {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn client_that_gets(commands: &[ServerCommand<'_>]) -> BlockingClient<ScriptedBroker> {
    let mut bytes = Vec::new();
    for command in commands {
        command.encode(&mut bytes);
    }
    BlockingClient::new(ScriptedBroker(bytes.into()), Duration::MAX)
}

fn response(correlation_id: u32, kind: RequestKind, code: ResponseCode) -> ServerCommand<'static> {
    ServerCommand::Response { correlation_id, code, response: kind.empty_response() }
}

#[test]
fn commands_that_come_before_a_response_are_kept_in_their_order() {
    let updates = ["a", "b"].map(|stream| ServerCommand::MetadataUpdate { code: ResponseCode::Ok, stream });
    let deleted = response(1, RequestKind::Delete, ResponseCode::Ok);
    let mut client = client_that_gets(&[updates[0], ServerCommand::Heartbeat {}, updates[1], deleted]);
    assert_eq!(client.call(Request::Delete { stream: "a" }).unwrap().command(), deleted);
    assert_eq!(client.receive().unwrap().command(), updates[0]);
    assert_eq!(client.into_parts().1.next_command(), Ok(Some(updates[1])));
}

#[test]
fn a_refusal_and_a_close_are_errors_with_the_brokers_reason() {
    let close = ServerCommand::Close { correlation_id: 1, code: ResponseCode::UnknownFrame, reason: "bad key" };
    let mut client = client_that_gets(&[response(1, RequestKind::Delete, ResponseCode::AccessRefused), close]);
    let errors = [(); 2].map(|()| client.call(Request::Delete { stream: "a" }).unwrap_err().to_string());
    assert_eq!(
        errors,
        ["the broker refused Delete: access refused", "the broker closed the connection: bad key (unknown frame)"]
    );
}

#[test]
fn each_message_of_a_sub_batch_has_its_own_offset() {
    let mut data = Vec::new();
    Entry::Message(b"a").put(&mut data);
    Entry::SubBatch(SubBatch { compression: 0, records: 2, plain_bytes: 10, data: b"\0\0\0\x01b\0\0\0\x01c" })
        .put(&mut data);
    let header =
        ChunkHeader { entries: 2, records: 3, first_offset: 7, data_bytes: data.len() as u32, ..Default::default() };
    let deliver = ServerCommand::Deliver { subscription_id: 0, committed_chunk_id: None, header, data: &data };
    let reply = client_that_gets(&[deliver]).receive().unwrap();
    assert_eq!(reply.messages().unwrap(), [(7, &b"a"[..]), (8, b"b"), (9, b"c")]);
}
