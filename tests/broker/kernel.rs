//! Kernels and containers that do not give a broker what it needs.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{env, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::TempDir;

use crate::harness::Broker;

/// A filter holds for the thread that applies it and for that thread's children, so the tests go on without it.
fn refusal_when(call: i64, fails_with: i32) -> String {
    let rules = [(call, Vec::new())].into();
    let failure = SeccompAction::Errno(fails_with as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, failure, env::consts::ARCH.try_into().unwrap());
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let filtered = thread::spawn(move || {
        seccompiler::apply_filter(&program).unwrap();
        refusal_under(&["env"])
    });
    filtered.join().unwrap()
}

#[track_caller]
fn refusal_under(wrapper: &[&str]) -> String {
    start_under(wrapper).expect_err("the broker started")
}

/// Fails with the one line of a broker that has not started, and has left its data directory alone.
fn start_under(wrapper: &[&str]) -> Result<(), String> {
    let directory = TempDir::new().unwrap();
    let data = directory.path().join("data");
    let broker = Broker::command("127.0.0.1:0", &data);
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(broker.get_program()).args(broker.get_args()).args(["--shards", "1"]);
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    if BufReader::new(process.stdout.take().unwrap()).lines().next().is_some() {
        process.kill().unwrap();
        process.wait().unwrap();
        return Ok(());
    }
    let output = process.wait_with_output().unwrap();
    let error_line = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && error_line.lines().count() == 1, "{}: {error_line}", output.status);
    assert!(!data.exists(), "the data directory was made");
    Err(error_line)
}

#[test]
fn a_seccomp_filter_against_any_call_of_io_uring_is_named_with_its_remedies() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_register, libc::SYS_io_uring_enter] {
        for errno in [libc::EPERM, libc::ENOSYS] {
            let error_line = refusal_when(call, errno);
            assert!(
                error_line.contains("--security-opt seccomp=") && error_line.contains("Kubernetes"),
                "{error_line}"
            );
            assert!(!error_line.contains("sysctl") && !error_line.contains("ulimit"), "{error_line}");
        }
    }
}

#[test]
fn a_kernel_that_does_not_know_the_flags_of_a_ring_is_called_too_old() {
    let error_line = refusal_when(libc::SYS_io_uring_setup, libc::EINVAL);
    let system = rustix::system::uname();
    assert!(
        error_line.contains("Linux 6.1") && error_line.contains(system.release().to_str().unwrap()),
        "{error_line}"
    );
}

#[test]
fn a_kernel_with_an_old_number_and_all_the_features_will_do() {
    assert_eq!(start_under(&["setarch", env::consts::ARCH, "--uname-2.6"]), Ok(()));
}

#[test]
fn too_little_locked_memory_is_named_unless_the_broker_can_raise_the_limit() {
    for error_line in
        [refusal_under(&["prlimit", "--memlock=65536"]), refusal_when(libc::SYS_io_uring_setup, libc::ENOMEM)]
    {
        assert!(error_line.contains("ulimit -l") && !error_line.contains("seccomp"), "{error_line}");
    }
    assert_eq!(start_under(&["prlimit", "--memlock=65536:"]), Ok(()));
}
