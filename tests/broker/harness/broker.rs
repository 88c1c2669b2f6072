//! The binary under test, on free ports and with a directory of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::methods::declare;
use super::{Client, eventually};

pub struct Broker {
    process: Child,
    address: SocketAddr,
    directory: TempDir,
}

pub fn on_each_broker(story: impl Fn(&mut Broker) + Sync) {
    on_each_broker_with(&[], story);
}

/// Runs a story against one shard and against four. A failure names the broker by its thread.
pub fn on_each_broker_with(options: &[&str], story: impl Fn(&mut Broker) + Sync) {
    thread::scope(|scope| {
        for shards in ["1", "4"] {
            let story = &story;
            let run = move || story(&mut Broker::start(&[&["--shards", shards], options].concat()));
            thread::Builder::new().name(format!("--shards {shards}")).spawn_scoped(scope, run).unwrap();
        }
    });
}

impl Broker {
    pub fn command(amqp: &str, data: &Path) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_springhare"));
        command
            .env("RUST_BACKTRACE", "0")
            .args(["serve", "--amqp", amqp, "--http", "127.0.0.1:0", "--data-dir"])
            .arg(data);
        command
    }

    fn start(options: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let log = File::create(directory.path().join("log")).unwrap();
        let mut process = Self::command("127.0.0.1:0", &directory.path().join("data"))
            .args(options)
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let (_, address) =
            line.trim_end().rsplit_once("amqp://").unwrap_or_else(|| panic!("no start:\n{}", log_of(&directory)));
        Self { process, address: address.parse().unwrap(), directory }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A client that has sent nothing yet.
    pub fn dial(&self) -> Client {
        Client::new(self.address)
    }

    /// A client with channel 1 open.
    pub fn connect(&self) -> Client {
        let mut client = self.dial();
        client.start();
        client.log_in();
        client.open(springhare::limits::FRAME_MAX_BYTES);
        client
    }

    /// One client on each of four shards.
    pub fn four_clients(&self) -> [Client; 4] {
        std::array::from_fn(|_| self.connect())
    }

    /// One queue on each of four shards.
    pub fn four_queues(&self) -> [&'static str; 4] {
        let mut client = self.connect();
        ["q0", "q1", "q2", "q3"].map(|queue| {
            client.call(declare(queue));
            queue
        })
    }

    pub fn send_sigterm(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("the broker exits", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let has_failed = self.process.try_wait().unwrap().is_some_and(|status| !status.success());
        _ = self.process.kill();
        _ = self.process.wait();
        // The test runner shows this only for a story that fails.
        eprintln!("the log of the broker on {} ends with:\n{}", self.address, log_of(&self.directory));
        assert!(thread::panicking() || !has_failed, "the broker did not survive");
    }
}

/// The last lines that a broker wrote to its standard error.
fn log_of(directory: &TempDir) -> String {
    let log = fs::read_to_string(directory.path().join("log")).unwrap();
    let lines = Vec::from_iter(log.lines());
    lines[lines.len().saturating_sub(12)..].join("\n")
}
