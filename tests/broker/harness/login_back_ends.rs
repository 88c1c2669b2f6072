//! OAuth 2 tokens and an HTTP back end, for the tests of logging in with each protocol.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::SystemTime;

use base64::prelude::*;
use rcgen::KeyPair;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::json;

use super::ConfiguredServer;
use super::certificate_authority::{CertificateAuthority, named};

/// The scopes that allow everything.
pub const EVERYTHING: &str = "mq.configure:*/* mq.write:*/*/* mq.read:*/*/*";

pub fn trusting_a_key() -> (KeyPair, ConfiguredServer) {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let mut server = ConfiguredServer::new(
        "auth_backends.1 = oauth2\nauth_oauth2.resource_server_id = mq\nauth_oauth2.signing_keys.k = key.pem",
    );
    server.write("key.pem", key.public_key_pem());
    server.start();
    (key, server)
}

pub fn token(key: &KeyPair, seconds: u64, scope: &str) -> String {
    let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds;
    let parts =
        [json!({ "alg": "ES256", "kid": "k" }), json!({ "sub": "ada", "aud": "mq", "exp": expiry, "scope": scope })];
    let text = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let random = SystemRandom::new();
    let signer = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.serialized_der(), &random).unwrap();
    format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signer.sign(&random, text.as_bytes()).unwrap()))
}

/// Starts a back end that denies every request with the word `secret` in it. Returns the settings that name it.
pub fn http_back_end() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let verdict = if String::from_iter(head).contains("secret") { "deny" } else { "allow" };
            let length = verdict.len();
            _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{verdict}");
        }
    });
    let paths =
        ["user", "vhost", "resource", "topic"].map(|it| format!("auth_http.{it}_path = http://{address}/{it}\n"));
    paths.concat() + "auth_backends.1 = internal\nauth_backends.2 = http\nauth_http.http_method = get"
}

/// A running server with the user `alice`, whose TLS listener under the key `listener` takes a certificate as a login.
pub fn trusting_certificates(listener: &str) -> (ConfiguredServer, CertificateAuthority) {
    let mut server = ConfiguredServer::new(&format!(
        "{listener} = 127.0.0.1:0\nssl_options.certfile = server.pem\nssl_options.keyfile = server.key
         ssl_options.cacertfile = ca.pem\nssl_options.verify = verify_peer\nssl_cert_login_from = common_name
         auth_mechanisms.1 = EXTERNAL\ndefault_user = alice"
    ));
    let authority = CertificateAuthority::new("root", None);
    let identity = authority.issue(&named("server"));
    server.write("ca.pem", authority.certificate.pem());
    server.write("server.pem", identity.certificate.pem());
    server.write("server.key", identity.key.serialize_pem());
    server.start();
    (server, authority)
}
