//! `springhare ctl`, as scripts that were written for `rabbitmqctl` use it.

use std::fs;
use std::io::{Seek, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::{Value, json};
use wire::amqp091::Method::*;
use wire::amqp091::Properties;

use crate::harness::methods::*;
use crate::harness::{Broker, Client, eventually, on_each_broker, on_each_broker_with, table};

const BINARY: &str = env!("CARGO_BIN_EXE_springhare");

#[derive(Debug)]
struct Run {
    code: i32,
    out: String,
    err: String,
}

fn run(command: &mut Command, input: &str) -> Run {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let output = command.stdin(stdin).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code().unwrap(), out, err }
}

/// A shell in which `SPRINGHARE_URL` is set.
struct Ctl(String);

impl Ctl {
    fn of(broker: &Broker) -> Self {
        Self::at(broker.http_address(), "")
    }

    fn at(address: SocketAddr, credentials: &str) -> Self {
        Self(format!("http://{credentials}{address}"))
    }

    /// Words are separated by spaces, and `_` stands for the empty word.
    fn run(&self, line: &str, input: &str) -> Run {
        let words = line.split(' ').map(|word| if word == "_" { "" } else { word });
        run(Command::new(BINARY).env("SPRINGHARE_URL", &self.0).arg("ctl").args(words), input)
    }

    #[track_caller]
    fn feed(&self, line: &str, input: &str) -> String {
        let Run { code, out, err } = self.run(line, input);
        assert_eq!((code, err.as_str()), (0, ""), "{line}");
        out
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        self.feed(line, "")
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --formatter json"))).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, code: i32, error_line: &str) {
        let run = self.run(line, "");
        assert!(run.code == code && run.err.contains(error_line), "{line}: {run:?}");
    }
}

#[track_caller]
fn assert_forced_out(client: &mut Client, explanation: &str) {
    let reply = client.receive();
    let ConnectionClose { reply_code: 320, reply_text, .. } = reply.method() else { panic!("{:?}", reply.method()) };
    assert!(String::from_utf8_lossy(reply_text).contains(explanation), "{:?}", reply.method());
}

#[test]
fn a_script_sets_up_a_vhost_and_a_user() {
    on_each_broker(|broker| {
        let ctl = Ctl::of(broker);
        assert_eq!(ctl.ok("add_vhost a/b --description Shop --tags x,y"), "Adding vhost \"a/b\" ...\n");
        ctl.ok("add_vhost a/b --description Other");
        assert_eq!(ctl.ok("-q list_permissions -p a/b"), "", "a new vhost grants nobody anything");
        ctl.ok("trace_on -p a/b");
        assert_eq!(
            ctl.ok("list_vhosts -s name,description tags tracing").lines().nth(1),
            Some("a/b\tShop\t[x, y]\ttrue")
        );

        ctl.ok("add_user ann secret");
        ctl.ok("set_user_tags ann monitoring extra");
        ctl.ok("-p a/b set_permissions ann ^ann\\. .* _");
        assert_eq!(
            ctl.ok("list_users"),
            "Listing users ...\nuser\ttags\nann\t[monitoring, extra]\nguest\t[administrator]\n"
        );
        assert_eq!(
            ctl.json("list_user_permissions ann"),
            json!([{"vhost": "a/b", "configure": "^ann\\.", "write": ".*", "read": ""}])
        );

        ctl.ok("set_topic_permissions ann amq.topic ^w ^r");
        ctl.ok("set_topic_permissions ann other ^w ^r");
        ctl.ok("clear_topic_permissions ann other");
        assert_eq!(ctl.ok("list_topic_permissions -q"), "user\texchange\twrite\tread\nann\tamq.topic\t^w\t^r\n");
        ctl.ok("clear_topic_permissions ann");
        assert_eq!(ctl.json("list_user_topic_permissions ann"), json!([]));

        ctl.ok("set_permissions_globally ann a b c");
        ctl.ok("clear_permissions ann");
        ctl.ok("clear_permissions ann");
        assert_eq!(ctl.ok("list_user_permissions ann -s"), "a/b\ta\tb\tc\n");
        ctl.ok("-p / delete_vhost a/b");
        assert_eq!(ctl.ok("-q --no-table-headers list_vhosts"), "/\n");
    });
}

