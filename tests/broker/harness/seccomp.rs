//! Runs a test, and the brokers that it starts, under a seccomp filter.

use std::{env, panic, thread};

use libc::c_long;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

pub const IO_URING_CALLS: [c_long; 3] =
    [libc::SYS_io_uring_setup, libc::SYS_io_uring_register, libc::SYS_io_uring_enter];

/// A filter holds for the thread that applies it and for that thread's children, so the other tests go on without it.
pub fn with_seccomp_filter<T: Send>(calls: &[c_long], action: SeccompAction, test: impl FnOnce() -> T + Send) -> T {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, env::consts::ARCH.try_into().unwrap());
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    thread::scope(|scope| {
        let filtered = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            test()
        });
        filtered.join().unwrap_or_else(|failure| panic::resume_unwind(failure))
    })
}

/// Refuses io_uring as Docker's default profile does.
pub fn without_io_uring(test: impl FnOnce() + Send) {
    with_seccomp_filter(&IO_URING_CALLS, SeccompAction::Errno(libc::EPERM as u32), test);
}
