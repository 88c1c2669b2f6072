//! Holds one thread of a broker still while its other threads run, as a debugger does.

use std::marker::PhantomData;
use std::{fs, io, ptr};

use libc::{c_void, pid_t};
use rustix::process::Pid;

/// The thread goes on when this is dropped. Only the thread that has stopped it can let it go, so this is not `Send`.
pub struct StoppedThread(pid_t, PhantomData<*const ()>);

impl StoppedThread {
    /// Stops the thread of `process` whose name begins with `prefix`.
    pub fn new(process: Pid, prefix: &str) -> Self {
        let mut tasks = fs::read_dir(format!("/proc/{}/task", process.as_raw_pid())).unwrap().flatten();
        let task = tasks.find(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|it| it.starts_with(prefix)));
        let id: pid_t = task.expect("there is such a thread").file_name().to_str().unwrap().parse().unwrap();
        let null = ptr::null_mut::<c_void>();
        // SAFETY: none of these calls is given memory to read or write.
        let is_stopped = unsafe {
            libc::ptrace(libc::PTRACE_SEIZE, id, null, null) == 0
                && libc::ptrace(libc::PTRACE_INTERRUPT, id, null, null) == 0
                && libc::waitpid(id, ptr::null_mut(), libc::__WALL) == id
        };
        assert!(is_stopped, "cannot stop a thread with ptrace: {}", io::Error::last_os_error());
        Self(id, PhantomData)
    }
}

impl Drop for StoppedThread {
    fn drop(&mut self) {
        let null = ptr::null_mut::<c_void>();
        // SAFETY: the call is given no memory to read or write.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0, null, null) };
    }
}
