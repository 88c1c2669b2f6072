//! Kernels and containers that do not give a broker what it needs.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{env, fs};

use rustix::thread::{CpuSet, sched_getaffinity};
use seccompiler::SeccompAction;
use tempfile::TempDir;

use crate::harness::methods::*;
use crate::harness::{Broker, IO_URING_CALLS, Stop, eventually, with_seccomp_filter, without_io_uring};

fn when_call_fails<T: Send>(call: libc::c_long, errno: i32, test: impl FnOnce() -> T + Send) -> T {
    with_seccomp_filter(&[call], SeccompAction::Errno(errno as u32), test)
}

fn refusal_when(call: libc::c_long, errno: i32) -> String {
    when_call_fails(call, errno, || refusal_under(&["env"]))
}

#[track_caller]
fn refusal_under(wrapper: &[&str]) -> String {
    start_under(wrapper, "uring").expect_err("the broker started")
}

/// The cores on which the broker's oldest thread with such a name may run, or `None` if it has no such thread.
fn cores_of_thread(broker: &Broker, name_prefix: &str) -> Option<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", broker.process_id())).unwrap().flatten();
    let mut statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    let status = statuses.find(|status| status.starts_with(&format!("Name:\t{name_prefix}")))?;
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).map(String::from)
}

fn uses_epoll(broker: &Broker) -> bool {
    cores_of_thread(broker, "shard-0-epoll").is_some()
}

fn assert_keeps_a_message(broker: &mut Broker) {
    let mut client = broker.connect();
    client.call(durable(declare("kept")));
    client.call(CONFIRM);
    client.publish_persistent("", "kept", "body");
    client.receive();
    client.close();
    broker.restart(Stop::Clean);
    assert_eq!(broker.connect().depth("kept"), 1);
}

/// Fails with the one line of a broker that has not started, and has left its data directory alone.
fn start_under(wrapper: &[&str], io: &str) -> Result<(), String> {
    let directory = TempDir::new().unwrap();
    let data = directory.path().join("data");
    let broker = Broker::command("127.0.0.1:0", &data);
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(broker.get_program()).args(broker.get_args()).args(["--shards", "1", "--io", io]);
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
    for call in IO_URING_CALLS {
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
    assert_eq!(start_under(&["setarch", env::consts::ARCH, "--uname-2.6"], "uring"), Ok(()));
}

#[test]
fn too_little_locked_memory_is_named_unless_the_broker_can_raise_the_limit() {
    for error_line in
        [refusal_under(&["prlimit", "--memlock=65536"]), refusal_when(libc::SYS_io_uring_setup, libc::ENOMEM)]
    {
        assert!(error_line.contains("ulimit -l") && !error_line.contains("seccomp"), "{error_line}");
    }
    assert_eq!(start_under(&["prlimit", "--memlock=65536:"], "uring"), Ok(()));
}

#[test]
fn io_uring_is_the_default_where_it_is_allowed() {
    let broker = Broker::start(1, &[]);
    assert!(!uses_epoll(&broker) && !broker.log().contains("epoll"));
}

#[test]
fn a_broker_that_is_refused_io_uring_takes_epoll_and_logs_why() {
    for (call, errno, reason) in [
        (libc::SYS_io_uring_setup, libc::EPERM, "seccomp"),
        (libc::SYS_io_uring_register, libc::ENOSYS, "seccomp"),
        (libc::SYS_io_uring_enter, libc::EPERM, "seccomp"),
        (libc::SYS_io_uring_setup, libc::EINVAL, "Linux 6.1"),
        (libc::SYS_io_uring_setup, libc::ENOMEM, "locked memory"),
    ] {
        when_call_fails(call, errno, || {
            let mut broker = Broker::start(2, &[]);
            eventually("the reason is logged", || {
                broker.log().lines().any(|line| line.contains("using epoll") && line.contains(reason))
            });
            assert!(uses_epoll(&broker));
            assert_keeps_a_message(&mut broker);
        });
    }
    assert_eq!(start_under(&["prlimit", "--memlock=65536"], "auto"), Ok(()));
}

#[test]
fn a_broker_that_is_told_to_use_epoll_makes_no_call_of_io_uring() {
    with_seccomp_filter(&IO_URING_CALLS, SeccompAction::KillProcess, || {
        assert_keeps_a_message(&mut Broker::start(2, &["--io", "epoll"]));
    });
}

#[test]
fn with_epoll_a_consumer_on_another_shard_that_reads_late_gets_every_message() {
    without_io_uring(|| {
        let broker = Broker::start(4, &[]);
        let body = vec![7; 1 << 20];
        for queue in broker.four_queues() {
            // Five connections a round, so that most begin on another shard than that of the queue, and migrate.
            let [mut consumer, mut publisher, ..] = [(); 5].map(|()| broker.connect());
            consumer.call(no_ack(consume(queue)));
            for _ in 0..12 {
                publisher.publish("", queue, &body);
            }
            publisher.flush();
            for _ in 0..12 {
                assert!(consumer.receive().body == body);
            }
        }
    });
}

#[test]
fn shards_are_pinned_only_if_the_cores_are_the_brokers_own() {
    let cores_of_shard = |broker: &Broker| cores_of_thread(broker, "shard-0-").unwrap();
    let affinity = sched_getaffinity(None).unwrap();
    let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| affinity.is_set(core)));
    let has_quota = std::thread::available_parallelism().unwrap().get() < cores.len();
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    for io in ["uring", "epoll"] {
        let broker = Broker::start(1, &["--io", io]);
        let of_process = cores_of_thread(&broker, "springhare").unwrap();
        if has_quota || of_process == online.trim() {
            assert_eq!(cores_of_shard(&broker), of_process);
        } else {
            assert_eq!(cores_of_shard(&broker), cores[0].to_string());
        }
        if !has_quota {
            assert_eq!(cores_of_shard(&Broker::start(cores.len(), &["--io", io])), cores[0].to_string());
        }
    }
}
