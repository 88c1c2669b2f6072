//! What a package needs of the binary: its word to systemd, its manual pages and its completions.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{ConfiguredServer, TIMEOUT};

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn springhare() -> Command {
    Command::new(env!("CARGO_BIN_EXE_springhare"))
}

#[test]
fn systemd_is_notified_of_the_start_a_reload_and_the_stop() {
    let mut server = ConfiguredServer::new("");
    let systemd = UnixDatagram::bind(server.path("notify")).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let hear = || {
        let mut message = [0; 256];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8(message[..length].into()).unwrap()
    };
    server.environment.push(("NOTIFY_SOCKET", "notify"));
    server.start();
    assert_eq!(hear(), "READY=1\n");
    server.signal(Signal::HUP);
    assert!(hear().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert_eq!(hear(), "READY=1\n");
    server.signal(Signal::TERM);
    assert_eq!(hear(), "STOPPING=1\n");
}

#[test]
fn a_broker_that_cannot_listen_never_calls_itself_ready() {
    let first = ConfiguredServer::running("");
    let mut second = ConfiguredServer::new(&format!("listeners.tcp.default = {}", first.addresses("amqp")[0]));
    let systemd = UnixDatagram::bind(second.path("notify")).unwrap();
    second.environment.push(("NOTIFY_SOCKET", "notify"));
    second.refusal();
    systemd.set_nonblocking(true).unwrap();
    assert!(systemd.recv(&mut [0; 256]).is_err());
}

#[test]
fn a_broker_that_systemd_does_not_hear_says_so_and_serves() {
    let mut server = ConfiguredServer::new("");
    server.environment.push(("NOTIFY_SOCKET", "missing"));
    server.start();
    server.await_log("NOTIFY_SOCKET");
    server.connect().close();
}

#[test]
fn the_manual_has_the_flags_of_the_broker_and_the_verbs_of_ctl() {
    let directory = TempDir::new().unwrap();
    let pages = directory.path().join("man1");
    output_of(springhare().arg("manual").arg(&pages));
    let page = |name| fs::read_to_string(pages.join(name)).unwrap().replace("\\-", "-");
    assert!(page("springhare.1").contains("--memory-limit"));
    let policies = page("springhare-ctl-set_policy.1");
    assert!(policies.contains("springhare ctl set_policy") && policies.contains("--apply-to"), "{policies}");
}

#[test]
fn bash_completes_the_verbs_and_flags_of_ctl() {
    let script = output_of(springhare().args(["completions", "bash"]));
    for (words, completion) in [("ctl list_q", "list_queues\n"), ("ctl delete_queue --if-e", "--if-empty\n")] {
        let tab = format!(
            "COMP_WORDS=(springhare {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _springhare springhare ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("{script}\n{tab}")).unwrap();
        assert_eq!(output_of(Command::new("bash").arg(file.path())), completion);
    }
}
