//! What protects the connections between nodes, and what a node logs of a peer that does not fit.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rcgen::CertificateParams;

use crate::harness::certificate_authority::CertificateAuthority;
use crate::harness::methods::*;
use crate::harness::relay::Relays;
use crate::harness::{ConfiguredServer, nodes};

fn give_certificate(server: &ConfiguredServer, trusted: &CertificateAuthority, issuer: &CertificateAuthority) {
    let identity = issuer.issue(&CertificateParams::new([server.cluster_address().ip().to_string()]).unwrap());
    server.write("ca.pem", trusted.certificate.pem());
    server.write("cert.pem", identity.certificate.pem());
    server.write("key.pem", identity.key.serialize_pem());
    server.configure("cluster.ssl.cacertfile = ca.pem\ncluster.ssl.certfile = cert.pem\ncluster.ssl.keyfile = key.pem");
}

#[test]
fn by_default_no_message_name_or_secret_can_be_read_between_nodes() {
    let mut servers = nodes::planned::<3>();
    let relays = Relays::between(&servers);
    nodes::start_all(&mut servers);
    let body = "a confidential body ".repeat(500);
    servers[0].lead("confidential-queue");
    servers[1].connect().put("confidential-queue", persistent(), &[&body]);
    assert_eq!(servers[2].queue("confidential-queue")["leader"], "a");
    assert_eq!(servers[2].connect().drain("confidential-queue"), [body.as_str()]);

    let traffic = relays.traffic();
    assert!(traffic.len() > 3 * body.len(), "the nodes have bypassed the relays");
    for text in ["confidential", "guest", "address", nodes::SECRET] {
        assert_eq!(memchr::memmem::find(&traffic, text.as_bytes()), None, "{text}");
    }
}

#[test]
fn a_node_with_another_secret_is_told_so_and_line_ends_are_no_part_of_a_secret() {
    let mut servers = nodes::planned::<3>();
    servers[1].write("secret", format!("\u{feff}{}\r\n", nodes::SECRET));
    servers[2].write("secret", "a guess");
    servers[2].spawn();
    nodes::start_all(&mut servers[..2]);
    servers[2].await_log("another cluster secret");
    assert_eq!(servers[0].api("guest:guest", "nodes").as_array().unwrap().len(), 2);
}

#[test]
fn a_node_of_protocol_1_is_refused_with_both_versions_in_the_log() {
    let greeting = [&b"springhare\r\n\0\0\0\x01"[..], &[7; 32]].concat();
    let [mut a, b] = nodes::planned();
    let old_node = TcpListener::bind(b.cluster_address()).unwrap();
    a.spawn();
    let mut socket = old_node.accept().unwrap().0;
    let mut heard = [0; 16];
    socket.write_all(&greeting).unwrap();
    socket.read_exact(&mut heard).unwrap();
    assert_eq!(&heard, b"springhare\r\n\0\0\0\x02", "the old node can log the version too");
    a.await_log("speaks version 1 of the cluster protocol, and this one 2");

    // With certificates, such a node begins with a TLS record.
    let mut socket = TcpStream::connect(a.cluster_address()).unwrap();
    socket.write_all(&[22, 3, 1]).unwrap();
    a.await_log("as version 1 of the cluster protocol does");
}

#[test]
fn nodes_with_certificates_take_in_only_those_that_they_trust_and_that_know_the_secret() {
    let mut servers = nodes::planned::<5>();
    let ours = CertificateAuthority::new("ours", None);
    let other = CertificateAuthority::new("other", None);
    for (server, issuer) in servers.iter().zip([&ours, &ours, &ours, &other, &ours]) {
        give_certificate(server, &ours, issuer);
    }
    servers[4].write("secret", "a guess");
    servers[3..].iter_mut().for_each(ConfiguredServer::spawn);
    nodes::start_all(&mut servers[..3]);
    servers[0].lead("orders");
    assert!(servers[1].connect().offer("orders", persistent(), "sealed"));
    servers[0].await_log("invalid peer certificate");
    servers[0].await_log("another cluster secret");
    assert_eq!(servers[0].api("guest:guest", "nodes").as_array().unwrap().len(), 3);
}

#[test]
fn a_node_with_certificates_refuses_one_without_and_both_say_why() {
    let [mut a, mut b] = nodes::planned();
    let authority = CertificateAuthority::new("ours", None);
    give_certificate(&a, &authority, &authority);
    a.spawn();
    b.spawn();
    a.await_log("this node has certificates in cluster.ssl, and the other one has none");
    b.await_log("the other node has certificates in cluster.ssl, and this one has none");
}
