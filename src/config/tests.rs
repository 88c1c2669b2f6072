use super::table::SETTINGS;
use super::{Config, Sources, tls};

fn read(text: impl AsRef<[u8]>) -> Result<(Config, Vec<String>), String> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.conf"), text).unwrap();
    Sources { files: vec![directory.path().into()], flags: Vec::new() }.read(&|_| None)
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
        assert!(config.connections.heartbeat_seconds == 7 && config.preamble.has_proxy_header, "{text:?}");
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
        ("default_pass = 'hunter2", "must end with"),
        ("default_pass = $(hunter2)", "not set"),
        ("default_pass = encrypted:hunter2", "encrypted values"),
        ("default_permissions.read = (hunter2", "regular expression"),
        ("disk_free_limit.absolute = hunter2", "expected a size"),
        ("max_message_size = 1GB", "expected a size from"),
        ("vm_memory_high_watermark.relative = 0,4", "expected a number"),
        ("[{rabbit, [{default_pass, hunter2}]}].", "expected `key = value`"),
        ("include more.conf", "--config"),
        ("auth_backends.1.authn = ldap", "cannot be honoured"),
        ("auth_ldap.dn_lookup_bind.password = hunter2", "cannot be honoured"),
        ("auth_oauth2.resource_server_id = hunter2", "cannot be honoured"),
        ("management.oauth_enabled = true", "cannot be honoured"),
        ("credential_validator.min_length = 30", "cannot be honoured"),
        ("ssl_options.crl_check = peer", "revocation"),
        ("management.ssl.verfiy = verify_peer", "no such TLS option"),
    ] {
        let complaint = read(format!("# first\n{line}")).err().expect(line);
        assert!(complaint.contains("a.conf:2: ") && complaint.contains(cause), "{complaint}");
        assert!(!complaint.contains("hunter2"), "{complaint}");
    }
}

#[test]
fn a_value_that_may_not_be_what_was_meant_gives_a_warning() {
    for (value, meaning, doubt) in [("\"hunter2\"", "\"hunter2\"", "double quotes"), ("hunter#2", "hunter", "ends at")]
    {
        let (config, warnings) = read(format!("default_pass = {value}")).unwrap();
        assert_eq!(config.first.password, meaning);
        assert!(warnings[0].contains(doubt) && !warnings[0].contains("hunter"), "{warnings:?}");
    }
}

#[test]
fn settings_that_ask_for_what_springhare_does_anyway_pass() {
    let text = "auth_backends.1 = internal\nssl_options.crl_check = false\nmanagement.listener.ssl = false";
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
fn none_overrules_a_list_wherever_it_stands() {
    let complaint = read("listeners.tcp = none\nlisteners.tcp.default = 5672").err().unwrap();
    assert!(complaint.contains("no port for AMQP"), "{complaint}");
}

#[test]
fn loopback_users_are_those_listed_and_a_proxy_from_afar_cannot_vouch_for_them() {
    let settings = read(r"loopback_users.Ada\.L = true").unwrap().0.connections;
    let (near, far) = ("127.0.0.1:1".parse().unwrap(), "192.0.2.1:1".parse::<std::net::SocketAddr>().unwrap());
    let origin = |peer, proxy| crate::connection::Origin { proxy, ..crate::connection::Origin::new(peer, near) };
    let origins = [origin(near, None), origin(far, None), origin(near, Some(far.ip()))];
    assert_eq!(origins.each_ref().map(|origin| settings.lets_in(&"Ada.L".into(), origin)), [true, false, false]);
    assert!(settings.lets_in(&"guest".into(), &origins[1]));
}

#[test]
fn the_manual_names_every_key_and_flag() {
    let manual = [include_str!("../../docs/configuration.md"), include_str!("../../docs/limits.md")].concat();
    let keys = SETTINGS.iter().map(|it| it.keys[0]).chain(tls::SETTINGS.iter().map(|it| it.keys[0]));
    let flags = SETTINGS.iter().flat_map(|it| &it.flag).map(|flag| flag.name);
    let names = keys.map(|key| key.trim_end_matches(['.', '*'])).chain(flags);
    assert_eq!(Vec::from_iter(names.filter(|name| !manual.contains(name))), [""; 0]);
}