#[test]
fn passwords_come_as_arguments_hashes_or_lines_and_outlast_a_change_of_tags() {
    on_each_broker(|broker| {
        let ctl = Ctl::of(broker);
        assert_eq!(ctl.feed("-q add_user ann", "\u{feff}first\r\n"), "");
        ctl.ok("set_user_tags ann management");
        assert_eq!(ctl.ok("-q authenticate_user ann first"), "Success\n");

        ctl.ok("change_password -- ann -second");
        ctl.fails("authenticate_user ann first", 65, "failed to authenticate user \"ann\"");
        ctl.feed("authenticate_user ann", "-second\n");
        ctl.ok("clear_password ann");
        ctl.fails("authenticate_user ann _", 65, "failed to authenticate");
        assert!(ctl.ok("list_users").contains("ann\t[management]"));

        let hash = ctl.feed("-q hash_password", "third");
        ctl.ok(&format!("add_user bob {} --pre-hashed-password", hash.trim()));
        ctl.ok("authenticate_user bob third");
        ctl.ok("delete_user bob");
        ctl.ok("delete_user bob");
        ctl.fails("authenticate_user bob third", 65, "failed to authenticate");
    });
}

#[test]
fn the_brokers_own_user_needs_no_guest_but_other_credentials_count() {
    on_each_broker(|broker| {
        let ctl = Ctl::of(broker);
        let address = broker.http_address();
        ctl.ok("delete_user guest");
        Ctl::at(address, "guest:guest@").ok("add_user ann p@ss");
        Ctl::at(address, "ann:p%40ss@").fails("list_users", 69, "refuses");
        ctl.ok("set_user_tags ann administrator");
        assert_eq!(Ctl::at(address, "ann:p%40ss@").ok("-s list_users"), "ann\t[administrator]\n");
        let refused = Ctl::at(address, "ann:wrong@").run("list_users", "");
        assert!(refused.code == 69 && !refused.err.contains("wrong"), "{refused:?}");
    });
}

#[test]
fn links_take_the_names_of_rabbitmqs_tools() {
    let broker = Broker::start(1, &[]);
    let directory = tempfile::tempdir().unwrap();
    for (name, line, expected) in [
        ("rabbitmqctl", ["-n", "rabbit@localhost", "list_vhosts", "-q", "--timeout", "30"], "name\n/\n"),
        ("rabbitmq-diagnostics", ["-q", "-t", "30", "ping", "-n", "rabbit"], "Ping succeeded\n"),
    ] {
        let link = directory.path().join(name);
        symlink(BINARY, &link).unwrap();
        assert_eq!(run(Command::new(link).env("SPRINGHARE_URL", Ctl::of(&broker).0).args(line), "").out, expected);
    }
}

