//! Accepts AMQP connections and deals them out to the shards.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use crate::connection::{Entrance, Origin};
use crate::shard::{Arrival, Remote};

/// How long the acceptor rests after a failure, such as having run out of descriptors.
const RETRY: Duration = Duration::from_millis(100);

pub struct Acceptor {
    listener: Arc<TcpListener>,
    stopping: Arc<AtomicBool>,
    thread: thread::JoinHandle<()>,
}

impl Acceptor {
    pub fn start(listener: TcpListener, shards: Remote) -> io::Result<Self> {
        let (listener, stopping) = (Arc::new(listener), Arc::new(AtomicBool::new(false)));
        let thread = thread::Builder::new().name("acceptor".into()).spawn({
            let (listener, stopping) = (listener.clone(), stopping.clone());
            move || accept(&listener, &shards, &stopping)
        })?;
        Ok(Self { listener, stopping, thread })
    }

    pub fn stop(self) {
        self.stopping.store(true, Ordering::SeqCst);
        // This is what makes a blocked `accept` return.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        let _ = self.thread.join();
    }
}

fn accept(listener: &TcpListener, shards: &Remote, stopping: &AtomicBool) {
    for stream in listener.incoming().take_while(|_| !stopping.load(Ordering::SeqCst)) {
        match stream {
            // Preparing fails only for a peer that has already gone.
            Ok(stream) => prepare(stream).into_iter().for_each(|arrival| shards.serve(arrival)),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                thread::sleep(RETRY);
            }
        }
    }
}

fn prepare(stream: TcpStream) -> io::Result<Arrival> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    let origin = Origin::new(stream.peer_addr()?, stream.local_addr()?);
    Ok(Arrival::plain(stream.into(), Entrance::Network(origin)))
}
