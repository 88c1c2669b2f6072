use std::fs;

use tempfile::TempDir;

use crate::config::{Config, ConfigSources, Environment};

const PLUGINS: &str = "etc/rabbitmq/enabled_plugins";
const BOTH_PLUGINS: (&str, &str) = (PLUGINS, "[rabbitmq_management,rabbitmq_prometheus].");
const CONF: &str = "etc/rabbitmq/rabbitmq.conf";

/// Reads the configuration as `rabbitmq-server` does, in a root directory that has these files.
fn read(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<(Config, Vec<String>), String> {
    let root = TempDir::new().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let prefix = ("SYS_PREFIX", root.path().to_str().unwrap());
    let environment = Environment::from_iter(variables.iter().copied().chain([prefix]));
    ConfigSources::default().read(&environment.for_rabbitmq_server()?)
}

fn addresses(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Vec<String> {
    let endpoints = read(files, variables).unwrap().0.endpoints().unwrap();
    let addresses = endpoints.iter().map(|endpoint| endpoint.address.value);
    addresses.map(|it| format!("{}:{}", it.ip.map_or("all".into(), |ip| ip.to_string()), it.port)).collect()
}

#[test]
fn other_hosts_reach_only_the_ports_that_rabbitmq_would_open_to_them() {
    assert_eq!(addresses(&[BOTH_PLUGINS], &[]), ["all:15672", "all:15692", "all:5672"]);
    assert_eq!(addresses(&[], &[("RABBITMQ_NODE_PORT", "7")]), ["127.0.0.1:15672", "all:7"]);
    let conf = (CONF, "listeners.tcp.local = 127.0.0.1:1\nmanagement.tcp.listener = none\nprometheus.tcp.ip = ::1");
    assert_eq!(addresses(&[BOTH_PLUGINS, conf], &[("RABBITMQ_NODE_PORT", "7")]), ["::1:15692", "127.0.0.1:1"]);
}

#[test]
fn the_stream_plugin_opens_its_port_unless_a_setting_places_it() {
    let plugin = (PLUGINS, "[rabbitmq_stream].");
    assert_eq!(addresses(&[plugin], &[]), ["127.0.0.1:15672", "all:5552", "all:5672"]);
    assert_eq!(addresses(&[(PLUGINS, "[rabbitmq_stream_management].")], &[]), ["all:15672", "all:5552", "all:5672"]);
    let placed = (CONF, "stream.listeners.tcp.1 = 127.0.0.1:9");
    assert_eq!(addresses(&[plugin, placed], &[]), ["127.0.0.1:15672", "127.0.0.1:9", "all:5672"]);
    assert_eq!(addresses(&[plugin, (CONF, "stream.listeners.tcp = none")], &[]), ["127.0.0.1:15672", "all:5672"]);
}

#[test]
fn a_plugin_for_websockets_also_opens_the_port_of_its_protocol() {
    let plugins = (PLUGINS, "[rabbitmq_web_mqtt,rabbitmq_web_stomp].");
    assert_eq!(addresses(&[plugins], &[])[1..], ["all:1883", "all:61613", "all:15675", "all:15674", "all:5672"]);
    assert_eq!(addresses(&[(PLUGINS, "[rabbitmq_mqtt].")], &[])[1..], ["all:1883", "all:5672"]);
    let placed =
        "mqtt.listeners.tcp = none\nstomp.listeners.tcp.1 = 9\nweb_mqtt.tcp.port = 8\nweb_stomp.tcp.listener = none";
    assert_eq!(addresses(&[plugins, (CONF, placed)], &[])[1..], ["all:9", "all:8", "all:5672"]);
}

#[test]
fn the_files_of_conf_d_override_the_main_file() {
    let files = [(CONF, "heartbeat = 1\nchannel_max = 2"), ("etc/rabbitmq/conf.d/20-more.conf", "heartbeat = 3")];
    let settings = read(&files, &[]).unwrap().0.amqp_settings;
    assert_eq!((settings.heartbeat_seconds, settings.channel_max), (3, 2));
}

#[test]
fn the_list_of_plugins_reads_the_same_however_it_was_saved() {
    for text in [
        "[rabbitmq_management,rabbitmq_shovel].",
        "\u{feff}%% ours\r\n[\r\n  rabbitmq_management, % the page\r\n  'rabbitmq_shovel'\r\n] .\r\n",
    ] {
        let (config, warnings) = read(&[(PLUGINS, text)], &[]).unwrap();
        assert_eq!(Vec::from_iter(config.plugins.unwrap().names), ["rabbitmq_management", "rabbitmq_shovel"]);
        assert!(matches!(&warnings[..], [warning] if warning.contains("no rabbitmq_shovel")), "{warnings:?}");
    }
}

#[test]
fn a_file_whose_protection_would_be_lost_stops_the_start_and_is_named() {
    for file in [
        (PLUGINS, "[rabbitmq_trust_store]."),
        (PLUGINS, "[rabbitmq_auth_backend_ip_range]."),
        (PLUGINS, "[rabbitmq_management rabbitmq_trust_store]."),
        (PLUGINS, "rabbitmq_management"),
        ("etc/rabbitmq/advanced.config", "[{rabbit, [{default_pass, <<\"hunter2%\">>}]}]."),
        ("etc/rabbitmq/rabbitmq.config", "[{rabbit, [{tcp_listeners, []}]}]."),
        ("etc/rabbitmq/rabbitmq-env.conf", "DEFAULT_PASS=$(cat hunter2)"),
    ] {
        let message = read(&[file], &[]).err().expect(file.1);
        assert!(message.contains(file.0) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn an_advanced_config_without_settings_lets_the_broker_start() {
    for text in ["", "[].\n", "\u{feff}% none\r\n[\r\n {rabbit, [\r\n %% {a, b}\r\n ]},\r\n {kernel, []}\r\n]."] {
        assert_eq!(read(&[("etc/rabbitmq/advanced.config", text)], &[]).unwrap().1, [""; 0]);
    }
}

#[test]
fn variables_override_those_of_the_env_file() {
    let text = "\u{feff}# ours\r\nNODENAME=a@b\r\nexport RABBITMQ_NODENAME=\"c@d\" # later\r\nNODE_PORT='1'\r\n";
    let config = read(&[("etc/rabbitmq/rabbitmq-env.conf", text)], &[("RABBITMQ_NODE_PORT", "2")]).unwrap().0;
    assert_eq!((config.clients.node_name.as_str(), config.amqp[0].value.port), ("c@d", 2));
}

#[test]
fn the_data_is_in_a_directory_of_its_own_and_rabbitmqs_is_named() {
    let (config, warnings) = read(&[("var/lib/rabbitmq/mnesia/rabbit@old/quorum/x", "")], &[]).unwrap();
    assert!(config.data_dir.ends_with("var/lib/rabbitmq/mnesia/springhare"));
    assert!(warnings[0].contains("rabbit@old holds RabbitMQ's data"), "{warnings:?}");
    for variable in ["RABBITMQ_MNESIA_BASE", "RABBITMQ_MNESIA_DIR"] {
        assert_eq!(read(&[], &[(variable, "/nowhere")]).unwrap().0.data_dir.as_os_str(), "/nowhere/springhare");
    }
}

#[test]
fn the_default_for_guest_does_not_reach_a_data_directory_that_the_operator_has_brought() {
    let defaults = ("etc/rabbitmq/conf.d/10-defaults.conf", "loopback_users.guest = $(SPRINGHARE_LOOPBACK_GUEST)");
    let is_local =
        |file, variables| read(&[defaults, file], variables).map(|it| !it.0.clients.login.loopback_users.is_empty());
    assert_eq!(is_local((CONF, ""), &[]), Ok(false));
    assert_eq!(is_local(("var/lib/rabbitmq/format", ""), &[]), Ok(true));
    assert!(is_local((CONF, "data_dir = /data"), &[]).unwrap_err().contains("SPRINGHARE_LOOPBACK_GUEST"));
    assert_eq!(is_local((CONF, "data_dir = /data"), &[("SPRINGHARE_LOOPBACK_GUEST", "true")]), Ok(true));
}

#[test]
fn the_cookie_is_the_secret_of_the_cluster() {
    let files = [
        (CONF, "cluster_formation.classic_config.nodes.1 = rabbit@b"),
        ("etc/rabbitmq/rabbitmq-env.conf", "DIST_PORT=7"),
    ];
    for variable in [("RABBITMQ_ERLANG_COOKIE", "ABC"), ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-setcookie ABC")] {
        let cluster =
            read(&files, &[variable, ("RABBITMQ_NODENAME", "rabbit@a")]).unwrap().0.cluster().unwrap().unwrap();
        assert_eq!((&cluster.secret[..], cluster.discovery.unwrap().own_address.as_str()), (&b"ABC"[..], "a:7"));
    }
    let without = read(&files, &[("RABBITMQ_NODENAME", "rabbit@a")]).unwrap().0.cluster();
    assert!(without.err().unwrap().contains("var/lib/rabbitmq/.erlang.cookie"));
}

#[test]
fn data_or_settings_that_would_be_passed_over_stop_the_start() {
    let of_old_name = ("var/lib/rabbitmq/mnesia/rabbit@old/springhare/format", "");
    for file in [of_old_name, ("var/lib/springhare/format", ""), ("etc/springhare/springhare.conf", "")] {
        let message = read(&[file], &[("RABBITMQ_NODENAME", "rabbit@new")]).err().expect(file.0);
        assert!(message.contains(&file.0[..14]), "{message}");
    }
    assert!(read(&[of_old_name], &[("RABBITMQ_NODENAME", "rabbit@old")]).is_ok());
    assert!(read(&[of_old_name], &[("RABBITMQ_MNESIA_DIR", "/data")]).is_ok());
}
