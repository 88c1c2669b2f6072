//! The LDAP back end against OpenLDAP. These tests need Debian's `slapd`, so they run only with `--ignored`.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use super::{api_of, assert_login_refused, log_in, log_in_to, refused_publish};
use crate::harness::certificate_authority::{CertificateAuthority, named};
use crate::harness::methods::*;
use crate::harness::topic_client::{TOPIC_PORTS, TOPIC_SCHEMES};
use crate::harness::{ConfiguredServer, eventually};

/// A bind with a DN and no password succeeds here, as it does in Active Directory.
const SLAPD_CONF: &str = "include /etc/ldap/schema/core.schema\nmodulepath /usr/lib/ldap\nmoduleload back_mdb
allow bind_anon_dn\nTLSCertificateFile server.pem\nTLSCertificateKeyFile server.key
database mdb\nsuffix o=hares\ndirectory .\naccess to * by users read by anonymous auth\n";

const BY_PATTERN: &str = "auth_ldap.user_dn_pattern = cn=${username},ou=people,o=hares\n";

/// Ada is in `builders`, which is in `staff`, which is in `builders` again. Bob is only in `visitors`.
fn entries() -> String {
    let person = |cn, sn| {
        format!(
            "dn: cn={cn},ou=people,o=hares\nobjectClass: person\ncn: {cn}\nsn: {sn}\nuserPassword: {cn}'s\ndescription: ^{cn}-\n\n"
        )
    };
    let group = |cn, members: &[&str]| {
        let members = String::from_iter(members.iter().map(|member| format!("member: {member},o=hares\n")));
        format!("dn: cn={cn},ou=groups,o=hares\nobjectClass: groupOfNames\ncn: {cn}\n{members}\n")
    };
    let unit = |ou| format!("dn: ou={ou},o=hares\nobjectClass: organizationalUnit\nou: {ou}\n\n");
    [
        "dn: o=hares\nobjectClass: organization\no: hares\n\n".into(),
        unit("people"),
        unit("groups"),
        "dn: ou=abroad,o=hares\nobjectClass: referral\nobjectClass: extensibleObject\nou: abroad\nref: ldap://127.0.0.1:1/\n\n".into(),
        person("ada", "Lovelace"),
        person("bob", "Builder"),
        group("builders", &["cn=ada,ou=people", "cn=staff,ou=groups"]),
        group("staff", &["cn=builders,ou=groups"]),
        group("visitors", &["cn=bob,ou=people"]),
    ]
    .concat()
}

struct Directory {
    files: TempDir,
    process: Option<Child>,
    /// For LDAP, and for LDAP over TLS.
    ports: [u16; 2],
}

impl Directory {
    fn start() -> Self {
        let files = TempDir::new().unwrap();
        let authority = CertificateAuthority::new("root", None);
        let identity = authority.issue(&named("directory"));
        for (name, text) in [
            ("slapd.conf", SLAPD_CONF.into()),
            ("entries.ldif", entries()),
            ("authority.pem", authority.certificate.pem()),
            ("server.pem", identity.certificate.pem()),
            ("server.key", identity.key.serialize_pem()),
        ] {
            fs::write(files.path().join(name), text).unwrap();
        }
        let added = Command::new("/usr/sbin/slapadd")
            .current_dir(&files)
            .args(["-f", "slapd.conf", "-l", "entries.ldif"])
            .output();
        assert!(added.as_ref().unwrap().status.success(), "{added:?}");
        let ports =
            [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|it| it.local_addr().unwrap().port());
        let mut directory = Self { files, process: None, ports };
        directory.run();
        directory
    }

