//! What a shard relies on in its I/O, checked on both back ends.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, mkfifoat};
use rustix::net::{SendFlags, send};

use super::buffer_recycler::{BUFFER_BYTES, READS_PER_TURN};
use super::disk_call::{DiskCall, DiskCallKind, DiskOutput};
use super::disk_pool::DiskPool;
use super::doorbell::Doorbell;
use super::epoll::Epoll;
use super::io_backend::{IoBackend, IoEvent};
use super::uring::Uring;
use crate::id::ShardId;

fn epoll(doorbell: &Doorbell) -> IoBackend {
    IoBackend::Epoll(Epoll::new(doorbell, DiskPool::new(ShardId(0), &[]).unwrap()).unwrap())
}

pub fn on_each_backend(test: impl Fn(&mut IoBackend)) {
    let doorbell = Doorbell::new().unwrap();
    eprintln!("with epoll:");
    test(&mut epoll(&doorbell));
    let doorbell = Doorbell::new().unwrap();
    eprintln!("with io_uring:");
    test(&mut IoBackend::Uring(Uring::new(&doorbell).unwrap()));
}

/// Returns the client's end and the shard's end of a new connection.
fn connect(backend: &mut IoBackend, key: u32) -> (TcpStream, OwnedFd) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (accepted, _) = listener.accept().unwrap();
    accepted.set_nonblocking(true).unwrap();
    let socket = accepted.into();
    backend.add_socket(&socket, key).unwrap();
    (client, socket)
}

/// Runs turns until one has an event. `sockets` are in the order of their keys.
fn await_event(backend: &mut IoBackend, sockets: &[&OwnedFd]) -> IoEvent {
    for _ in 0..100 {
        match backend.next_event(|key| sockets[key as usize].as_fd()) {
            Some(IoEvent::ReceiveAgain(key)) => backend.receive(sockets[key as usize], key, true).unwrap(),
            Some(event) => return event,
            None => backend.wait(Some(Duration::from_millis(300))).unwrap(),
        }
    }
    panic!("no event has come");
}

/// Reads the socket with the key 0 once. Returns `None` at the end of its input.
fn read_once(backend: &mut IoBackend, socket: &OwnedFd) -> Option<Vec<u8>> {
    backend.receive(socket, 0, false).unwrap();
    match await_event(backend, &[socket]) {
        IoEvent::Received { key: 0, bytes, .. } => Some(bytes.into()),
        IoEvent::Ended(0) => None,
        _ => panic!("the event is not that of the read"),
    }
}

fn has_event(backend: &mut IoBackend, socket: &OwnedFd) -> bool {
    backend.wait(Some(Duration::ZERO)).unwrap();
    backend.next_event(|_| socket.as_fd()).is_some()
}

fn call(backend: &mut IoBackend, path: &str, kind: DiskCallKind) -> io::Result<DiskOutput> {
    let fd = Arc::new(File::options().read(true).write(true).open(path).unwrap().into());
    backend.start_disk(DiskCall { fd, kind }, 7).unwrap();
    let IoEvent::Disk { key: 7, result } = await_event(backend, &[]) else { panic!("the event is not the call's") };
    result
}

#[test]
fn a_socket_is_read_only_when_asked_and_its_end_follows_its_last_data() {
    on_each_backend(|backend| {
        let (mut client, socket) = connect(backend, 0);
        client.write_all(b"last words").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert!(!has_event(backend, &socket));
        assert_eq!(read_once(backend, &socket).unwrap(), b"last words");
        assert!(!has_event(backend, &socket));
        assert_eq!(read_once(backend, &socket), None);
    });
}

#[test]
fn input_that_exceeds_a_buffer_arrives_whole_and_in_bounded_reads() {
    on_each_backend(|backend| {
        let (mut client, socket) = connect(backend, 0);
        let sent = Vec::from_iter((0..=250).cycle().take(5 * BUFFER_BYTES));
        let mut received = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| client.write_all(&sent).unwrap());
            while received.len() < sent.len() {
                let part = read_once(backend, &socket).unwrap();
                assert!(part.len() <= BUFFER_BYTES);
                received.extend(part);
            }
        });
        assert!(received == sent);
    });
}

#[test]
fn the_data_after_an_urgent_byte_is_not_left_unread() {
    on_each_backend(|backend| {
        let (client, socket) = connect(backend, 0);
        client.set_nodelay(true).unwrap();
        for (bytes, flags) in [("a", SendFlags::empty()), ("!", SendFlags::OOB), ("b", SendFlags::empty())] {
            send(&client, bytes.as_bytes(), flags).unwrap();
        }
        assert_eq!([read_once(backend, &socket).unwrap(), read_once(backend, &socket).unwrap()], [b"a", b"b"]);
    });
}

