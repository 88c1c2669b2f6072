//! `rabbitmq-stream://`, against springhare.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use wire::stream::{Frame, ServerCommand};

use crate::broker::Springhare;
use crate::failover::{in_doubt, mortal_node};
use crate::program::{Outcome, run, spawn_with};

#[test]
fn every_consumer_gets_every_message_of_its_streams() {
    let broker = Springhare::start(4);
    for (flags, counts) in [
        ("-C 20000", [20_000, 20_000]),
        ("-x 4 -y 3 -u a,b,c -C 2000 -s 300 -c 100 -q 1 --threads 2", [8000, 24_000]),
        ("-x 2 -y 4 -qp s-%d -qpf 1 -qpt 2 -C 500 -mp contentType=text/plain,tenant=7", [1000, 2000]),
        ("-C 5 -s 1000000", [5, 5]),
        ("-C 100 -R 500 -vs 20:0.01 -vs 300:0.01 -r 2000", [100, 100]),
    ] {
        let outcome = run(&broker.stream_uri, flags).passes();
        assert_eq!(["confirmed", "received"].map(|row| outcome.count(row)), counts, "{flags}");
    }
}

#[test]
fn a_named_stream_stays_and_can_be_read_again_from_any_offset() {
    let broker = Springhare::start(1);
    let foreign = |flags: &str| run(&broker.stream_uri, &format!("-u s {flags}")).passes().count("foreign");
    assert_eq!(foreign("-y 0 -C 70 -qa x-max-age=1h"), 0);
    assert_eq!(foreign("-p -x 0 -D 70 --offset first"), 70);
    assert_eq!(foreign("-p -C 10 --offset 45"), 25);
    run(&broker.stream_uri, "-u s -C 1 -qa max-age=2h").fails_with("refused Create: precondition failed");
    assert_eq!(foreign("-C 10 -qa max-age=1h --delete"), 0);
    assert_eq!(foreign("-C 10 --offset first"), 0);
}

#[test]
fn a_consumer_whose_node_dies_goes_on_through_another_with_no_gap_and_no_repeat() {
    let broker = Springhare::start(1);
    // The smaller node dies before the first delivery is whole.
    for budget_bytes in [3000, 100_000] {
        let uris = [mortal_node(&broker.stream_uri, budget_bytes), broker.stream_uri.clone()].join(",");
        let outcome = Outcome::of(spawn_with(&["--uris", &uris], "-cri 0.01 -u s -s 5000 -C 200 -c 7")).passes();
        assert_eq!((outcome.count("received") - outcome.count("foreign"), in_doubt(&outcome)), (200, 0));
    }
}

/// The URI of a relay that passes a broker's third chunk on this many times.
fn repeating_third_chunk(broker: &Springhare, times: usize) -> String {
    let address = broker.stream_uri.split_once("://").unwrap().1.to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("rabbitmq-stream://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming() {
            let (mut client, mut server) = (client.unwrap(), TcpStream::connect(&address).unwrap());
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both)));
            thread::spawn(move || -> std::io::Result<()> {
                let mut chunks = 0;
                loop {
                    let mut bytes = vec![0; 4];
                    server.read_exact(&mut bytes)?;
                    bytes.resize(Frame::announced_size(&bytes, u32::MAX).unwrap().unwrap(), 0);
                    server.read_exact(&mut bytes[4..])?;
                    let command = ServerCommand::decode(Frame::parse(&bytes, u32::MAX).unwrap().unwrap());
                    let is_chunk = matches!(command, Ok(ServerCommand::Deliver { .. }));
                    chunks += usize::from(is_chunk);
                    client.write_all(&bytes.repeat(if is_chunk && chunks == 3 { times } else { 1 }))?;
                }
            });
        }
    });
    uri
}

#[test]
fn a_chunk_that_is_lost_or_comes_twice_fails_the_run() {
    let broker = Springhare::start(1);
    run(&repeating_third_chunk(&broker, 0), "-C 10 -c 1 --stall-timeout 2").fails_with("1 lost");
    run(&repeating_third_chunk(&broker, 2), "-C 10 -c 1").fails_with("1 duplicated");
}

#[test]
fn flags_without_a_meaning_are_refused() {
    let broker = Springhare::start(1);
    for flags in [
        "-e orders",
        "-t fanout",
        "-k key",
        "-f mandatory",
        "-na",
        "-A 5",
        "-m 5",
        "-n 5",
        "--rpc 1",
        "-u q -qq",
        "-qa x-queue-type=classic",
        "-ad true",
        "-q 40000",
    ] {
        run(&broker.stream_uri, &format!("-C 1 {flags}")).refuses_with("does not go with the stream protocol");
    }
    run(&broker.stream_uri, "-C 1 -s 2000000").refuses_with("have room for a body of at most");
    run(&broker.stream_uri, "-C 1 -y 0 --offset first").refuses_with("no effect without a consumer");
    run(&broker.uri, "-C 1 --offset first").refuses_with("--offset needs a rabbitmq-stream:// URI");
}