#[test]
fn policies_and_limits_are_set_listed_and_cleared() {
    on_each_broker(|broker| {
        let ctl = Ctl::of(broker);
        broker.connect().call(declare("orders"));
        ctl.ok(r#"set_policy short ^(?!amq\.) {"max-length":5} --apply-to queues --priority -2"#);
        ctl.ok(r#"set_operator_policy cap .* {"message-ttl":9} --apply-to queues"#);
        assert_eq!(ctl.ok("-s list_policies"), "/\tshort\t^(?!amq\\.)\tqueues\t{\"max-length\":5}\t-2\n");
        assert_eq!(ctl.json("list_operator_policies")[0]["definition"], r#"{"message-ttl":9}"#);
        assert_eq!(ctl.ok("-s list_queues policy operator_policy"), "short\tcap\n");
        ctl.ok("clear_policy short");
        ctl.ok("clear_operator_policy cap");
        assert_eq!(ctl.ok("-s list_queues policy operator_policy"), "\t\n");

        ctl.ok(r#"set_vhost_limits {"max-queues":3}"#);
        ctl.ok(r#"set_vhost_limits {"max-connections":7}"#);
        ctl.fails(r#"set_vhost_limits {"max-connections":1,"other":1}"#, 69, "max-queues");
        assert_eq!(ctl.ok("-q list_vhost_limits --global"), "vhost\tlimits\n/\t{\"max-connections\":7}\n");
        assert_eq!(ctl.ok("-s list_parameters"), "vhost-limits\tlimits\t{\"max-connections\":7}\n");
        ctl.ok("clear_vhost_limits");
        assert_eq!(ctl.ok("-q list_vhost_limits"), "\n");

        ctl.ok(r#"set_user_limits guest {"max-connections":7,"max-channels":8}"#);
        ctl.ok("clear_user_limits guest max-connections");
        assert_eq!(ctl.ok("-q list_user_limits --user guest"), "{\"max-channels\":8}\n");
        ctl.ok("clear_user_limits guest all");
        assert_eq!(ctl.ok("-q list_user_limits"), "{}\n");
    });
}

#[test]
fn queues_are_listed_purged_and_deleted() {
    on_each_broker(|broker| {
        let ctl = Ctl::of(broker);
        let mut client = broker.connect();
        client.create("q", table!("x-max-length": 9));
        client.call(bind("q", "amq.topic", "a\tb\n"));
        client.fill("q", 3);
        let listed = "Timeout: 60.0 seconds ...\nListing queues for vhost / ...\nname\tmessages\nq\t3\n";
        assert_eq!(ctl.ok("list_queues"), listed);
        assert_eq!(ctl.json("list_queues --online name consumers"), json!([{"name": "q", "consumers": 0}]));
        assert_eq!(ctl.json("list_queues --offline"), json!([]));
        assert!(ctl.ok("list_queues arguments").contains(r#"{"x-max-length",9}"#));
        assert!(ctl.ok("list_exchanges").contains("\namq.topic\ttopic\n"));
        assert!(ctl.ok("list_bindings").contains("\namq.topic\texchange\tq\tqueue\ta\\tb\\n\t[]\n"));

        ctl.fails("delete_queue q --if-empty", 64, "The queue is not empty");
        ctl.ok("purge_queue q");
        assert_eq!(client.depth("q"), 0);
        client.put("q", Properties::default(), &["one"]);
        assert_eq!(ctl.ok("-q delete_queue q -u"), "Queue was successfully deleted with 1 ready messages\n");
        ctl.fails("delete_queue q", 64, "No such queue was found");

        client.call(declare("used"));
        client.call(consume("used"));
        ctl.fails("delete_queue used --if-unused", 64, "The queue is in use");
    });
}

#[test]
fn connections_are_listed_and_closed_with_a_reason() {
    on_each_broker(|broker| {
        let ctl = Ctl::of(broker);
        let mut first = broker.connect();
        first.call(exclusive(declare("q")));
        first.call(exclusive(consume("q")));
        assert_eq!(ctl.ok("-s list_connections user peer_host state protocol"), "guest\t127.0.0.1\trunning\t{0,9,1}\n");
        let pid = ctl.ok("-s list_connections pid");
        assert_eq!(ctl.ok("-s list_channels connection"), pid);
        assert_eq!(ctl.ok("-s list_consumers channel_pid"), ctl.ok("-s list_channels pid"));
        assert_eq!(ctl.ok("-s list_queues owner_pid"), pid);
        assert_eq!(ctl.ok("-s list_queues exclusive_consumer_pid"), ctl.ok("-s list_channels pid"));
        ctl.fails("delete_queue q", 64, "The queue is locked");

        let mut others = broker.four_clients();
        ctl.ok(&format!("close_connection {} déménagement", pid.trim()));
        assert_forced_out(&mut first, "déménagement");
        drop(first);
        eventually("it is gone", || ctl.ok("-s list_connections").lines().count() == 4);
        assert_eq!(ctl.ok("-q close_all_connections -p elsewhere no"), "Closed 0 connections\n");
        ctl.ok("close_all_user_connections ann no");
        assert_eq!(ctl.ok("-q close_all_connections --global upgrade"), "Closed 4 connections\n");
        for client in others.iter_mut() {
            assert_forced_out(client, "upgrade");
        }
    });
}

#[test]
fn definitions_move_to_another_broker_and_what_is_left_out_is_named() {
    let brokers = [1, 4].map(|shards| Broker::start(shards, &[]));
    let directory = tempfile::tempdir().unwrap();
    let [old, new] = brokers.each_ref().map(Ctl::of);
    let path = directory.path().join("definitions.json");
    old.ok("add_user ann secret");
    old.ok("set_cluster_name shop");
    old.ok(&format!("export_definitions {}", path.display()));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0);
    assert_eq!(old.ok("export_definitions -").trim(), fs::read_to_string(&path).unwrap());
    new.ok(&format!("import_definitions {}", path.display()));
    new.ok("authenticate_user ann secret");
    assert!(new.ok("list_global_parameters").contains("cluster_name\t\"shop\""));

    let shovel = json!({"parameters": [{"vhost": "/", "component": "shovel", "name": "mover", "value": {}}]});
    let said = new.feed("-q import_definitions", &format!("\u{feff}{shovel}\r\n"));
    assert!(said.starts_with("Left out: ") && said.contains("mover"), "{said}");
    assert_eq!(new.run("import_definitions", "{").code, 65);
}

#[test]
fn probes_pass_on_a_healthy_broker_and_status_describes_it() {
    on_each_broker(|broker| {
        let ctl = Ctl::of(broker);
        let port = broker.address().port();
        let checks =
            ["running", "alarms", "local_alarms", "virtual_hosts", "port_connectivity", "certificate_expiration"];
        for check in checks.iter() {
            _ = ctl.ok(&format!("check_{check}"));
        }
        assert_eq!(ctl.ok("await_startup"), "");
        ctl.ok(&format!("check_port_listener {port}"));
        ctl.ok("check_protocol_listener amqp");
        ctl.fails("check_port_listener 1", 69, "listener");
        ctl.fails("check_protocol_listener mqtt", 69, "listener");

        broker.four_queues();
        let status = ctl.json("status");
        assert_eq!((&status["totals"]["queue_count"], &status["alarms"]), (&json!(4), &json!([])));
        let text = ctl.ok("status --unit mb");
        assert!(text.contains(&format!("Interface: 127.0.0.1, port: {port}, protocol: amqp")), "{text}");
        assert!(!text.contains("null") && !text.contains("not available") && !text.contains(": \n"), "{text}");
    });
}

#[test]
fn the_cluster_has_one_running_node() {
    let broker = Broker::start(1, &["--node-name", "only@localhost"]);
    let ctl = Ctl::of(&broker);
    let status = ctl.json("cluster_status");
    assert_eq!((&status["running_nodes"], &status["alarms"]), (&json!(["only@localhost"]), &json!([])));
    assert!(ctl.ok("cluster_status").contains("Running Nodes\n\nonly@localhost\n"));
}

#[test]
fn a_script_waits_for_the_broker_and_stops_it() {
    for verb in ["shutdown", "stop", "stop --idempotent"] {
        let mut broker = Broker::start(2, &[]);
        let ctl = Ctl::of(&broker);
        ctl.ok(&format!("wait --pid {}", ctl.json("status")["pid"]));
        let mut client = broker.connect();
        ctl.ok(verb);
        assert_forced_out(&mut client, "shutdown");
        assert!(broker.exit_status().success());
    }
}

#[test]
fn a_password_is_not_enough_to_stop_the_broker() {
    let broker = Broker::start(1, &[]);
    broker.api().add_user("ann", "administrator");
    let ctl = Ctl::at(broker.http_address(), "ann:ann@");
    for verb in ["shutdown", "stop --idempotent"] {
        ctl.fails(verb, 69, "system user");
    }
    ctl.ok("ping");
}

#[test]
fn where_no_broker_runs_a_wait_ends_with_its_process_and_only_an_idempotent_stop_succeeds() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ctl = Ctl::at(listener.local_addr().unwrap(), "");
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let mut process = Command::new("true").spawn().unwrap();
    ctl.fails(&format!("wait --pid {} --timeout 30", process.id()), 69, "not running");
    process.wait().unwrap();
    ctl.fails("stop", 69, "No such broker");
    ctl.ok("stop --idempotent");
}

#[test]
fn an_alarm_fails_its_checks_and_shows_in_the_status() {
    on_each_broker_with(&["--disk-free-limit", "1000000GiB"], |broker| {
        let ctl = Ctl::of(broker);
        eventually("the alarm is raised", || ctl.run("check_local_alarms", "").code == 69);
        ctl.fails("check_alarms", 69, "alarm");
        assert!(ctl.ok("status").contains("Free disk space alarm on node"));
        ctl.ok("ping");
    });
}

#[test]
fn each_mistake_has_its_exit_code_and_changes_nothing() {
    let broker = Broker::start(1, &[]);
    let ctl = Ctl::of(&broker);
    let before = ctl.ok("export_definitions -");
    for (line, code, error_line) in [
        ("stop_app", 64, "stop_app"),
        ("delete_user", 64, "<user>"),
        ("list_queues colour", 64, "Info key(s) colour"),
        ("list_queues --formatter erlang", 64, "erlang"),
        ("add_user ann", 65, "Password is not provided"),
        ("add_user _ secret", 65, "empty string"),
        ("add_user ann ? --pre-hashed-password", 65, "Base64"),
        ("delete_vhost nowhere", 65, "Virtual host 'nowhere' does not exist"),
        ("trace_on -p nowhere", 65, "Virtual host 'nowhere' does not exist"),
        ("list_queues -p nowhere", 65, "Virtual host 'nowhere' does not exist"),
        ("purge_queue none", 65, "was not found"),
        ("close_connection <none> why", 65, "no connection"),
        ("import_definitions /nowhere/file", 65, "/nowhere/file"),
        ("change_password nobody secret", 67, "User \"nobody\" does not exist"),
        ("set_permissions nobody a b c", 67, "User \"nobody\" does not exist"),
        ("set_permissions guest ( b c", 69, "("),
        ("set_policy p .* {", 69, "Could not parse JSON"),
        (r#"set_policy p .* {"ha-mode":"all"}"#, 69, "quorum"),
        ("clear_policy none", 69, "does not exist"),
        ("add_user guest other", 70, "User \"guest\" already exists"),
        ("add_user guest other --formatter json", 70, r#""result":"error""#),
    ] {
        ctl.fails(line, code, error_line);
    }
    assert_eq!(ctl.ok("export_definitions -"), before);
}

#[test]
fn a_server_that_is_silent_times_out_and_one_that_hangs_up_is_unavailable() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ctl = Ctl::at(listener.local_addr().unwrap(), "ann:secret@");
    ctl.fails("ping --timeout 1", 75, "timed out");
    std::thread::spawn(move || listener.incoming().for_each(drop));
    ctl.fails("ping", 69, "Cannot reach the broker");
    ctl.fails("await_startup --timeout 1", 75, "did not start in time");
}
