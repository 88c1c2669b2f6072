//! Relays between the nodes of a cluster, which record what passes and can slow it down.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::ConfiguredServer;

const CHUNK_BYTES: usize = 16 << 10;
/// Later traffic is not recorded.
const RECORDED_BYTES: usize = 4 << 20;
/// A relay thread that wakes late may catch up on this much time.
const BURST: Duration = Duration::from_millis(20);

/// The path from one node to another. All connections that the first node opens to the second share its bandwidth.
#[derive(Default)]
struct RelayPath {
    traffic: Mutex<Vec<u8>>,
    limit: Mutex<Option<BandwidthLimit>>,
}

struct BandwidthLimit {
    megabits: u64,
    /// When all that the connections have read so far will have passed.
    free_at: Instant,
}

/// The relays of all paths in a cluster.
pub struct Relays(Vec<Arc<RelayPath>>);

impl Relays {
    /// Makes each node reach each other one through a relay. The nodes must not run yet.
    pub fn between(servers: &[ConfiguredServer]) -> Self {
        let mut paths = Vec::new();
        for server in servers {
            let mut config = server.read("rabbitmq.conf");
            for target in
                servers.iter().map(ConfiguredServer::cluster_address).filter(|it| *it != server.cluster_address())
            {
                let listener = listen_beside(servers);
                let path = Arc::new(RelayPath::default());
                config = config.replace(&target.to_string(), &listener.local_addr().unwrap().to_string());
                paths.push(path.clone());
                thread::spawn(move || {
                    listener.incoming().flatten().for_each(|incoming| path.connect(incoming, target))
                });
            }
            server.write("rabbitmq.conf", config);
        }
        Self(paths)
    }

    /// Limits each path between two nodes to this many megabits a second.
    pub fn limit(&self, megabits: Option<u64>) {
        for path in &self.0 {
            *path.limit.lock().unwrap() = megabits.map(|megabits| BandwidthLimit { megabits, free_at: Instant::now() });
        }
    }

    pub fn traffic(&self) -> Vec<u8> {
        self.0.iter().flat_map(|path| path.traffic.lock().unwrap().clone()).collect()
    }
}

/// Takes a free port, but none that a node is going to listen on.
fn listen_beside(servers: &[ConfiguredServer]) -> TcpListener {
    let mut listeners = std::iter::repeat_with(|| TcpListener::bind((servers[0].cluster_address().ip(), 0)).unwrap());
    listeners.find(|it| servers.iter().all(|server| server.cluster_address() != it.local_addr().unwrap())).unwrap()
}

impl RelayPath {
    fn connect(self: &Arc<Self>, incoming: TcpStream, target: SocketAddr) {
        let Ok(outgoing) = TcpStream::connect(target) else { return };
        for (source, sink) in [(incoming.try_clone().unwrap(), outgoing.try_clone().unwrap()), (outgoing, incoming)] {
            let path = self.clone();
            thread::spawn(move || path.forward(source, sink));
        }
    }

    fn forward(&self, mut source: TcpStream, mut sink: TcpStream) {
        let mut chunk = [0; CHUNK_BYTES];
        _ = sink.set_nodelay(true);
        while let Ok(length @ 1..) = source.read(&mut chunk) {
            self.record(&chunk[..length]);
            thread::sleep(self.reserve(length));
            if sink.write_all(&chunk[..length]).is_err() {
                break;
            }
        }
        _ = sink.shutdown(Shutdown::Both);
    }

    /// Returns how long it takes until so many further bytes have passed.
    fn reserve(&self, bytes: usize) -> Duration {
        let mut limit = self.limit.lock().unwrap();
        let now = Instant::now();
        let Some(BandwidthLimit { megabits, free_at }) = &mut *limit else { return Duration::ZERO };
        *free_at = (now - BURST).max(*free_at) + Duration::from_micros(8 * bytes as u64 / *megabits);
        free_at.saturating_duration_since(now)
    }

    fn record(&self, chunk: &[u8]) {
        let mut traffic = self.traffic.lock().unwrap();
        if traffic.len() < RECORDED_BYTES {
            traffic.extend(chunk);
        }
    }
}
