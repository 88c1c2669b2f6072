//! Keys and certificates as the `openssl` command makes them.

use std::process::{Command, Stdio};

use crate::harness::ConfiguredServer;

const CONFIG: &str = "listeners.ssl.default = 127.0.0.1:0
    ssl_options.certfile = server.pem\nssl_options.keyfile = server.key\n";

/// Runs a command in the broker's directory, and returns its output.
#[track_caller]
fn shell(server: &ConfiguredServer, line: &str) -> String {
    let mut command = Command::new("sh");
    let output = command.args(["-c", line]).current_dir(server.path("")).stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A broker with a self-signed certificate, whose key is in `server.key` and in `plain.key`.
fn with_certificate(curve: &str, more: &str) -> ConfiguredServer {
    let server = ConfiguredServer::new(&format!("{CONFIG}{more}"));
    let request = "openssl req -x509 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost -out server.pem";
    shell(&server, &format!("{request} -newkey ec -pkeyopt ec_paramgen_curve:{curve} -keyout plain.key"));
    shell(&server, "cp plain.key server.key");
    server
}

#[track_caller]
fn assert_serves(server: &mut ConfiguredServer, kind: &str) {
    server.start();
    let address = server.addresses(kind)[0];
    let output = shell(server, &format!("openssl s_client -connect {address} -CAfile server.pem -verify_return_error"));
    assert!(output.contains("Verification: OK") && output.contains("TLSv1.3"), "{output}");
}

/// The command that the broker's refusal tells the operator to run.
fn advice(server: &mut ConfiguredServer) -> String {
    server.refusal().split('`').nth(1).unwrap().into()
}

#[test]
fn a_certificate_of_version_1_is_served_but_only_with_its_own_key() {
    let mut server = with_certificate("P-256", "");
    // Before version 3.2, OpenSSL gives version 1 to a certificate without extensions.
    shell(&server, "openssl req -new -key plain.key -subj /CN=old | openssl x509 -req -key plain.key -out server.pem");
    assert_serves(&mut server, "amqps");
    shell(&server, "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out server.key");
    assert!(server.refusal().contains("the key is not that of the certificate"));
}

#[test]
fn an_encrypted_key_is_read_with_its_password() {
    let mut server = with_certificate("P-256", "ssl_options.password = hunter2");
    for cipher in ["-v2 aes256", "-v2 des3", "-v2 aes128 -v2prf hmacWithSHA1", "-scrypt"] {
        shell(&server, &format!("openssl pkcs8 -topk8 {cipher} -in plain.key -passout pass:hunter2 -out server.key"));
        assert_serves(&mut server, "amqps");
    }
    for (line, cause) in [("ssl_options.password = hunter3", "does not decrypt"), ("", "no `password` is given")] {
        server.write("rabbitmq.conf", format!("{CONFIG}{line}"));
        let error_line = server.refusal();
        assert!(error_line.contains(cause) && !error_line.contains("hunter"), "{error_line}");
    }
}

#[test]
fn a_key_that_is_encrypted_in_an_old_way_works_after_the_advised_command() {
    for encryption in ["ec -aes256", "pkcs8 -topk8 -v1 PBE-SHA1-3DES"] {
        let mut server = with_certificate("P-256", "ssl_options.password = hunter2");
        shell(&server, &format!("openssl {encryption} -in plain.key -passout pass:hunter2 -out server.key"));
        let command = advice(&mut server);
        shell(&server, &format!("{command} -passin pass:hunter2 -passout pass:hunter2 && mv new.key server.key"));
        assert_serves(&mut server, "amqps");
    }
}

#[test]
fn for_a_key_on_p_521_the_advised_command_makes_a_request_with_the_same_names() {
    let mut server = with_certificate("P-521", "");
    let command = advice(&mut server);
    shell(&server, &command);
    assert!(shell(&server, "openssl req -in new.csr -verify -text").contains("DNS:localhost"));
    shell(&server, "openssl x509 -req -in new.csr -key new.key -out server.pem && mv new.key server.key");
    assert_serves(&mut server, "amqps");
}

#[test]
fn the_older_keys_of_the_management_listener_turn_tls_on() {
    let lines = "management.listener.ssl = true\nmanagement.listener.ip = 127.0.0.1\nmanagement.listener.port = 0
        management.listener.ssl_opts.certfile = server.pem\nmanagement.listener.ssl_opts.keyfile = server.key";
    assert_serves(&mut with_certificate("P-384", lines), "https");
}
