//! The listening sockets, and the threads that accept on them.

mod amqp;
mod http;

pub use amqp::Acceptor;
pub use http::HttpServer;

use std::io;
use std::net::{SocketAddr, TcpListener};

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {0}: {2}; stop the program that uses it, or choose another address with {1}")]
pub struct ListenError(SocketAddr, &'static str, io::Error);

pub fn listen(address: SocketAddr, flag: &'static str) -> Result<TcpListener, ListenError> {
    let listen = || {
        let listener = TcpListener::bind(address)?;
        // The standard library's backlog of 128 is too short for a crowd that reconnects. The kernel caps this one.
        rustix::net::listen(&listener, i32::MAX)?;
        Ok(listener)
    };
    listen().map_err(|error| ListenError(address, flag, error))
}
