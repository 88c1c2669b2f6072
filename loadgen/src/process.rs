//! A broker's process on this machine, and the CPU time and memory that it uses.

use std::net::SocketAddr;
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::net::TcpState;
use procfs::process::FDTarget;

/// Programs that listen on a broker's behalf. What they use is not what the broker does.
const FORWARDERS: [&str; 9] =
    ["docker-proxy", "rootlessport", "rootlesskit", "pasta", "kubectl", "ssh", "socat", "haproxy", "nginx"];

/// A process on this machine.
#[derive(Clone, Copy)]
pub struct Process {
    pub id: i32,
}

impl Process {
    pub(crate) fn own() -> Self {
        Self { id: Pid::this().as_raw() }
    }

    /// The process that listens on `address`. Only processes that the user may inspect are found.
    pub fn listening_on(address: SocketAddr) -> Option<Self> {
        let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
        let listeners = sockets.filter(|socket| {
            let ip = socket.local_address.ip().to_canonical();
            let port = socket.local_address.port();
            socket.state == TcpState::Listen && port == address.port() && (ip == address.ip() || ip.is_unspecified())
        });
        let inodes: Vec<_> = listeners.map(|socket| socket.inode).collect();
        let owner = procfs::process::all_processes().ok()?.flatten().find(|process| {
            let mut files = process.fd().into_iter().flatten().flatten();
            files.any(|file| matches!(file.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
        });
        let process = Self { id: owner?.pid };
        (!FORWARDERS.contains(&process.name()?.as_str())).then_some(process)
    }

    fn entry(self) -> Option<procfs::process::Process> {
        procfs::process::Process::new(self.id).ok()
    }

    pub(crate) fn name(self) -> Option<String> {
        Some(self.entry()?.stat().ok()?.comm)
    }

    /// The cores on which any of the process's threads may run, in order.
    pub(crate) fn cores(self) -> Option<Vec<u32>> {
        let ranges = self.entry()?.tasks().ok()?.flatten().filter_map(|task| task.status().ok()?.cpus_allowed_list);
        let mut cores: Vec<_> = ranges.flatten().flat_map(|(first, last)| first..=last).collect();
        cores.sort_unstable();
        cores.dedup();
        Some(cores)
    }

    pub(crate) fn cpu_time(self) -> Option<Duration> {
        Some(clock_getcpuclockid(Pid::from_raw(self.id)).ok()?.now().ok()?.into())
    }

    fn resident_bytes(self) -> Option<u64> {
        Some(self.entry()?.statm().ok()?.resident * procfs::page_size())
    }
}

/// The resources that a broker used during the measured time.
#[derive(Clone, Copy)]
pub struct Usage {
    /// The user and system time of all threads.
    pub cpu_time: Duration,
    pub peak_resident_bytes: u64,
}

/// Measures a process's [`Usage`] between `start` and `stop`.
pub struct UsageMeter {
    process: Process,
    cpu_time_before: Duration,
    peak_resident_bytes: u64,
    calls: u64,
}

impl UsageMeter {
    /// Reading `/proc` takes time from the load, so only one call in this many samples the memory.
    const CALLS_PER_SAMPLE: u64 = 25;

    pub fn start(process: Process) -> Option<Self> {
        Some(Self { process, cpu_time_before: process.cpu_time()?, peak_resident_bytes: 0, calls: 0 })
    }

    pub fn sample_memory(&mut self) {
        self.calls += 1;
        if self.calls.is_multiple_of(Self::CALLS_PER_SAMPLE) {
            self.peak_resident_bytes = self.peak_resident_bytes.max(self.process.resident_bytes().unwrap_or(0));
        }
    }

    /// Returns `None` if the process has ended.
    pub fn stop(self) -> Option<Usage> {
        let cpu_time = self.process.cpu_time()?.checked_sub(self.cpu_time_before)?;
        Some(Usage { cpu_time, peak_resident_bytes: self.peak_resident_bytes.max(self.process.resident_bytes()?) })
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_process_is_found_by_its_port_while_it_listens() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let found = || Process::listening_on(address).map(|process| process.id as u32);
        assert_eq!(found(), Some(std::process::id()));
        drop(listener);
        assert_ne!(found(), Some(std::process::id()));
    }
}
