//! Relays between the nodes of a cluster, which record what passes and can slow it down.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::Site;

const CHUNK_BYTES: usize = 16 << 10;
/// Later traffic is not recorded.
const RECORDED_BYTES: usize = 4 << 20;
/// A thread that wakes late may make up for this much.
const BURST: Duration = Duration::from_millis(20);

/// The way from one node to another, which all connections that the first dials share.
#[derive(Default)]
struct Path {
    traffic: Mutex<Vec<u8>>,
    limit: Mutex<Option<Limit>>,
}

struct Limit {
    megabits: u64,
    /// When all that the connections have read so far will have passed.
    free_at: Instant,
}

pub struct Relays(Vec<Arc<Path>>);

impl Relays {
    /// Makes each node reach each other one through a relay. The nodes must not run yet.
    pub fn between(sites: &[Site]) -> Self {
        let mut paths = Vec::new();
        for site in sites {
            let mut config = site.read("rabbitmq.conf");
            for target in sites.iter().map(Site::cluster_address).filter(|it| *it != site.cluster_address()) {
                let (listener, path) = (listen_beside(sites), Arc::new(Path::default()));
                config = config.replace(&target.to_string(), &listener.local_addr().unwrap().to_string());
                paths.push(path.clone());
                thread::spawn(move || listener.incoming().flatten().for_each(|near| path.connect(near, target)));
            }
            site.write("rabbitmq.conf", config);
        }
        Self(paths)
    }

    /// Gives each way between two nodes so many megabits a second.
    pub fn limit(&self, megabits: Option<u64>) {
        for path in &self.0 {
            *path.limit.lock().unwrap() = megabits.map(|megabits| Limit { megabits, free_at: Instant::now() });
        }
    }

    pub fn traffic(&self) -> Vec<u8> {
        self.0.iter().flat_map(|path| path.traffic.lock().unwrap().clone()).collect()
    }
}

/// Takes a free port, but none that a node is going to listen on.
fn listen_beside(sites: &[Site]) -> TcpListener {
    let mut listeners = std::iter::repeat_with(|| TcpListener::bind((sites[0].cluster_address().ip(), 0)).unwrap());
    listeners.find(|it| sites.iter().all(|site| site.cluster_address() != it.local_addr().unwrap())).unwrap()
}

impl Path {
    fn connect(self: &Arc<Self>, near: TcpStream, target: SocketAddr) {
        let Ok(far) = TcpStream::connect(target) else { return };
        for (source, sink) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
            let path = self.clone();
            thread::spawn(move || path.carry(source, sink));
        }
    }

    fn carry(&self, mut source: TcpStream, mut sink: TcpStream) {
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
        let (mut limit, now) = (self.limit.lock().unwrap(), Instant::now());
        let Some(Limit { megabits, free_at }) = &mut *limit else { return Duration::ZERO };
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