    fn run(&mut self) {
        let urls = format!("ldap://127.0.0.1:{} ldaps://127.0.0.1:{}", self.ports[0], self.ports[1]);
        let mut command = Command::new("/usr/sbin/slapd");
        command.current_dir(&self.files).args(["-d", "0", "-f", "slapd.conf", "-h", &urls]).stdout(Stdio::null());
        self.process = Some(command.spawn().unwrap());
        eventually("slapd listens", || self.ports.iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok()));
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    fn broker(&self, more: &str) -> ConfiguredServer {
        let port = self.ports[0];
        ConfiguredServer::running(&format!(
            "auth_backends.1 = ldap\nauth_ldap.servers.1 = 127.0.0.1\nauth_ldap.port = {port}\n{more}"
        ))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.kill();
    }
}

#[test]
#[ignore = "needs slapd"]
fn a_user_binds_by_a_pattern_or_after_a_look_up() {
    let directory = Directory::start();
    let look_up = "auth_ldap.dn_lookup_attribute = sn\nauth_ldap.dn_lookup_base = o=hares
        auth_ldap.dn_lookup_bind.user_dn = cn=bob,ou=people,o=hares\nauth_ldap.dn_lookup_bind.password = bob's\n";
    let after_bind = "auth_ldap.user_bind_pattern = cn=${username},ou=people,o=hares
        auth_ldap.dn_lookup_attribute = cn\nauth_ldap.dn_lookup_base = o=hares\n";
    let needs_dn = r#"auth_ldap.queries.vhost_access = {in_group, "cn=builders,ou=groups,o=hares"}"#;
    for (config, name) in
        [(BY_PATTERN, "ada"), ("", "cn=ada,ou=people,o=hares"), (look_up, "Lovelace"), (after_bind, "ada")]
    {
        let server = directory.broker(&[config, needs_dn].concat());
        log_in(&server, name, "ada's").unwrap().store("orders", &["one"]);
        for (name, password) in [(name, "bob's"), (name, ""), ("nobody", "ada's"), ("Love*", "ada's"), ("", "")] {
            assert_login_refused(&server, name, password);
        }
        assert!(!server.read("stderr").contains("ada's"));
    }
    let server = directory.broker("auth_ldap.user_dn_pattern = cn=${username},o=hares");
    assert_login_refused(&server, "ada,ou=people", "ada's");
}

#[test]
#[ignore = "needs slapd"]
fn queries_give_tags_vhosts_resources_and_topics() {
    let directory = Directory::start();
    let queries = r#"auth_ldap.group_lookup_base = ou=groups,o=hares
auth_ldap.other_bind.user_dn = cn=bob,ou=people,o=hares
auth_ldap.other_bind.password = bob's
auth_ldap.queries.tags = '''
  [{impersonator, {in_group, "cn=referred,ou=abroad,o=hares"}},
   {management, {constant, true}},
   {monitoring, {in_group_nested, "CN=Staff, ou=groups,o=hares"}},
   {policymaker, {equals, {attribute, "${user_dn}", "sn"}, "Builder"}},
   {administrator, {'not', {in_group, "cn=misspelt,ou=groups,o=hares"}}}]
'''
auth_ldap.queries.vhost_access = {'or', [{equals, "${vhost}", "/"}, {in_group, "cn=${vhost},ou=groups,o=hares"}]}
auth_ldap.queries.resource_access = '''
  {for, [{resource, exchange, {'not', {equals, "${permission}", "configure"}}},
         {permission, configure, {match, "${name}", {attribute, "${user_dn}", "description"}}},
         {permission, write, {exists, "${user_dn}"}}]}
'''
auth_ldap.queries.topic_access = {match, {string, "${routing_key}"}, {string, "^${username}\\."}}"#;
    let server = directory.broker(&[BY_PATTERN, queries].concat());
    server.ctl("add_vhost visitors").unwrap();
    let tags = |name| api_of(&server).logged_in(name, &format!("{name}'s")).get("whoami")["tags"].clone();
    assert_eq!([tags("ada"), tags("bob")], [json!(["management", "monitoring"]), json!(["management", "policymaker"])]);
    assert!(
        log_in_to(&server, "visitors", "bob", "bob's").is_ok()
            && log_in_to(&server, "visitors", "ada", "ada's").is_err()
    );

    let ada = || log_in(&server, "ada", "ada's").unwrap();
    let mut client = ada();
    client.call(declare("ada-orders"));
    client.call(bind("ada-orders", "amq.topic", "ada.#"));
    client.publish("amq.topic", "ada.new", "one");
    client.await_depth("ada-orders", 1);
    refused_publish(&mut client, "amq.topic", "adam");
    for method in [declare("bob-orders"), declare_exchange("ada-news", "topic"), get("ada-orders")] {
        assert_eq!(ada().refusal(method), 403, "{method:?}");
    }
}

