//! A real springhare in the test's own process.

use std::net::TcpListener;

use springhare::auth::Mechanism;
use springhare::catalog::Definition;
use springhare::network::{Acceptor, Preamble};
use springhare::shard::{Server, ServerOptions};
use tempfile::TempDir;

pub struct Springhare {
    pub uri: String,
    running: Option<(Acceptor, Server, TempDir)>,
}

impl Springhare {
    pub fn start(shards: usize) -> Self {
        Self::start_with(shards, Preamble::default())
    }

    pub fn start_with(shards: usize, preamble: Preamble) -> Self {
        let data = TempDir::new().unwrap();
        let mut options = ServerOptions {
            seed: Definition::defaults(),
            shards,
            io: Default::default(),
            settings: Default::default(),
            amqp_settings: Default::default(),
            data_dir: data.path().into(),
            memory_limit_bytes: 1 << 30,
            disk_free_limit_bytes: 0,
            store: Default::default(),
        };
        options.settings.login.mechanisms.push(Mechanism::External);
        let (server, _) = Server::start(&options).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if preamble.tls.is_some() { "amqps" } else { "amqp" };
        let uri = format!("{scheme}://{}", listener.local_addr().unwrap());
        let acceptor = Acceptor::start(listener, preamble, server.handles()).unwrap();
        Self { uri, running: Some((acceptor, server, data)) }
    }

    pub fn amqp10_uri(&self) -> String {
        self.uri.replacen("amqp", "amqp10", 1)
    }
}

impl Drop for Springhare {
    fn drop(&mut self) {
        let (acceptor, server, _data) = self.running.take().unwrap();
        drop(acceptor);
        server.stop().unwrap();
    }
}
