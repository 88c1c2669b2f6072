//! The syntax of `rabbitmq.conf` beyond `key = value`: includes, substitutions, quotes and units.

use wire::amqp091::Method::*;

use crate::harness::{Client, ConfiguredServer};

/// The `channel_max`, `frame_max` and heartbeat that a client is offered.
fn offer(server: &ConfiguredServer) -> (u16, u32, u16) {
    let mut client = Client::over(server.dial("amqp"));
    client.start();
    client.send_start_ok("PLAIN", b"\0guest\0guest");
    let ConnectionTune { channel_max, frame_max, heartbeat } = client.receive().method() else { panic!("no tune") };
    (channel_max, frame_max, heartbeat)
}

#[test]
fn included_files_are_read_at_their_line_and_found_from_the_file_that_names_them() {
    let mut server = ConfiguredServer::new("heartbeat = 1\ninclude parts/*.conf # ours\nchannel_max = 40");
    server.write("parts/10.conf", "heartbeat = 2\nchannel_max = 3\ninclude more/frames.inc");
    server.write("parts/20.conf", "heartbeat = 21\ninclude absent.conf");
    server.write("parts/30.conf.old", "heartbeat = 4");
    server.write("parts/more/frames.inc", "frame_max = 64KB");
    server.start();
    assert_eq!(offer(&server), (40, 65536, 21));
    server.await_log("parts/20.conf:2: include has no effect");
}

#[test]
fn a_value_may_come_from_a_file_another_key_or_the_environment() {
    for secret in ["o'ak #1", "o'ak #1\n", "\u{feff}o'ak #1\r\n"] {
        let mut server = ConfiguredServer::new("cluster_name = $(default_user).$( SITE )\ninclude users/*");
        server.write("users/first", "default_user = $(NAME)\ndefault_pass = $(<../secret)");
        server.write("secret", secret);
        server.environment = vec![("NAME", "ada"), ("SITE", "north"), ("default_user", "not this one")];
        server.start();
        assert_eq!(server.api("ada:o'ak #1", "cluster-name")["name"], "ada.north");
    }
}

#[test]
fn a_value_in_triple_quotes_may_have_quotes_and_several_lines() {
    let server = ConfiguredServer::running(
        "default_pass = '''o'ak#1''' # ours\r\ncluster_name = '''\r\none\r\n# two\r\n'''\r\nno_such_key = 1",
    );
    assert_eq!(server.api("guest:o'ak#1", "cluster-name")["name"], "one\n# two");
    server.await_log("rabbitmq.conf:6: no_such_key");
}

#[test]
fn a_number_beyond_the_range_counts_as_the_nearest_one_with_a_warning() {
    let server = ConfiguredServer::running(
        "frame_max = 0\nchannel_max = 100000\nhandshake_timeout = infinity\nconsumer_timeout = 99999999999999999999",
    );
    assert_eq!(offer(&server), (65535, 16 << 20, 60));
    server.await_log("rabbitmq.conf:2: channel_max is beyond springhare's range, and counts as 65535");
}

#[test]
fn files_and_values_without_an_end_are_refused() {
    let chain = |length, line: fn(usize) -> String| String::from_iter((0..length).map(line));
    let doubling = chain(30, |n| format!("k{n} = $(k{0})$(k{0})\n", n + 1)) + "k30 = hunter2";
    for (config, cause) in [
        ("include *.conf", "rabbitmq.conf includes itself"),
        ("include deep/0", "levels of `include`"),
        ("include wide/0", "at most 1000 files"),
        ("a = $(b)\nb = hunter2$(a)", "depends on itself"),
        (&chain(1000, |n| format!("k{n} = $(k{})\n", n + 1)), "too many other keys"),
        (&doubling, "too long"),
        ("default_pass = $(<long)", "it is longer than"),
        ("default_pass = $(<absent)", "rabbitmq.conf:1: default_pass: cannot read absent"),
        ("default_pass = hunter2$(<long)", "must be the whole value"),
    ] {
        let mut server = ConfiguredServer::new(config);
        for n in 0..20 {
            server.write(&format!("deep/{n}"), format!("include {}", n + 1));
        }
        for n in 0..12 {
            server.write(&format!("wide/{n}"), format!("include {}\n", n + 1).repeat(10));
        }
        server.write("long", "a".repeat(5 << 20));
        let error_line = server.refusal();
        assert!(error_line.contains(cause) && !error_line.contains("hunter2"), "{error_line}");
    }
}

#[test]
fn values_that_rabbitmq_takes_do_not_stop_the_start() {
    let mut server = ConfiguredServer::new("include odd");
    let lines = "log.console.level = alert\nlog.exchange.level = emergency\nlog.dir = logs/new\nlog.file = broker.log
        log.file.level = =debug\nvm_memory_high_watermark.relative = 1.5\ndefault_queue_type = rabbit_quorum_queue
        default_policies.operator.ha.vhost_pattern = .*\ndefault_policies.operator.ha.classic_queues.ha_mode = all
        ssl_options.crl_sources.0 = http\nmanagement.csp.policy = '''default-src 'self';\n img-src data:'''\n";
    server.write("odd", [lines.as_bytes(), b"# In Latin-1: caf\xe9"].concat());
    server.start();
    assert_eq!(server.api("guest:guest", "vhosts/%2F")["default_queue_type"], "quorum");
    assert_eq!(server.api("guest:guest", "operator-policies"), serde_json::json!([]));
    server.await_line("logs/new/broker.log", "ha_mode has no effect");
}
