//! A real springhare in the test's own process.

use std::net::TcpListener;

use springhare::auth::Mechanism;
use springhare::catalog::Definition;
use springhare::network::{Acceptor, Preamble};
use springhare::shard::{PortProtocol, Server, ServerOptions};
use tempfile::TempDir;

pub struct Springhare {
    pub uri: String,
    pub stream_uri: String,
    pub mqtt_uri: String,
    pub stomp_uri: String,
    running: Option<([Acceptor; 4], Server, TempDir)>,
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
        let listen = |protocol, [plain, secure]: [&str; 2]| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let scheme = if preamble.tls.is_some() { secure } else { plain };
            let uri = format!("{scheme}://{}", listener.local_addr().unwrap());
            (uri, Acceptor::start(listener, preamble.clone(), protocol, server.handles()).unwrap())
        };
        let (uri, amqp) = listen(PortProtocol::Amqp, ["amqp", "amqps"]);
        let (stream_uri, stream) =
            listen(PortProtocol::Stream(Default::default()), ["rabbitmq-stream", "rabbitmq-stream+tls"]);
        let (mqtt_uri, mqtt) = listen(PortProtocol::Mqtt(Default::default()), ["mqtt", "mqtts"]);
        let (stomp_uri, stomp) = listen(PortProtocol::Stomp(Default::default()), ["stomp", "stomps"]);
        Self { uri, stream_uri, mqtt_uri, stomp_uri, running: Some(([amqp, stream, mqtt, stomp], server, data)) }
    }

    pub fn amqp10_uri(&self) -> String {
        self.uri.replacen("amqp", "amqp10", 1)
    }
}

impl Drop for Springhare {
    fn drop(&mut self) {
        let (acceptors, server, _data) = self.running.take().unwrap();
        drop(acceptors);
        server.stop().unwrap();
    }
}
