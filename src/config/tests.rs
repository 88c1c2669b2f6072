use super::table::SETTINGS;
use super::{Config, ConfigSources, tcp, tls, web_socket};

fn read(text: impl AsRef<[u8]>) -> Result<(Config, Vec<String>), String> {
    read_with(text, &[])
}

fn read_with(text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<(Config, Vec<String>), String> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.conf"), text).unwrap();
    ConfigSources { files: vec![directory.path().into()], flags: Vec::new() }.read(&variables.iter().copied().collect())
}

fn addresses(text: &str) -> Vec<String> {
    let endpoints = read(text).unwrap().0.endpoints().unwrap();
    let describe = |it: &crate::network::Endpoint| {
        let address = it.address.value;
        format!("{:?} {} {}", it.service, address.ip.map_or("all".into(), |ip| ip.to_string()), address.port)
    };
    endpoints.iter().map(describe).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in [
        "heartbeat = 7\nproxy_protocol = true\n",
        "\u{feff}heartbeat = 7\r\nproxy_protocol = true",
        "heartbeat=7\rproxy_protocol=true\r",
        "# about\n\n  heartbeat\t=\t7  # seconds\n \nproxy_protocol = 'true'#on",
        "HEARTBEAT = 7\nProxy_Protocol = TRUE",
        "heartbeat = 1\nproxy_protocol = true\nheartbeat = 7",
    ] {
        let (config, warnings) = read(text).unwrap();
        assert!(config.amqp_settings.heartbeat_seconds == 7 && config.preamble.has_proxy_header, "{text:?}");
        assert_eq!(warnings, [""; 0]);
    }
}

