//! Waiting for the broker's process to serve, and stopping it.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use ureq::http::{Method, StatusCode};

use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::api::ApiClient;
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::local::LocalSocket;
use crate::cli::ctl::report::Report;

const AWAIT_STARTUP_TIMEOUT: Duration = Duration::from_secs(300);
const WAIT_TIMEOUT: Duration = Duration::from_secs(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(100);
const HAS_STARTED: &str = "health/checks/metadata-store/initialized";

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "await_startup",
        about: "Wait until the node serves",
        banner: "",
        action: Run(|call| await_startup(call, AWAIT_STARTUP_TIMEOUT, None)),
    },
    Verb {
        usage: "wait --pid",
        about: "Wait until the node serves, and fail if this process ends first",
        banner: "Waiting for the node to start while OS process '{pid}' is running",
        action: Run(|call| {
            let process = Pid::from_raw(call.number("pid")).and_then(|pid| ProcessHandle::open(pid).ok());
            await_startup(call, WAIT_TIMEOUT, Some(process.ok_or_else(not_running)?))
        }),
    },
    Verb {
        usage: "shutdown",
        about: "Stop the node on this host, and wait until its process has ended",
        banner: "",
        action: Run(|call| stop(call, own_broker(call)?.ok_or_else(no_own_broker)?)),
    },
    Verb {
        usage: "stop --idempotent",
        about: "The same",
        banner: "",
        action: Run(|call| match own_broker(call)? {
            Some(pid) => stop(call, pid),
            None if call.has("idempotent") && !answers(call)? => Ok(Report::Message("The node is not running".into())),
            None => Err(no_own_broker()),
        }),
    },
];

/// A pidfd of the broker's process. Unlike a process id, it cannot be reused for another process.
struct ProcessHandle(OwnedFd);

impl ProcessHandle {
    fn open(pid: Pid) -> io::Result<Self> {
        Ok(Self(pidfd_open(pid, PidfdFlags::empty())?))
    }

    fn ends_within(&self, time: Duration) -> bool {
        let timeout = Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() };
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout)) == Ok(1)
    }
}

fn not_running() -> CtlFailure {
    CtlFailure::new(Exit::Unavailable, "The process is not running")
}

fn no_own_broker() -> CtlFailure {
    CtlFailure::new(Exit::Unavailable, "No such broker runs on this host, or this is neither its system user nor root")
}

/// Waits until the broker has started. A refused login ends the wait too, since waiting would not change it.
fn await_startup(call: &VerbCall<'_>, default_timeout: Duration, process: Option<ProcessHandle>) -> VerbResult {
    let target = call.target()?;
    let deadline = Instant::now() + call.timeout().unwrap_or(default_timeout);
    loop {
        let left = deadline.saturating_duration_since(Instant::now()).max(PAUSE);
        let text = match ApiClient::connect(&target, left).and_then(|api| api.send(Method::GET, HAS_STARTED, None, &[]))
        {
            Ok(answer) if answer.status.is_success() || answer.status == StatusCode::UNAUTHORIZED => {
                return call.get("whoami").map(|_| Report::Done);
            }
            Ok(answer) => answer.reason(),
            Err(failure) => failure.text,
        };
        if Instant::now() >= deadline {
            return Err(CtlFailure::new(Exit::TimedOut, format!("The broker did not start in time. {text}")));
        }
        match &process {
            Some(process) if process.ends_within(PAUSE) => return Err(not_running()),
            Some(_) => {}
            None => thread::sleep(PAUSE),
        }
    }
}

/// The id of the process behind the local socket. If a node is named, only that node's socket counts.
fn own_broker(call: &VerbCall<'_>) -> Result<Option<Pid>, CtlFailure> {
    let is_named = call.optional("node").is_some() && call.optional("url").is_none();
    let mut names = call.target()?.sockets.into_iter().filter(|name| !is_named || name.starts_with("springhare/node/"));
    Ok(names.find_map(|name| LocalSocket(name).open().ok()?.1))
}

/// Whether a broker answers at all, even one that this user may not stop.
fn answers(call: &VerbCall<'_>) -> Result<bool, CtlFailure> {
    let answer = ApiClient::connect(&call.target()?, call.timeout_or_default())?.send(Method::GET, "whoami", None, &[]);
    Ok(!matches!(answer, Err(CtlFailure { exit: Exit::Unavailable, .. })))
}

fn stop(call: &VerbCall<'_>, pid: Pid) -> VerbResult {
    call.announce(&format!("Shutting down the node running at PID {pid} ..."))?;
    let failure = |error: io::Error| CtlFailure::new(Exit::Unavailable, format!("Cannot stop process {pid}: {error}"));
    let process = ProcessHandle::open(pid).map_err(failure)?;
    pidfd_send_signal(&process.0, Signal::TERM).map_err(|error| failure(error.into()))?;
    if !process.ends_within(call.timeout().unwrap_or(STOP_TIMEOUT)) {
        return Err(CtlFailure::new(Exit::TimedOut, format!("Process {pid} is still stopping")));
    }
    Ok(Report::Message(format!("The node running at PID {pid} has shut down")))
}
