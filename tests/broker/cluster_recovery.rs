//! Members that come back with the wrong data or none, and clusters that have lost their majority.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use crate::harness::methods::*;
use crate::harness::{Api, ConfiguredServer, DataDirectory, assert_same, copy_directory, eventually, nodes, numbered};

const DATA: &str = "springhare-data";

impl ConfiguredServer {
    /// Starts a node that must stop by itself, and returns its log.
    #[track_caller]
    fn fail_to_join(&mut self) -> String {
        self.spawn();
        assert!(!self.await_ready(), "the node serves");
        self.kill();
        self.read("stderr")
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Returns whether `springhare recover` succeeded, and all that it printed.
    fn recover(&self, options: &[&str]) -> (bool, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_springhare"));
        let output = command.args(["recover", "--data-dir"]).arg(self.path(DATA)).args(options).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    #[track_caller]
    fn allow_replacement_of(&self, name: &str) {
        eventually("the node may be replaced", || self.ctl(&format!("replace_cluster_node {name}")).is_ok());
    }
}

#[test]
fn a_member_that_starts_without_its_volume_is_refused_and_loses_nothing() {
    let [_a, mut b, c] = nodes::running();
    b.connect().store("classic", &["kept"]);
    b.kill();
    b.rename(DATA, "unmounted");
    assert!(b.fail_to_join().contains("replace_cluster_node b"));

    fs::remove_dir_all(b.path(DATA)).unwrap();
    b.rename("unmounted", DATA);
    b.start();
    c.await_running(3);
    assert_eq!(c.connect().drain("classic"), ["kept"]);
}

#[test]
fn a_member_is_replaced_on_the_operators_word_and_serves_once_it_has_caught_up() {
    let [mut a, mut b, c] = nodes::running();
    let bodies = numbered(1000, 10_000);
    a.lead("orders");
    a.connect().put("orders", persistent(), &bodies);
    assert!(b.ctl("replace_cluster_node a").unwrap_err().contains("stop it first"));

    a.kill_and_delete_data();
    b.allow_replacement_of("a");
    a.start();
    for server in [&b, &c] {
        assert!(server.await_log("has been replaced").contains("\"a\""));
    }
    a.await_log("caught up from the leader's snapshot");
    // Without the vote of the new replica, the queue would have no majority now.
    b.kill();
    assert_same(&a.connect().drain("orders"), &bodies);
}

#[test]
fn an_older_copy_of_a_member_is_refused_even_when_the_nodes_that_knew_better_are_gone() {
    let [mut a, mut b, mut c] = nodes::running();
    a.lead("orders");
    b.kill();
    copy_directory(&b.path(DATA), &b.path("copy"));
    b.start();
    a.connect().put("orders", persistent(), &["kept"]);
    a.await_replicas("orders", "abc");

    b.kill();
    b.rename(DATA, "current");
    b.rename("copy", DATA);
    assert!(b.fail_to_join().contains("older copy"));
    a.kill();
    c.kill();
    assert!(b.refusal().contains("older copy"));

    b.rename(DATA, "copy");
    b.rename("current", DATA);
    let mut servers = [b, c];
    nodes::start_all(&mut servers);
    assert_eq!(servers[0].connect().drain("orders"), ["kept"]);
}

#[test]
fn a_salvaged_member_cannot_rejoin_but_can_go_on_alone() {
    let [mut a, _b] = nodes::running();
    a.connect().store("classic", &["first", "spoilt message", "last"]);
    a.connect().store("other", &["later"]);
    a.connect().put("classic", persistent(), &["after"]);
    a.kill();
    let data = DataDirectory::new(a.path(DATA));
    data.corrupt_from("spoilt message", |bytes| bytes[0] ^= 1);
    data.verify(&["--salvage"]);
    data.assert_intact();
    assert!(a.refusal().contains("has been salvaged"));

    let (has_succeeded, report) = a.recover(&["--yes"]);
    assert!(has_succeeded && report.contains("may lack messages"), "{report}");
    a.start();
    assert_eq!(a.connect().drain("classic"), ["first", "last", "after"]);
}

#[test]
fn a_survivor_says_what_may_be_missing_and_then_goes_on_with_all_that_it_has() {
    let [mut a, mut b, mut c] = nodes::running();
    let bodies = numbered(100, 1000);
    b.lead("orders");
    a.connect().put("orders", persistent(), &bodies);
    a.connect().store("here", &["kept"]);
    b.connect().store("elsewhere", &["lost"]);
    a.await_replicas("orders", "abc");
    b.kill_and_delete_data();
    c.kill_and_delete_data();
    assert!(a.recover(&["--yes"]).1.contains("lock"));
    a.kill();

    let (has_succeeded, report) = a.recover(&[]);
    assert!(!has_succeeded && report.contains("--yes"), "{report}");
    let section_of = |queue| report.split("\n\n").find(|section| section.contains(queue)).unwrap();
    assert!(section_of("'here'").contains("all their messages"), "{report}");
    assert!(section_of("'orders'").contains("may lack the last confirmed"), "{report}");
    assert!(section_of("'elsewhere'").contains("begin empty"), "{report}");

    assert!(a.recover(&["--yes"]).0);
    a.start();
    assert_eq!(a.connect().drain("here"), ["kept"]);
    assert_eq!(a.connect().depth("elsewhere"), 0);
    b.start();
    c.start();
    a.await_replicas("orders", "abc");
    a.kill();
    assert_same(&b.connect().drain("orders"), &bodies);
}

#[test]
fn a_queue_that_has_lost_its_majority_goes_on_when_an_operator_forces_it() {
    let [mut a, mut b, mut c] = nodes::running();
    a.lead("orders");
    a.ctl("delete_member orders c").unwrap();
    a.await_replicas("orders", "ab");
    a.connect().put("orders", persistent(), &["kept"]);
    b.kill_and_delete_data();
    assert!(a.ctl("force_quorum_queue orders").unwrap_err().contains("replace or forget"));

    c.allow_replacement_of("b");
    b.spawn();
    a.await_log("has been replaced");
    assert!(c.ctl("force_quorum_queue orders").unwrap_err().contains("no complete replica"));
    a.ctl("force_quorum_queue orders").unwrap();
    c.await_replicas("orders", "ab");
    a.start();
    c.start();
    assert_eq!(c.connect().drain("orders"), ["kept"]);
}

/// Gives the node a management port that is known before the node announces it.
fn fix_management_address(server: &ConfiguredServer) -> SocketAddr {
    let address = TcpListener::bind((server.cluster_address().ip(), 0)).unwrap().local_addr().unwrap();
    server.configure(&format!("management.tcp.ip = {}\nmanagement.tcp.port = {}", address.ip(), address.port()));
    address
}

#[test]
fn a_node_without_a_majority_still_answers_its_operator() {
    let mut servers = nodes::planned::<3>();
    let address = fix_management_address(&servers[0]);
    nodes::start_all(&mut servers);
    let [mut a, mut b, mut c] = servers;
    a.lead("orders");
    let status = a.ctl("cluster_status").unwrap();
    assert_eq!(status.matches(concat!("springhare ", env!("CARGO_PKG_VERSION"))).count(), 3, "{status}");
    assert!(!status.contains("no majority"), "{status}");
    b.kill();
    c.kill();

    for is_restarted in [false, true] {
        if is_restarted {
            a.spawn();
        }
        eventually("it says so", || a.ctl("cluster_status").is_ok_and(|status| status.contains("no majority")));
        let api = Api::new(address).logged_in("guest", "guest");
        assert_eq!(api.get("definitions")["queues"][0]["name"], "orders");
        assert_eq!(api.send("GET", "health/checks/is-in-service", "").status, 503);
        assert!(a.dial("http").get("guest:guest", "/metrics").contains("springhare_cluster_lease 0"));
    }
    assert_eq!(Api::new(address).logged_in("guest", "guest").send("PUT", "vhosts/new", "{}").status, 503);
}

#[test]
fn elections_and_changes_of_membership_are_in_the_log() {
    let mut servers = nodes::planned::<3>();
    nodes::start_all(&mut servers[..2]);
    let [mut a, b, mut c] = servers;
    a.lead("orders");
    c.start();
    assert!(b.await_log("a member has joined").contains("\"c\""));
    eventually("the leader names the new voter", || {
        a.read("stderr").lines().any(|line| line.contains("now votes") && line.contains("orders"))
    });

    a.kill();
    eventually("the new leader says so", || {
        let logs = b.read("stderr") + &c.read("stderr");
        logs.lines().any(|line| line.contains("elected leader") && line.contains("orders"))
    });
    eventually("a is forgotten", || b.ctl("forget_cluster_node a").is_ok());
    assert!(c.await_log("a member has been removed").contains("\"a\""));
}