#[test]
fn more_sockets_than_a_turn_can_read_are_all_read() {
    on_each_backend(|backend| {
        let keys = 0..u32::from(READS_PER_TURN) + 5;
        let connections = Vec::from_iter(keys.clone().map(|key| connect(backend, key)));
        for (key, (client, socket)) in keys.clone().zip(&connections) {
            send(client, &[key as u8], SendFlags::empty()).unwrap();
            backend.receive(socket, key, false).unwrap();
        }
        let sockets = Vec::from_iter(connections.iter().map(|(_, socket)| socket));
        let mut read = Vec::from_iter(keys.clone().map(|_| match await_event(backend, &sockets) {
            IoEvent::Received { key, bytes, .. } if bytes == [key as u8][..] => key,
            _ => panic!("the event is not a read of the socket's own byte"),
        }));
        read.sort_unstable();
        assert!(read.into_iter().eq(keys));
    });
}

#[test]
fn a_full_socket_is_reported_once_its_peer_has_read() {
    on_each_backend(|backend| {
        let (client, socket) = connect(backend, 0);
        assert!(!has_event(backend, &socket));
        let written: usize = std::iter::from_fn(|| rustix::io::write(&socket, &[0; 1 << 16]).ok()).sum();
        backend.await_writable(&socket, 0).unwrap();
        io::copy(&mut (&client).take(written as u64), &mut io::sink()).unwrap();
        assert!(matches!(await_event(backend, &[&socket]), IoEvent::Writable(0)));
    });
}

#[test]
fn a_shutdown_completes_the_read_that_is_under_way() {
    on_each_backend(|backend| {
        let (_client, socket) = connect(backend, 0);
        backend.receive(&socket, 0, false).unwrap();
        assert!(!has_event(backend, &socket));
        rustix::net::shutdown(&socket, rustix::net::Shutdown::Both).unwrap();
        assert!(matches!(await_event(backend, &[&socket]), IoEvent::Ended(0)));
    });
}

#[test]
fn a_socket_that_moves_to_another_shard_keeps_its_unread_data() {
    on_each_backend(|second| {
        let doorbell = Doorbell::new().unwrap();
        let first = &mut epoll(&doorbell);
        let (mut client, socket) = connect(first, 0);
        client.write_all(b"unread").unwrap();
        assert!(!has_event(first, &socket));
        first.remove_socket(&socket);
        second.add_socket(&socket, 0).unwrap();
        assert_eq!(read_once(second, &socket).unwrap(), b"unread");
    });
}

#[test]
fn the_errors_of_a_write_and_of_a_sync_are_reported() {
    on_each_backend(|backend| {
        let write = DiskCallKind::Write { offset: 0, bytes: "record".into() };
        assert_eq!(call(backend, "/dev/full", write).unwrap_err().raw_os_error(), Some(libc::ENOSPC));
        for sync in [DiskCallKind::SyncData, DiskCallKind::SyncAll] {
            assert_eq!(call(backend, "/dev/null", sync).unwrap_err().raw_os_error(), Some(libc::EINVAL));
        }
    });
}

#[test]
fn a_wait_ends_at_once_if_an_event_has_not_been_taken() {
    on_each_backend(|backend| {
        let fd = Arc::new(File::open("/dev/zero").unwrap().into());
        backend.start_disk(DiskCall { fd, kind: DiskCallKind::Read { offset: 0, length: 1 } }, 7).unwrap();
        // A shard that is told to stop waits again before it has taken the events of its last turn.
        backend.wait(None).unwrap();
        backend.wait(None).unwrap();
        assert!(matches!(await_event(backend, &[]), IoEvent::Disk { key: 7, result: Ok(_) }));
    });
}

#[test]
fn a_disk_call_that_hangs_holds_up_neither_sockets_nor_other_calls() {
    let (directory, doorbell) = (tempfile::tempdir().unwrap(), Doorbell::new().unwrap());
    let backend = &mut epoll(&doorbell);
    let fd = Arc::new(OwnedFd::from(File::open(directory.path()).unwrap()));
    // Opening a named pipe for reading blocks until somebody opens it for writing.
    mkfifoat(&fd, "pipe", Mode::RWXU).unwrap();
    let kind = DiskCallKind::Open { name: c"pipe".into(), flags: OFlags::RDONLY };
    backend.start_disk(DiskCall { fd, kind }, 1).unwrap();

    let (mut client, socket) = connect(backend, 0);
    client.write_all(b"served").unwrap();
    assert_eq!(read_once(backend, &socket).unwrap(), b"served");
    let read = call(backend, "/dev/zero", DiskCallKind::Read { offset: 0, length: 3 });
    assert!(matches!(read, Ok(DiskOutput::Read(bytes)) if bytes == [0; 3]));

    let _writer = File::options().write(true).open(directory.path().join("pipe")).unwrap();
    assert!(matches!(await_event(backend, &[]), IoEvent::Disk { key: 1, result: Ok(DiskOutput::Opened(_)) }));
}
