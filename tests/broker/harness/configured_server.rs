//! A directory with a `rabbitmq.conf` and the files that it names, and a broker that is run in it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use base64::prelude::*;
use rustix::process::{Pid, Signal, kill_process};
use springhare::frontend::FRAME_MAX_BYTES;
use tempfile::TempDir;

use super::stopped_thread::StoppedThread;
use super::{Client, Stream, eventually};

/// This configuration is read before each test's own file, so that no test takes a default port.
const FREE_PORTS: &str = "listeners.tcp.default = 127.0.0.1:0\nmanagement.tcp.ip = 127.0.0.1\nmanagement.tcp.port = 0
shards = 2";

/// A broker process that is configured by files, alone or as a node of a cluster. Dropping it kills the process.
pub struct ConfiguredServer {
    directory: TempDir,
    pub flags: Vec<&'static str>,
    pub environment: Vec<(&'static str, &'static str)>,
    process: Option<Child>,
    ready_line: String,
}

impl ConfiguredServer {
    pub fn new(config: &str) -> Self {
        let server = Self {
            directory: TempDir::new().unwrap(),
            flags: Default::default(),
            environment: Default::default(),
            process: Default::default(),
            ready_line: Default::default(),
        };
        server.write("ports.conf", FREE_PORTS);
        server.write("rabbitmq.conf", config);
        server
    }

    #[track_caller]
    pub fn running(config: &str) -> Self {
        let mut server = Self::new(config);
        server.start();
        server
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.path().join(file)
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    /// Starts the broker and waits until it is ready. An earlier process that still runs is killed first.
    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.launch(), "no start");
    }

    /// Starts a broker that must fail, and returns its one line of error.
    #[track_caller]
    pub fn refusal(&mut self) -> String {
        assert!(!self.launch(), "the broker started");
        assert_eq!(self.process.take().unwrap().wait().unwrap().code(), Some(1));
        let error_line = self.read("stderr");
        assert_eq!(error_line.lines().count(), 1, "{error_line}");
        error_line
    }

    fn launch(&mut self) -> bool {
        self.spawn();
        self.await_ready()
    }

    /// Starts the broker without waiting for it, since it may itself wait for other nodes.
    pub fn spawn(&mut self) {
        self.kill();
        let mut command = Command::new(env!("CARGO_BIN_EXE_springhare"));
        command.current_dir(&self.directory).env_clear().envs(self.environment.clone());
        command.args(["--config", "ports.conf", "--config", "rabbitmq.conf"]).args(&self.flags);
        command.stdout(Stdio::piped()).stderr(File::create(self.path("stderr")).unwrap());
        self.process = Some(command.spawn().unwrap());
    }

    /// Waits for the broker's ready line. Returns false if the broker exits instead.
    pub fn await_ready(&mut self) -> bool {
        let output = self.process.as_mut().unwrap().stdout.as_mut().unwrap();
        self.ready_line.clear();
        BufReader::new(output).read_line(&mut self.ready_line).unwrap() > 0
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub fn stop_shard(&self, shard: usize) -> StoppedThread {
        StoppedThread::new(Pid::from_child(self.process.as_ref().unwrap()), &format!("shard-{shard}-"))
    }

    /// Waits for a line with this text in a file, and returns it.
    #[track_caller]
    pub fn await_line(&self, file: &str, text: &str) -> String {
        let find = || self.read(file).lines().find(|line| line.contains(text)).map(String::from);
        eventually(&format!("{file} has {text:?}"), || find().is_some());
        find().unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) -> String {
        self.await_line("stderr", text)
    }

    /// The addresses that the broker has announced for a URL scheme. The kind `metrics` gives those for Prometheus.
    pub fn addresses(&self, kind: &str) -> Vec<SocketAddr> {
        let urls = self.ready_line.split_whitespace().filter_map(|word| word.split_once("://"));
        let kinds =
            urls.map(|(scheme, rest)| rest.strip_suffix("/metrics").map_or((scheme, rest), |it| ("metrics", it)));
        kinds
            .filter(|(found, _)| *found == kind)
            .map(|(_, address)| address.split('/').next().unwrap().parse().unwrap())
            .collect()
    }

    pub fn dial(&self, kind: &str) -> Stream {
        Stream::to(self.addresses(kind)[0])
    }

    pub fn connect(&self) -> Client {
        self.dial("amqp").log_in_as_guest()
    }

    /// Runs `springhare ctl`, and returns its output or its error. Arguments are separated by spaces.
    pub fn ctl(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_springhare"));
        command.env("SPRINGHARE_URL", format!("http://{}", self.addresses("http")[0]));
        let Output { status, stdout, stderr } = command.arg("ctl").args(line.split(' ')).output().unwrap();
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if status.success() { Ok(out) } else { Err(err) }
    }

    #[track_caller]
    pub fn api(&self, login: &str, path: &str) -> serde_json::Value {
        let answer = self.dial("http").get(login, &format!("/api/{path}"));
        assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}

impl Drop for ConfiguredServer {
    fn drop(&mut self) {
        self.kill();
        eprintln!("the broker's log:\n{}", self.read("stderr"));
    }
}

impl Stream {
    /// A client with channel 1 open.
    pub fn log_in_as_guest(self) -> Client {
        let mut client = Client::over(self);
        client.start();
        client.log_in();
        client.open(FRAME_MAX_BYTES);
        client
    }

    /// Sends an HTTP GET, and returns the whole response. The login is `user:password`.
    pub fn get(self, login: &str, path: &str) -> String {
        let request = format!("GET {path} HTTP/1.0\r\nAuthorization: Basic {}\r\n\r\n", BASE64_STANDARD.encode(login));
        let mut answer = String::new();
        self.after(request.as_bytes()).read_to_string(&mut answer).unwrap();
        answer
    }
}
