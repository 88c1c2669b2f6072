//! The binary under test, on free ports and with a directory of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, kill_process, prlimit, waitpid};
use tempfile::TempDir;

use super::methods::declare;
use super::{Api, Client, DataDirectory, copy_directory, eventually};

/// A broker process that is configured by flags. Dropping it kills the process, and fails the test if the broker had
/// crashed.
pub struct Broker {
    process: Child,
    /// The line in which the broker has announced its addresses.
    ready_line: String,
    directory: TempDir,
    shards: usize,
    options: Vec<String>,
    was_killed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// SIGTERM
    Clean,
    /// SIGKILL
    Kill,
}

pub fn on_each_broker(test: impl Fn(&mut Broker) + Sync) {
    on_each_broker_with(&[], test);
}

/// Runs a test against one shard and against four. The thread's name tells which of them failed.
pub fn on_each_broker_with(options: &[&str], test: impl Fn(&mut Broker) + Sync) {
    thread::scope(|scope| {
        for shards in [1, 4] {
            let test = &test;
            let run = move || test(&mut Broker::start(shards, options));
            thread::Builder::new().name(format!("--shards {shards}")).spawn_scoped(scope, run).unwrap();
        }
    });
}

/// Runs a test on each broker once for each way of stopping.
pub fn with_each_stop(options: &[&str], test: impl Fn(&mut Broker, Stop) + Sync) {
    for stop in [Stop::Clean, Stop::Kill] {
        eprintln!("with {stop:?}:");
        on_each_broker_with(options, |broker| test(broker, stop));
    }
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

    pub fn start(shards: usize, options: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), shards, options)
    }

    /// Starts on a copy of a data directory.
    pub fn restore(backup: &Path, shards: usize, options: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        copy_directory(backup, &directory.path().join("data"));
        Self::start_in(directory, shards, options)
    }

    fn start_in(directory: TempDir, shards: usize, options: &[&str]) -> Self {
        let options = Vec::from_iter(options.iter().map(|&text| text.into()));
        let mut process = spawn(&directory, shards, &options);
        let ready_line = ready_line_of(&mut process).unwrap_or_else(|| panic!("no start:\n{}", log_of(&directory)));
        Self { process, ready_line, directory, shards, options, was_killed: false }
    }

    pub fn shards(&self) -> usize {
        self.shards
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn data(&self) -> DataDirectory {
        DataDirectory::new(self.directory.path().join("data"))
    }

    /// The end of what the broker has logged since its last start.
    pub fn log(&self) -> String {
        log_of(&self.directory)
    }

    pub fn address(&self) -> SocketAddr {
        self.address_for("amqp")
    }

    pub fn http_address(&self) -> SocketAddr {
        self.address_for("http")
    }

    /// The address that the broker has announced for a URL scheme.
    pub fn address_for(&self, scheme: &str) -> SocketAddr {
        let address =
            self.ready_line.split_whitespace().find_map(|word| word.strip_prefix(scheme)?.strip_prefix("://"));
        let address = address.unwrap_or_else(|| panic!("no {scheme} in {}", self.ready_line));
        address.split('/').next().unwrap().parse().unwrap()
    }

    /// An API client that logs in as `guest`.
    pub fn api(&self) -> Api {
        Api::new(self.http_address()).logged_in("guest", "guest")
    }

    /// Logs in with the user's name as the password, and opens channel 1. An error is the text of the broker's refusal.
    pub fn connect_as(&self, user: &str, vhost: &str) -> Result<Client, String> {
        let mut client = self.dial();
        client.start();
        client.send_start_ok("PLAIN", format!("\0{user}\0{user}").as_bytes());
        client.open_vhost(vhost).map(|()| client)
    }

    /// A client that has sent nothing yet.
    pub fn dial(&self) -> Client {
        Client::new(self.address(), &[])
    }

    /// A client with channel 1 open.
    pub fn connect(&self) -> Client {
        self.connect_with(&[])
    }

    /// Like [`Self::connect`], for a client that announces further capabilities.
    pub fn connect_with(&self, capabilities: &'static [&'static str]) -> Client {
        let mut client = Client::new(self.address(), capabilities);
        client.start();
        client.log_in();
        client.open(springhare::frontend::FRAME_MAX_BYTES);
        client
    }

    /// One client on each of four shards. Each has already published, to no queue, and so will not migrate to another
    /// shard.
    pub fn four_clients(&self) -> [Client; 4] {
        std::array::from_fn(|_| {
            let mut client = self.connect();
            client.publish("", "", "");
            client
        })
    }

    /// One queue on each of four shards.
    pub fn four_queues(&self) -> [&'static str; 4] {
        let mut client = self.connect();
        ["q0", "q1", "q2", "q3"].map(|queue| {
            client.call(declare(queue));
            queue
        })
    }

    /// Suspends the process during `action`, so that its files are those of one moment.
    pub fn while_frozen(&self, action: impl FnOnce()) {
        let pid = Pid::from_child(&self.process);
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        action();
        kill_process(pid, Signal::CONT).unwrap();
    }

    pub fn limit_descriptors(&self, limit: u64) {
        let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
        prlimit(Some(Pid::from_child(&self.process)), Resource::Nofile, limit).unwrap();
    }

    pub fn send_sigterm(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("the broker exits", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }
}

