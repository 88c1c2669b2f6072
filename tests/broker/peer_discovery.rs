//! Nodes that find each other by RabbitMQ's `cluster_formation` keys. `hosts.c` resolves their names.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::methods::*;
use crate::harness::{ConfiguredServer, nodes};

const CLASSIC: &str = "cluster_formation.peer_discovery_backend = rabbit_peer_discovery_classic_config
    cluster_formation.classic_config.nodes.1 = rabbit@pod-0.nodes
    cluster_formation.classic_config.nodes.2 = rabbit@pod-1.nodes
    cluster_formation.classic_config.nodes.3 = rabbit@pod-2.nodes";
const DNS: &str = "cluster_formation.peer_discovery_backend = dns
    cluster_formation.dns.hostname = nodes
    cluster_formation.target_cluster_size_hint = 3";
const KUBERNETES: &str = "cluster_formation.peer_discovery_backend = k8s
    cluster_formation.target_cluster_size_hint = 3";

/// Three nodes named `rabbit@pod-N.nodes`, each with a loopback address of its own and the same port. The name `nodes`
/// has all three addresses. None runs yet.
fn pods(formation: &str) -> [ConfiguredServer; 3] {
    static HOSTS: AtomicU8 = AtomicU8::new(128);
    let [.., high, low] = std::process::id().to_be_bytes();
    let ips = [(); 3].map(|()| Ipv4Addr::new(127, high, low, HOSTS.fetch_add(1, Ordering::Relaxed)));
    let port = TcpListener::bind((ips[0], 0)).unwrap().local_addr().unwrap().port();
    let hosts = String::from_iter((0..).zip(ips).map(|(pod, ip)| format!("{ip} pod-{pod}.nodes\n{ip} nodes\n")));
    std::array::from_fn(|pod| {
        let mut server = ConfiguredServer::new(&format!(
            "node_name = rabbit@pod-{pod}.nodes\ndistribution.listener.interface = {}
            distribution.listener.port_range.min = {port}\n{formation}\n",
            ips[pod]
        ));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/hosts.c");
        let compiled =
            Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(server.path("hosts.so")).status();
        assert!(compiled.unwrap().success());
        server.environment = vec![("LD_PRELOAD", "./hosts.so"), ("RABBITMQ_ERLANG_COOKIE", nodes::SECRET)];
        set_hosts(&server, &hosts);
        server
    })
}

fn set_hosts(server: &ConfiguredServer, hosts: &str) {
    server.write("hosts.new", hosts);
    fs::rename(server.path("hosts.new"), server.path("hosts")).unwrap();
}

fn founders(servers: &[ConfiguredServer]) -> usize {
    servers.iter().filter(|server| server.read("stderr").contains("founded a cluster")).count()
}

/// Starts a cluster with one confirmed message, and then ends the first pod and deletes its data.
fn cluster_whose_first_pod_is_empty(formation: &str) -> [ConfiguredServer; 3] {
    let mut servers = pods(formation);
    nodes::start_all(&mut servers);
    assert_eq!(founders(&servers), 1);
    servers[1].lead("orders");
    servers[1].connect().put("orders", persistent(), &["kept"]);
    servers[0].kill_and_delete_data();
    servers
}

#[track_caller]
fn assert_refused(server: &mut ConfiguredServer) {
    assert!(!server.await_ready());
    server.await_log("replace_cluster_node");
    assert!(!server.read("stderr").contains("founded a cluster"));
}

#[test]
fn each_back_end_forms_one_cluster_which_takes_an_empty_node_only_as_a_replacement() {
    for formation in [CLASSIC, DNS, KUBERNETES] {
        let [mut first, second, _third] = cluster_whose_first_pod_is_empty(formation);
        first.spawn();
        assert_refused(&mut first);
        second.ctl("replace_cluster_node rabbit@pod-0.nodes").unwrap();
        first.start();
        assert_eq!(first.connect().drain("orders"), ["kept"]);
    }
}

#[test]
fn an_empty_first_pod_founds_nothing_while_no_name_resolves_in_time() {
    let [mut first, second, third] = cluster_whose_first_pod_is_empty(KUBERNETES);
    let hosts = first.read("hosts");
    set_hosts(&first, "slow pod-1.nodes\n");
    set_hosts(&second, &String::from_iter(hosts.split_inclusive('\n').skip(1)));
    set_hosts(&third, &second.read("hosts"));
    first.spawn();
    first.await_log("only when every peer has answered");
    set_hosts(&first, &hosts);
    assert_refused(&mut first);
}

#[test]
fn two_empty_pods_found_nothing_while_the_third_is_frozen() {
    let [mut first, mut second, third] = cluster_whose_first_pod_is_empty(KUBERNETES);
    third.signal(Signal::STOP);
    second.kill_and_delete_data();
    first.spawn();
    second.spawn();
    first.await_log("only when every peer has answered");
    second.await_log("only when every peer has answered");
    third.signal(Signal::CONT);
    first.await_log("empty data directory");
    assert_eq!(founders(&[first, second]), 0);
}

