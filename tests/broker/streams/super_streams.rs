//! Creating and deleting super streams, when something gets in the way.

use wire::stream::OffsetSpecification::First;
use wire::stream::{List, Request, Response, ResponseCode};

use crate::harness::ConfiguredServer;

fn creation<'a>(partitions: &'a [&'a str]) -> Request<'a> {
    let partitions = List::new(partitions);
    Request::CreateSuperStream { name: "orders", partitions, binding_keys: partitions, arguments: List::default() }
}

#[test]
fn a_creation_that_fails_half_way_leaves_nothing() {
    let server = ConfiguredServer::running("stream.listeners.tcp.1 = 127.0.0.1:0\ncluster_queue_limit = 2");
    let mut client = server.stream_client();
    assert_eq!(client.attempt(creation(&["a", "b", "c"])), ResponseCode::PreconditionFailed);
    assert_eq!(server.ctl("-s list_queues name").unwrap().trim(), "");
    assert_eq!(client.attempt(Request::Partitions { super_stream: "orders" }), ResponseCode::StreamDoesNotExist);

    client.call(creation(&["b", "a"]));
    let reply = client.call(Request::Partitions { super_stream: "orders" });
    assert_eq!(reply.response(), Some(Response::Partitions { streams: List::new(&["b", "a"]) }));
}

#[test]
fn a_deletion_needs_the_permissions_for_all_partitions_and_is_announced() {
    let server = ConfiguredServer::running("stream.listeners.tcp.1 = 127.0.0.1:0");
    let [mut owner, mut reader] = [server.stream_client(), server.stream_client()];
    owner.call(creation(&["a", "b"]));
    reader.subscribe("b", First);

    server.ctl("set_permissions guest ^(orders|a)$ .* .*").unwrap();
    assert_eq!(owner.attempt(Request::DeleteSuperStream { name: "orders" }), ResponseCode::AccessRefused);
    assert_eq!(owner.attempt(Request::StreamStats { stream: "a" }), ResponseCode::Ok);

    server.ctl("set_permissions guest .* .* .*").unwrap();
    owner.call(Request::DeleteSuperStream { name: "orders" });
    assert_eq!(reader.await_lost_stream(), "b");
    let reply = reader.call(Request::Metadata { streams: List::new(&["b"]) });
    let Some(Response::Metadata { streams, .. }) = reply.response() else { unreachable!() };
    assert_eq!(streams.iter().next().unwrap().code, ResponseCode::StreamDoesNotExist);
}
