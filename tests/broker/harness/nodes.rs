//! The servers of a cluster's nodes, which are named `a`, `b`, `c` and so on.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::Value;

use super::{ConfiguredServer, eventually, table};

pub const SECRET: &str = "what only the nodes know";

/// Servers that name each other as peers. None runs yet.
///
/// They get a loopback address of their own, so that no other test takes a node's port while the node is down.
pub fn planned<const N: usize>() -> [ConfiguredServer; N] {
    static CLUSTERS: AtomicU8 = AtomicU8::new(2);
    let [.., high, low] = std::process::id().to_be_bytes();
    let host = Ipv4Addr::new(127, high, low, CLUSTERS.fetch_add(1, Ordering::Relaxed));
    let addresses = [(); N].map(|()| TcpListener::bind((host, 0)).unwrap()).map(|it| it.local_addr().unwrap());
    let peers = Vec::from_iter(('a'..).zip(addresses).map(|(name, address)| format!("{name}={address}"))).join(",");
    std::array::from_fn(|node| {
        let name = char::from(b'a' + node as u8);
        let address = addresses[node];
        let server = ConfiguredServer::new(&format!(
            "node_name = {name}\ncluster.listener = {address}\ncluster.peers = {peers}\ncluster.secret_file = secret\n"
        ));
        server.write("secret", SECRET);
        server
    })
}

#[track_caller]
pub fn running<const N: usize>() -> [ConfiguredServer; N] {
    let mut servers = planned();
    start_all(&mut servers);
    servers
}

/// Starts the servers, and returns once all of them are voters.
#[track_caller]
pub fn start_all(servers: &mut [ConfiguredServer]) {
    servers.iter_mut().for_each(ConfiguredServer::spawn);
    assert!(servers.iter_mut().all(ConfiguredServer::await_ready), "a node did not start");
    for server in servers.iter() {
        server.await_running(servers.len());
    }
}

impl ConfiguredServer {
    pub fn cluster_address(&self) -> SocketAddr {
        let config = self.read("rabbitmq.conf");
        config.lines().find_map(|line| line.strip_prefix("cluster.listener = ")).unwrap().parse().unwrap()
    }

    pub fn configure(&self, lines: &str) {
        self.write("rabbitmq.conf", self.read("rabbitmq.conf") + lines + "\n");
    }

    pub fn kill_and_delete_data(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.path("springhare-data")).unwrap();
    }

    #[track_caller]
    pub fn await_running(&self, count: usize) {
        eventually(&format!("{count} nodes run"), || {
            let nodes = self.api("guest:guest", "nodes");
            nodes.as_array().unwrap().iter().filter(|node| node["running"] == true).count() == count
        });
    }

    #[track_caller]
    pub fn queue(&self, name: &str) -> Value {
        self.api("guest:guest", &format!("queues/%2F/{name}"))
    }

    /// Declares a quorum queue that this node leads.
    #[track_caller]
    pub fn lead(&self, queue: &str) {
        self.connect().create(queue, table!("x-queue-type": "quorum", "x-queue-leader-locator": "client-local"));
    }

    /// Waits until a queue has its replicas on these nodes, such as `"abd"`, and all of them are voters without lag.
    #[track_caller]
    pub fn await_replicas(&self, queue: &str, nodes: &str) {
        eventually(&format!("{queue} is on {nodes}"), || {
            let replicas = self.queue(queue)["replicas"].as_array().cloned().unwrap_or_default();
            let whole = replicas.iter().filter(|replica| replica["membership"] == "voter" && replica["lag"] == 0);
            let mut names = Vec::from_iter(whole.map(|replica| replica["node"].as_str().unwrap()));
            names.sort_unstable();
            names.concat() == nodes && replicas.len() == nodes.len()
        });
    }
}
