//! The stream protocol over TLS.

use wire::stream::OffsetSpecification::First;
use wire::stream::{List, Request, Response};

use super::stream_client::{StreamClient, assert_from};
use crate::harness::certificate_authority::{CertificateAuthority, named};
use crate::harness::{ConfiguredServer, numbered};

#[test]
fn messages_pass_over_tls_and_the_metadata_names_the_port_with_tls() {
    let mut server = ConfiguredServer::new(
        "stream.listeners.tcp.1 = 127.0.0.1:0
        stream.listeners.ssl.1 = 127.0.0.1:0
        ssl_options.certfile = server.pem
        ssl_options.keyfile = server.key",
    );
    let authority = CertificateAuthority::new("root", None);
    let identity = authority.issue(&named("server"));
    server.write("server.pem", identity.certificate.pem());
    server.write("server.key", identity.key.serialize_pem());
    server.start();

    let mut client = StreamClient::over(server.dial("rabbitmq-stream+tls").secured(&authority.client(None)));
    let bodies = [numbered(100, 20), numbered(4, 500_000)].concat();
    client.create("s", &[]).put(&bodies[..100]);
    client.put_in_chunks(2, &bodies[100..]);
    let reply = client.call(Request::Metadata { streams: List::new(&["s"]) });
    let Some(Response::Metadata { brokers, .. }) = reply.response() else { unreachable!() };
    let tls_port = server.addresses("rabbitmq-stream+tls")[0].port();
    assert_eq!(Vec::from_iter(brokers.iter().map(|broker| broker.port)), [u32::from(tls_port)]);
    assert_from(0, &client.subscribe("s", First).read(bodies.len()), &bodies);
    assert!(server.dial("rabbitmq-stream+tls").after(b"\0\0\0\x08\0\x12\0\x01\0\0\0\x01").ends());
}