#[test]
fn a_bad_line_is_refused_with_its_place_and_cause_and_without_its_value() {
    for (line, cause) in [
        ("heartbeat = hunter2", "heartbeat: expected a number"),
        ("proxy_protocol = \"true\"", "expected true or false (the double quotes"),
        ("default_pass hunter2", "expected `key = value`"),
        ("default_pass: hunter2=", "expected `key = value`"),
        ("hunter2=", "the value is missing"),
        ("default_pass = #hunter2", "the value is missing"),
        ("default_pass = 'hunter2's", "must end with"),
        ("default_pass = $(hunter2)", "not set"),
        ("default_pass = encrypted:hunter2", "encrypted values"),
        ("default_permissions.read = (hunter2", "regular expression"),
        ("disk_free_limit.absolute = hunter2", "expected a size"),
        ("max_message_size = 1GB", "expected a size from"),
        ("vm_memory_high_watermark.relative = 0,4", "expected a number"),
        ("[{rabbit, [{default_pass, hunter2}]}].", "expected `key = value`"),
        ("mqtt.allow_anonymous = hunter2", "expected true or false"),
        ("mqtt.durable_queue_type = stream", "expected classic or quorum"),
        ("mqtt.subscription_ttl = 1000", "give mqtt.max_session_expiry_interval_seconds"),
        ("stomp.default_pass = encrypted:hunter2", "encrypted values"),
        ("web_stomp.ws_path = hunter2", "expected a path"),
        ("web_mqtt.ws_path = /ws?hunter2", "expected a path"),
        ("web_mqtt.ssl.verfy = hunter2", "no such TLS option"),
        ("include", "expected `key = value`"),
        ("auth_backends.1.authn = hunter2", "expected internal or oauth2"),
        ("auth_ldap.dn_lookup_bind.pasword = hunter2", "no such setting"),
        ("auth_ldap.servers.1 = ldap://hunter2", "without a scheme"),
        ("auth_ldap.queries.vhost_access = {constant hunter2}", "at character 11"),
        ("auth_ldap.ssl_options.verfiy = verify_peer", "no such TLS option"),
        ("auth_http.user_path = http://ada:hunter2@localhost/user", "without a user and password"),
        ("auth_oauth2.jwks_uri = http://hunter2.example/keys", "https://"),
        ("auth_oauth2.algorithms.1 = none", "expected RS256"),
        ("auth_oauth2.verify_audience = true", "no such setting"),
        ("management.oauth_response_type = token", "cannot be honoured"),
        ("queue_types.classic.enabled = false", "cannot be honoured"),
        ("credential_validator.validation_backend = hunter2", "expected rabbit_credential_validator"),
        ("credential_validator.min_lenght = 30", "no such setting"),
        ("default_limits.vhosts.1.max_conections = 30", "no such setting"),
        ("default_policies.operator.a.classic_queues.mode = all", "no such setting"),
        ("default_users.ada.pasword = hunter2", "no such setting"),
        ("management.path_prefix = /hunter2?", "expected the path"),
        ("default_policies.operator.a.expires = 1x", "expected a time"),
        ("loopback_users.ada.l = true", "no such setting"),
        ("connection_max = -1", "or infinity"),
        ("ssl_options.crl_check = peer", "revocation"),
        ("management.ssl.verfiy = verify_peer", "no such TLS option"),
    ] {
        let message = read(format!("# first\n{line}")).err().expect(line);
        assert!(message.contains("a.conf:2: ") && message.contains(cause), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_value_that_may_not_be_what_was_meant_gives_a_warning() {
    for (value, meaning, warning) in
        [("\"hunter2\"", "\"hunter2\"", "double quotes"), ("hunter#2", "hunter", "ends at")]
    {
        let (config, warnings) = read(format!("default_pass = {value}")).unwrap();
        assert_eq!(config.first.password.unwrap().value, meaning);
        assert!(warnings[0].contains(warning) && !warnings[0].contains("hunter"), "{warnings:?}");
    }
}

#[test]
fn settings_that_ask_for_what_springhare_does_anyway_pass() {
    let text = "auth_backends.1 = internal\nssl_options.crl_check = false\nmanagement.listener.ssl = false
        http_dispatch.auth_backends.1 = internal\nconnection_max = infinity";
    assert_eq!(read(text).unwrap().1, [""; 0]);
}

#[test]
fn only_loopback_is_open_until_a_port_is_given() {
    assert_eq!(addresses(""), ["Management 127.0.0.1 15672", "Amqp 127.0.0.1 5672"]);
    assert_eq!(
        addresses("listeners.tcp.1 = 1\nlisteners.tcp.2 = ::1:2\nlisteners.tcp.3 = [::]:3\nmanagement.tcp.port = 4"),
        ["Management all 4", "Amqp all 1", "Amqp ::1 2", "Amqp :: 3"]
    );
}

#[test]
fn the_ports_of_mqtt_and_stomp_open_only_when_a_key_places_them() {
    let others = ["Management 127.0.0.1 15672", "Amqp 127.0.0.1 5672"];
    assert_eq!(addresses("mqtt.prefetch = 1\nstomp.default_user = ada\nweb_mqtt.ws_path = /mqtt"), others);
    let text = "mqtt.listeners.tcp.1 = 1\nmqtt.listeners.tcp.2 = [::1]:2\nstomp.listeners.tcp.default = 127.0.0.1:3
        web_mqtt.tcp.ip = ::1\nweb_stomp.port = 4";
    let placed = ["Mqtt all 1", "Mqtt ::1 2", "Stomp 127.0.0.1 3", "WebMqtt ::1 15675", "WebStomp all 4"];
    assert_eq!(addresses(text)[1..6], placed);
}

#[test]
fn the_words_and_zeros_of_mqtt_mean_what_they_mean_in_rabbitmq() {
    let text = "mqtt.max_session_expiry_interval_seconds = infinity\nmqtt.mailbox_soft_limit = 0\nmqtt.prefetch = 0
        mqtt.retained_message_store = rabbit_mqtt_retained_msg_store_noop\nmqtt.tcp_listen_options.keepalive = true
        web_mqtt.max_connections = infinity\nweb_mqtt.ws_opts.compress = false";
    let (Config { mqtt, preamble, .. }, warnings) = read(text).unwrap();
    let settings = mqtt.settings;
    assert_eq!((settings.max_session_expiry_seconds, settings.mailbox_soft_limit), (u32::MAX, None));
    assert_eq!((settings.prefetch, settings.retains_messages), (u16::MAX, false));
    assert!(mqtt.ports.tcp.keeps_alive && !preamble.tcp.keeps_alive);
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn none_overrules_a_list_wherever_it_stands() {
    let message = read("listeners.tcp = none\nlisteners.tcp.default = 5672").err().unwrap();
    assert!(message.contains("no port for AMQP"), "{message}");
}

#[test]
fn loopback_users_are_those_listed_and_a_proxy_from_afar_cannot_vouch_for_them() {
    let settings = read(r"loopback_users.Ada\.L = true").unwrap().0.clients;
    let near = "127.0.0.1:1".parse().unwrap();
    let far = "192.0.2.1:1".parse::<std::net::SocketAddr>().unwrap();
    let origin = |peer, proxy| crate::auth::Origin { proxy, ..crate::auth::Origin::new(peer, near) };
    let origins = [origin(near, None), origin(far, None), origin(near, Some(far.ip()))];
    assert_eq!(origins.each_ref().map(|origin| settings.login.lets_in(&"Ada.L".into(), origin)), [true, false, false]);
    assert!(settings.login.lets_in(&"bob".into(), &origins[1]));
}

#[test]
fn guest_stays_a_loopback_user_until_a_line_says_otherwise() {
    for (text, is_listed) in [
        ("loopback_users.ada = true", true),
        ("loopback_users.admin = false", true),
        ("loopback_users.ada = true\nloopback_users.guest = false", false),
        ("loopback_users = none", false),
    ] {
        assert_eq!(read(text).unwrap().0.clients.login.loopback_users.contains(&"guest".into()), is_listed, "{text}");
    }
}

#[test]
fn a_new_first_user_whom_other_hosts_can_reach_needs_a_password() {
    let data = tempfile::tempdir().unwrap();
    let with = |lines: &str| read(format!("data_dir = {}\ndefault_user = admin\n{lines}", data.path().display()));
    for lines in ["listeners.tcp.default = 5672", "management.tcp.port = 15672\ndefault_password = misspelt"] {
        assert!(with(lines).err().expect(lines).contains("default_pass"));
    }
    for lines in ["", "listeners.tcp.a = 5672\ndefault_pass = x", "listeners.tcp.a = 5672\nloopback_users.admin = true"]
    {
        with(lines).unwrap();
    }
    // The settings for the first user do not count for a directory that exists.
    crate::shard::DataDirectory::open_or_create(data.path()).unwrap();
    with("listeners.tcp.default = 5672").unwrap();
}

#[test]
fn the_manual_names_every_key_and_flag() {
    let manual = [include_str!("../../docs/configuration.md"), include_str!("../../docs/limits.md")].concat();
    let keys = SETTINGS.iter().map(|it| it.keys[0]).chain(tls::SETTINGS.iter().map(|it| it.keys[0]));
    let keys = keys.chain(tcp::SETTINGS.iter().map(|it| it.keys[0]));
    let keys = keys.chain(web_socket::SETTINGS.iter().map(|it| it.keys[0]));
    let flags = SETTINGS.iter().flat_map(|it| &it.flag).map(|flag| flag.name);
    let names = keys.map(|key| key.trim_end_matches(['.', '*']).rsplit("*.").next().unwrap()).chain(flags);
    assert_eq!(Vec::from_iter(names.filter(|name| !manual.contains(name))), [""; 0]);
}

fn file_with(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn first_login(text: &str, variables: &[(&str, &str)]) -> String {
    let first = read_with(text, variables).unwrap().0.first;
    format!("{}:{}", first.user, first.password.map_or("guest".into(), |password| password.value))
}

#[test]
fn a_secret_in_a_file_reads_the_same_however_it_was_saved() {
    for text in ["a #b", "a #b\n", "\u{feff}a #b\r\n", "a #b\n\n", "\na #b\n  \n"] {
        let file = file_with(text);
        let path = file.path().to_str().unwrap();
        let variables = [("RABBITMQ_DEFAULT_USER_FILE", path), ("RABBITMQ_DEFAULT_PASS_FILE", path)];
        assert_eq!(first_login("default_pass = other", &variables), "a #b:a #b", "{text:?}");
    }
}

#[test]
fn bitnamis_user_counts_only_with_a_password_and_unless_a_setting_names_another() {
    let user = ("RABBITMQ_USERNAME", "ada");
    let password = ("RABBITMQ_PASSWORD", "engine");
    assert_eq!(first_login("", &[user, password]), "ada:engine");
    assert_eq!(first_login("", &[user]), "guest:guest");
    assert_eq!(first_login("default_user = bob\ndefault_pass = mill", &[user, password]), "bob:mill");
}

#[test]
fn a_variable_whose_protection_would_be_lost_stops_the_start_and_is_named() {
    let files = [file_with(""), file_with("hunter2\nhunter3"), file_with("hunter2 \r\n")];
    let [empty, two_lines, padded] = files.each_ref().map(|file| file.path().to_str().unwrap());
    for variables in [
        [("RABBITMQ_DEFAULT_PASS_FILE", "/nowhere")].as_slice(),
        &[("RABBITMQ_DEFAULT_PASS_FILE", empty)],
        &[("RABBITMQ_DEFAULT_PASS_FILE", two_lines)],
        &[("RABBITMQ_DEFAULT_PASS_FILE", padded)],
        &[("RABBITMQ_DEFAULT_PASS_FILE", two_lines), ("RABBITMQ_DEFAULT_PASS", "hunter2")],
        &[("RABBITMQ_DEFAULT_PASS", ""), ("RABBITMQ_DEFAULT_USER", "admin")],
        &[("RABBITMQ_CONFIG_FILE", "/nowhere")],
        &[("RABBITMQ_ADVANCED_CONFIG_FILE", empty)],
        &[("RABBITMQ_CONF_ENV_FILE", empty)],
        &[("RABBITMQ_SSL_VERIFY", "verify_peer")],
        &[("RABBITMQ_MANAGEMENT_SSL_CERTFILE", empty)],
        &[("RABBITMQ_ENABLE_LDAP", "yes")],
        &[("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "+P 9 -rabbit default_pass <<hunter2>>")],
    ] {
        let message = read_with("", variables).err().expect(variables[0].0);
        assert!(message.contains(variables[0].0) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn variables_that_protect_nothing_let_the_broker_start() {
    let variables = [
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "+S 2:2 -rabbit log_levels [{connection,error}]"),
        // Kubernetes sets these for services named rabbitmq and rabbitmq-ssl.
        ("RABBITMQ_PORT", "tcp://192.0.2.1:5672"),
        ("RABBITMQ_SSL_SERVICE_PORT", "5671"),
        ("RABBITMQ_DEFAULT_PASS", ""),
        ("RABBITMQ_PID_FILE", "/run/pid"),
    ];
    let warnings = read_with("", &variables).unwrap().1;
    assert_eq!(warnings, ["RABBITMQ_PID_FILE has no effect: springhare has no such file"]);
}

#[test]
fn the_environment_can_name_a_configuration_file_an_interface_and_the_memory_limit() {
    let file = file_with("heartbeat = 7");
    let variables = [("RABBITMQ_CONFIG_FILE", file.path().to_str().unwrap()), ("RABBITMQ_NODE_IP_ADDRESS", "::1")];
    let config = read_with("heartbeat = 1\nlisteners.tcp.default = 9", &variables).unwrap().0;
    assert_eq!((config.amqp_settings.heartbeat_seconds, config.amqp[0].value.ip), (7, "::1".parse().ok()));
    for watermark in ["0.25", "25%", "250MB"] {
        let variables = [("RABBITMQ_VM_MEMORY_HIGH_WATERMARK", watermark)];
        let config = read_with("total_memory_available_override_value = 1GB", &variables).unwrap().0;
        assert_eq!(config.memory.limit_bytes().unwrap(), 250_000_000, "{watermark}");
    }
    let too_high =
        read("total_memory_available_override_value = 1GB\nvm_memory_high_watermark.absolute = 8GB").unwrap().0;
    assert_eq!(too_high.memory.limit_bytes().unwrap(), 1_000_000_000);
}

#[test]
fn settings_that_contradict_each_other_or_are_incomplete_stop_the_start() {
    for (text, cause) in [
        ("credential_validator.min_length = 8\ndefault_pass = hunter2", "default_pass: minimum required password"),
        ("credential_validator.validation_backend = rabbit_credential_validator_password_regexp", "needs"),
        ("default_policies.operator.cap.queue_pattern = ^q", "operator.cap sets no limit"),
    ] {
        let message = read(text).err().expect(text);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_back_end_whose_settings_are_incomplete_stops_the_start() {
    for (text, cause) in [
        ("auth_backends.1 = ldap", "needs auth_ldap.servers.1"),
        (
            "auth_backends.1 = ldap\nauth_ldap.servers.1 = a\nauth_ldap.other_bind.user_dn = b",
            "both user_dn and password",
        ),
        ("http_dispatch.auth_backends.1.authz = http", "needs auth_http.user_path"),
        ("auth_backends.1 = rabbit_auth_backend_oauth2", "needs auth_oauth2.resource_server_id"),
        (
            "auth_backends.1 = oauth2\nauth_oauth2.resource_server_id = mq",
            "needs an issuer, a jwks_uri or signing_keys",
        ),
        ("auth_backends.1 = cache\nauth_cache.cached_backend = cache", "cannot be the cache itself"),
        ("management.oauth_enabled = true", "needs the back end oauth2"),
        (
            "auth_backends.1 = ldap\nauth_ldap.servers.1 = a\nauth_ldap.queries.vhost_access = {'not', {in_group_nested, \"o=a\"}}",
            "needs auth_ldap.group_lookup_base",
        ),
    ] {
        let message = read(text).unwrap().0.logins.load().err().expect(text);
        assert!(message.contains(cause), "{message}");
    }
    let unused = read("auth_ldap.servers.1 = a").unwrap().0.logins.load().unwrap();
    assert_eq!(unused.warnings, ["auth_ldap.* has no effect: auth_backends does not name that back end"]);
}

#[test]
fn a_key_of_a_back_end_that_cannot_take_effect_gets_a_warning() {
    let working = "auth_backends.1 = ldap\nauth_ldap.servers.1 = a\nauth_backends.2 = oauth2\nauth_oauth2.resource_server_id = mq
        auth_oauth2.default_oauth_provider = p\nauth_oauth2.oauth_providers.p.jwks_uri = https://a/keys
        management.oauth_enabled = true\nmanagement.oauth_provider_url = https://a\nmanagement.oauth_client_id = page\n";
    let warnings = |more: &str| read([working, more].concat()).unwrap().0.logins.load().unwrap().warnings;
    assert!(warnings("").is_empty());
    for (line, cause) in [
        ("auth_ldap.ssl_options.verify = verify_peer", "passwords go to the server unencrypted"),
        ("auth_ldap.dn_lookup_bind = anon", "without auth_ldap.dn_lookup_attribute"),
        ("auth_oauth2.algorithms.1 = RS256", "under auth_oauth2 have no effect"),
        ("auth_oauth2.oauth_providers.q.issuer = https://b", "under auth_oauth2.oauth_providers.q have no effect"),
        ("management.oauth_resource_servers.typo.disabled = true", "no such resource server"),
        ("management.oauth_client_secret = s", "needs auth_oauth2.issuer or auth_oauth2.token_endpoint"),
    ] {
        assert!(matches!(&warnings(line)[..], [warning] if warning.contains(cause)), "{:?}", warnings(line));
    }
}

#[test]
fn the_page_on_logins_names_every_key_of_the_back_ends() {
    let page = include_str!("../../docs/logins.md");
    let names =
        super::logins::all_keys().into_iter().map(|key| key.trim_end_matches(['.', '*']).rsplit("*.").next().unwrap());
    assert_eq!(Vec::from_iter(names.filter(|name| !page.contains(name))), [""; 0]);
}

#[test]
fn ldap_queries_in_an_advanced_config_beside_the_file_stop_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("rabbitmq.conf");
    std::fs::write(&file, "auth_backends.1 = ldap\nauth_ldap.servers.1 = a").unwrap();
    let read = || ConfigSources { files: vec![file.clone()], flags: Vec::new() }.read(&Default::default()).err();
    assert_eq!(read(), None);
    let queries = "[{rabbitmq_auth_backend_ldap, [{vhost_access_query, {constant, false}}]}].";
    std::fs::write(directory.path().join("advanced.config"), queries).unwrap();
    assert!(read().unwrap().contains("advanced.config: cannot be honoured"));
}
