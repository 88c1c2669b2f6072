//! A WebSocket to the broker, as a stream of bytes for the client of any protocol.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use tungstenite::client::ClientRequestBuilder;
use tungstenite::handshake::HandshakeError;
use tungstenite::{Error, Message, WebSocket};

use super::Stream;

pub struct WebSocketStream {
    pub socket: WebSocket<Stream>,
    pub subprotocol: Option<String>,
    unread: Bytes,
}

impl Stream {
    /// Asks for a WebSocket, with further headers. An error is the status of the refusal.
    pub fn upgraded(self, path: &str, headers: &[(&str, &str)]) -> Result<WebSocketStream, u16> {
        let request = ClientRequestBuilder::new(format!("ws://localhost{path}").parse().unwrap());
        let request = headers.iter().fold(request, |request, (name, value)| request.with_header(*name, *value));
        match tungstenite::client(request, self) {
            Ok((socket, response)) => {
                let subprotocol =
                    response.headers().get("sec-websocket-protocol").map(|it| it.to_str().unwrap().into());
                Ok(WebSocketStream { socket, subprotocol, unread: Bytes::new() })
            }
            Err(HandshakeError::Failure(Error::Http(response))) => Err(response.status().as_u16()),
            Err(error) => panic!("the upgrade has failed: {error}"),
        }
    }
}

impl WebSocketStream {
    /// Reads up to the broker's close frame, and returns its code.
    pub fn close_code(&mut self) -> u16 {
        loop {
            if let Message::Close(frame) = self.socket.read().unwrap() {
                return frame.unwrap().code.into();
            }
        }
    }
}

impl Read for WebSocketStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.socket.read().map_err(io::Error::other)? {
                Message::Close(_) => return Ok(0),
                data @ (Message::Text(_) | Message::Binary(_)) => self.unread = data.into_data(),
                _ => {}
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}

/// Each write is one binary message.
impl Write for WebSocketStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.send(Message::binary(bytes.to_vec())).map_err(io::Error::other).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