#[test]
#[ignore = "needs slapd"]
fn tls_and_starttls_verify_the_server() {
    let directory = Directory::start();
    let trusted =
        format!("auth_ldap.ssl_options.cacertfile = {}\n", directory.files.path().join("authority.pem").display());
    let over_tls = format!("auth_ldap.use_ssl = true\nauth_ldap.port = {}\n", directory.ports[1]);
    for transport in [&over_tls, "auth_ldap.use_starttls = true\n"] {
        for (options, gets_in) in [
            (trusted.clone() + "auth_ldap.ssl_options.sni = localhost", true),
            ("auth_ldap.ssl_options.verify = verify_none".into(), true),
            ("auth_ldap.ssl_options.sni = localhost".into(), false),
            // The certificate names `localhost`, and not its address.
            (trusted.clone(), false),
        ] {
            let server = directory.broker(&[BY_PATTERN, transport, &options].concat());
            assert_eq!(log_in(&server, "ada", "ada's").is_ok(), gets_in, "{transport}{options}");
        }
    }
}

#[test]
#[ignore = "needs slapd"]
fn a_silent_server_is_passed_over_and_a_dead_one_lets_nobody_in_until_it_is_back() {
    let mut directory = Directory::start();
    let _silent = TcpListener::bind(("127.0.0.2", directory.ports[0])).unwrap();
    let more = r#"auth_ldap.servers.0 = 127.0.0.2
        auth_ldap.timeout = 3000
        auth_ldap.queries.resource_access = {exists, "${user_dn}"}"#;
    let server = directory.broker(&[BY_PATTERN, more].concat());
    let mut client = log_in(&server, "ada", "ada's").unwrap();
    client.call(declare("before"));

    directory.kill();
    assert_login_refused(&server, "ada", "ada's");
    client.call(declare("before"));
    assert_eq!(client.refusal(declare("meanwhile")), 403);
    directory.run();
    log_in(&server, "ada", "ada's").unwrap().call(declare("after"));
}

#[test]
#[ignore = "needs slapd"]
fn clients_of_mqtt_and_stomp_log_in_and_the_queries_see_a_client_id() {
    let directory = Directory::start();
    let queries = r#"auth_ldap.queries.vhost_access = {'not', {equals, "${client_id}", "stolen"}}
auth_ldap.queries.topic_access = {match, {string, "${routing_key}"}, {string, "^(all|${variable_map.client_id})$"}}"#;
    let server = directory.broker(&[TOPIC_PORTS, BY_PATTERN, queries].concat());
    let log_in = |scheme, id, password| server.dial(scheme).log_in_by(scheme, id, Some(("ada", password)));
    for scheme in TOPIC_SCHEMES {
        assert!(log_in(scheme, "pump", "bob's").is_none());
        assert!(log_in(scheme, "pump", "ada's").unwrap().publish("all", b""), "{scheme}");
    }
    assert!(log_in("mqtt", "pump", "ada's").unwrap().echoes("pump", b"7"));
    assert!(!log_in("mqtt", ".*", "ada's").unwrap().publish("pump", b"7"));
    assert!(log_in("mqtt", "stolen", "ada's").is_none());
}
