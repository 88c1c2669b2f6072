//! The sites of a cluster's nodes, which are named `a`, `b`, `c` and so on.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::Value;

use super::{Site, eventually, table};

pub const SECRET: &str = "what only the nodes know";

/// Sites that name each other as peers. None runs yet.
///
/// They get a loopback address of their own, so no other story takes a node's port while that is down.
pub fn planned<const N: usize>() -> [Site; N] {
    static CLUSTERS: AtomicU8 = AtomicU8::new(2);
    let [.., high, low] = std::process::id().to_be_bytes();
    let host = Ipv4Addr::new(127, high, low, CLUSTERS.fetch_add(1, Ordering::Relaxed));
    let addresses = [(); N].map(|()| TcpListener::bind((host, 0)).unwrap()).map(|it| it.local_addr().unwrap());
    let peers = Vec::from_iter(('a'..).zip(addresses).map(|(name, address)| format!("{name}={address}"))).join(",");
    std::array::from_fn(|node| {
        let (name, address) = (char::from(b'a' + node as u8), addresses[node]);
        let site = Site::new(&format!(
            "node_name = {name}\ncluster.listener = {address}\ncluster.peers = {peers}\ncluster.secret_file = secret\n"
        ));
        site.write("secret", SECRET);
        site
    })
}

#[track_caller]
pub fn running<const N: usize>() -> [Site; N] {
    let mut sites = planned();
    start_all(&mut sites);
    sites
}

/// Returns once all of them vote.
#[track_caller]
pub fn start_all(sites: &mut [Site]) {
    sites.iter_mut().for_each(Site::spawn);
    assert!(sites.iter_mut().all(Site::comes_to_serve), "a node did not start");
    sites.iter().for_each(|site| site.await_running(sites.len()));
}

impl Site {
    pub fn cluster_address(&self) -> SocketAddr {
        let config = self.read("rabbitmq.conf");
        config.lines().find_map(|line| line.strip_prefix("cluster.listener = ")).unwrap().parse().unwrap()
    }

    pub fn configure(&self, lines: &str) {
        self.write("rabbitmq.conf", self.read("rabbitmq.conf") + lines + "\n");
    }

    pub fn lose_disk(&mut self) {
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

    /// Waits until a queue has its replicas on these nodes, such as `"abd"`, and all of them vote and have all.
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