/// Stopping, and starting again on the same data.
impl Broker {
    #[track_caller]
    pub fn stop(&mut self, stop: Stop) {
        assert_eq!(self.process.try_wait().unwrap(), None, "the broker did not survive");
        match stop {
            Stop::Clean => self.send_sigterm(),
            Stop::Kill => self.process.kill().unwrap(),
        }
        self.was_killed = stop == Stop::Kill;
        let status = self.exit_status();
        assert!(status.success() || self.was_killed, "{status}");
    }

    #[track_caller]
    pub fn start_again(&mut self, shards: usize) {
        self.launch(shards);
        self.ready_line = ready_line_of(&mut self.process).expect("the broker starts again");
    }

    #[track_caller]
    pub fn restart(&mut self, stop: Stop) {
        self.stop(stop);
        self.start_again(self.shards);
    }

    /// Starts a stopped broker and kills it, whether or not it has finished its recovery.
    #[track_caller]
    pub fn start_and_kill(&mut self, shards: usize, after: Duration) {
        self.launch(shards);
        thread::sleep(after);
        self.stop(Stop::Kill);
    }

    /// Starts another broker on the same data, which must fail, and returns its one line of error.
    #[track_caller]
    pub fn refusal_to_start(&self) -> String {
        let mut command = Self::command("127.0.0.1:0", self.data().path());
        command.args(["--shards", &self.shards.to_string()]).args(&self.options);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        if ready_line_of(&mut process).is_some() {
            process.kill().unwrap();
        }
        let output = process.wait_with_output().unwrap();
        let error_line = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code().is_some_and(|code| code != 0), "the broker started:\n{error_line}");
        assert_eq!(error_line.lines().count(), 1, "{error_line}");
        error_line
    }

    fn launch(&mut self, shards: usize) {
        assert!(self.process.try_wait().unwrap().is_some(), "the broker still runs");
        self.process = spawn(&self.directory, shards, &self.options);
        self.shards = shards;
        self.was_killed = false;
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let has_failed = !self.was_killed && self.process.try_wait().unwrap().is_some_and(|status| !status.success());
        _ = self.process.kill();
        _ = self.process.wait();
        // The test runner shows this only for a test that fails.
        eprintln!("the log of the broker on {} ends with:\n{}", self.address(), log_of(&self.directory));
        assert!(thread::panicking() || !has_failed, "the broker did not survive");
    }
}

fn spawn(directory: &TempDir, shards: usize, options: &[String]) -> Child {
    Broker::command("127.0.0.1:0", &directory.path().join("data"))
        .args(["--shards", &shards.to_string()])
        .args(options)
        .stdout(Stdio::piped())
        .stderr(File::create(directory.path().join("log")).unwrap())
        .spawn()
        .unwrap()
}

/// Waits until a broker serves, or has exited.
fn ready_line_of(process: &mut Child) -> Option<String> {
    let mut line = String::new();
    BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line.contains("amqp://").then_some(line)
}

/// The last lines that a broker wrote to its standard error.
fn log_of(directory: &TempDir) -> String {
    let log = fs::read_to_string(directory.path().join("log")).unwrap();
    let lines = Vec::from_iter(log.lines());
    lines[lines.len().saturating_sub(12)..].join("\n")
}
