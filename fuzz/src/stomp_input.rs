//! What a STOMP client reads. It checks that the broker's frames are well formed.

use wire::client::stomp::Decoder;
use wire::stomp::Command;

#[derive(Default)]
pub struct StompInput {
    pub is_closed: bool,
    /// The ids of the messages that the client has been sent, and has yet to acknowledge.
    pub message_ids: Vec<Vec<u8>>,
    decoder: Decoder,
}

impl StompInput {
    pub fn receive(&mut self, bytes: &[u8]) {
        self.decoder.input.feed(bytes);
        while let Some(frame) = self.decoder.next_frame().unwrap() {
            match frame.command().unwrap() {
                Command::Message => {
                    assert!(frame.header("destination").is_some_and(|destination| destination.starts_with(b"/")));
                    self.message_ids.push(frame.header("message-id").unwrap().into());
                }
                Command::Receipt => self.is_closed |= *frame.header("receipt-id").unwrap() == *b"DISCONNECT",
                Command::Error => {
                    // The names of reply codes have an underscore.
                    let message = frame.header("message").unwrap();
                    self.is_closed |= message.contains(&b'_')
                        || [&b"Invalid frame"[..], b"Illegal", b"Duplicated", b"Missed"]
                            .iter()
                            .any(|it| message.starts_with(it));
                }
                command => assert_eq!(command, Command::Connected),
            }
        }
    }
}