#[test]
fn a_node_that_dns_shows_only_itself_waits_for_the_others() {
    let mut servers = pods(DNS);
    let hosts = servers[0].read("hosts");
    for (pod, server) in servers.iter_mut().enumerate() {
        set_hosts(server, &String::from_iter(hosts.split_inclusive('\n').skip(2 * pod).take(2)));
        server.spawn();
        server.await_log("only 1 of 3 nodes");
    }
    servers.iter().for_each(|server| set_hosts(server, &hosts));
    assert!(servers.iter_mut().all(ConfiguredServer::await_ready));
    servers[0].await_running(3);
    assert_eq!(founders(&servers), 1);
}

#[test]
fn an_empty_seed_that_knows_no_other_node_is_called_by_the_members_and_refused() {
    let seed = "cluster_formation.classic_config.nodes.1 = rabbit@pod-0.nodes
        cluster_formation.target_cluster_size_hint = 3";
    let [mut first, _second, _third] = cluster_whose_first_pod_is_empty(seed);
    first.spawn();
    assert_refused(&mut first);
}

#[test]
fn a_single_node_with_data_founds_the_cluster_whatever_its_ordinal() {
    let mut servers = pods(KUBERNETES);
    let as_member = servers[2].read("rabbitmq.conf");
    servers[2].write("rabbitmq.conf", "");
    servers[2].start();
    servers[2].connect().store("classic", &["kept"]);
    servers[2].write("rabbitmq.conf", as_member);
    nodes::start_all(&mut servers);
    assert_eq!(servers[0].connect().drain("classic"), ["kept"]);
}

#[test]
fn settings_with_which_a_second_cluster_could_form_stop_the_start() {
    for (lines, cause) in [
        ("cluster_formation.peer_discovery_backend = k8s", "target_cluster_size_hint"),
        ("cluster_formation.peer_discovery_backend = dns\ncluster_formation.dns.hostname = a", "size_hint"),
        ("cluster_formation.classic_config.nodes.1 = rabbit@pod-0.nodes", "target_cluster_size_hint"),
        ("cluster_formation.peer_discovery_backend = consul", "expected classic_config, dns or k8s"),
        ("cluster_formation.dns.hostname = nodes", "need peer_discovery_backend"),
        ("cluster_formation.classic_config.nodes.1 = pod-1", "expected a node name"),
        (&format!("{KUBERNETES}\nnode_name = rabbit@pod.nodes-1"), "StatefulSet"),
        (KUBERNETES, "RABBITMQ_ERLANG_COOKIE"),
    ] {
        let refusal = ConfiguredServer::new(&format!("node_name = rabbit@pod-0.nodes\n{lines}")).refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

fn definitions(queues: impl IntoIterator<Item = serde_json::Value>) -> String {
    let everything = json!({"vhost": "/", "user": "guest", "configure": ".*", "write": ".*", "read": ".*"});
    let guest = json!({"name": "guest", "password": "guest", "tags": "administrator"});
    json!({"vhosts": [{"name": "/"}], "users": [guest], "permissions": [everything], "queues": Vec::from_iter(queues)})
        .to_string()
}

fn classic_queues(prefix: &str, count: usize) -> impl Iterator<Item = serde_json::Value> {
    (0..count).map(move |number| json!({"vhost": "/", "name": format!("{prefix}{number}")}))
}

/// The ordinals of the pods that have the queues, in ascending order.
fn hosts_of(server: &ConfiguredServer, prefix: &str, count: usize) -> String {
    let node_of = |number| server.queue(&format!("{prefix}{number}"))["node"].as_str().unwrap().to_owned();
    let mut ordinals =
        Vec::from_iter((0..count).map(|number| node_of(number).replace(|it: char| !it.is_numeric(), "")));
    ordinals.sort();
    ordinals.concat()
}

#[test]
fn classic_queues_that_a_new_cluster_loads_are_spread_over_all_its_nodes() {
    let mut servers = pods(&format!("{KUBERNETES}\nload_definitions = definitions.json"));
    servers.iter().for_each(|server| server.write("definitions.json", definitions(classic_queues("q", 6))));
    nodes::start_all(&mut servers);
    assert_eq!(hosts_of(&servers[0], "q", 6), "001122");
}

#[test]
fn an_import_puts_classic_queues_on_the_nodes_that_run_unless_a_locator_says_where() {
    let mut servers = pods(CLASSIC);
    nodes::start_all(&mut servers);
    servers[2].kill();
    servers[0].await_running(2);
    let local = json!({"vhost": "/", "name": "local0", "arguments": {"x-queue-leader-locator": "client-local"}});
    servers[0].write("definitions.json", definitions(classic_queues("q", 4).chain([local])));
    servers[0].ctl(&format!("import_definitions {}", servers[0].path("definitions.json").display())).unwrap();
    assert_eq!([hosts_of(&servers[1], "q", 4), hosts_of(&servers[1], "local", 1)], ["0011", "0"]);
    for queue in ["q0", "q1"] {
        servers[0].connect().put(queue, persistent(), &["kept"]);
    }
    nodes::start_all(&mut servers);
    assert_eq!(hosts_of(&servers[2], "q", 4), "0011");
    assert_eq!(["q0", "q1"].map(|queue| servers[2].connect().drain(queue)), [["kept"]; 2]);
}
