//! Tokens as passwords: their keys, their scopes and their expiry.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use base64::prelude::*;
use rcgen::KeyPair;
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use wire::amqp091::Method::*;

use super::web_server::WebServer;
use super::{api_of, assert_login_refused, log_in, log_in_to, refused_publish};
use crate::harness::certificate_authority::{CertificateAuthority, named};
use crate::harness::methods::*;
use crate::harness::{Client, ConfiguredServer, receives};

const EVERYTHING: &str = "mq.configure:*/* mq.write:*/*/* mq.read:*/*/*";

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// The claims of a good token, with these changed or, by `null`, left out.
fn claims(changes: Value) -> Value {
    let mut claims = json!({ "sub": "ada", "aud": ["mq", "other"], "exp": now() + 3600, "scope": EVERYTHING });
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}

struct Signer {
    id: &'static str,
    pair: KeyPair,
}

impl Signer {
    fn new(id: &'static str) -> Self {
        Self { id, pair: KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap() }
    }

    fn token(&self, changes: Value) -> String {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let key = EcdsaKeyPair::from_pkcs8(algorithm, self.pair.serialized_der(), &random).unwrap();
        self.signed("ES256", changes, |text| key.sign(&random, text).unwrap().as_ref().into())
    }

    fn signed(&self, algorithm: &str, changes: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
        let text = format!("{}.{}", encoded(json!({ "alg": algorithm, "kid": self.id })), encoded(claims(changes)));
        format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(sign(text.as_bytes())))
    }

    fn published(&self) -> Value {
        let [x, y] = [1..33, 33..65].map(|range| BASE64_URL_SAFE_NO_PAD.encode(&self.pair.public_key_raw()[range]));
        json!({ "kty": "EC", "crv": "P-256", "kid": self.id, "x": x, "y": y })
    }
}

fn encoded(value: Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(value.to_string())
}

/// A broker that trusts one key from a file.
fn with_key(more: &str) -> (Signer, ConfiguredServer) {
    let signer = Signer::new("k");
    let mut server = ConfiguredServer::new(&format!(
        "auth_backends.1 = rabbit_auth_backend_oauth2\nauth_oauth2.resource_server_id = mq
         auth_oauth2.signing_keys.k = key.pem\n{more}"
    ));
    server.write("key.pem", signer.pair.public_key_pem());
    server.start();
    (signer, server)
}

fn update_secret(client: &mut Client, token: &str) {
    client.on(0).send(ConnectionUpdateSecret { secret: token.as_bytes(), reason: Default::default() });
    client.on(1);
}

#[test]
fn each_kind_of_bad_token_is_refused_for_its_own_reason() {
    let (signer, server) = with_key("");
    let good = signer.token(json!({}));
    log_in(&server, "", &good).unwrap();

    let [header, payload, signature] = Vec::from_iter(good.split('.'))[..] else { panic!() };
    let as_secret = |key: &[u8]| {
        signer.signed("HS256", json!({}), |text| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text).as_ref().into()
        })
    };
    let many_scopes = Vec::from_iter((0..2049).map(|number| format!("mq.{number}")));
    let cases = [
        ("not a signed token", "hunter2".into()),
        ("not a signed token", format!("{}.{payload}.", encoded(json!({ "alg": "none", "kid": "k" })))),
        ("signature is invalid", format!("{header}.{payload}.")),
        ("signature is invalid", format!("{header}.{}.{signature}", encoded(claims(json!({ "sub": "eve" }))))),
        ("signature is invalid", Signer::new("k").token(json!({}))),
        ("no signing key", Signer::new("unknown").token(json!({}))),
        ("does not fit its key", as_secret(signer.pair.public_key_pem().as_bytes())),
        ("does not fit its key", as_secret(signer.pair.public_key_raw())),
        ("has expired", signer.token(json!({ "exp": now() - 1 }))),
        ("exp is no number", signer.token(json!({ "exp": "1" }))),
        ("not valid yet", signer.token(json!({ "nbf": now() + 600 }))),
        ("audience is none", signer.token(json!({ "aud": "mqtt" }))),
        ("audience is none", signer.token(json!({ "aud": null }))),
        ("longer than 255", signer.token(json!({ "sub": "a".repeat(256) }))),
        ("more than 2048 scopes", signer.token(json!({ "scope": many_scopes }))),
    ];
    for (number, (reason, token)) in cases.iter().enumerate() {
        let user = format!("case-{number}-");
        assert_eq!(api_of(&server).logged_in(&user, token).send("GET", "whoami", "").status, 401);
        let line = server.await_log(&user);
        assert!(line.contains(reason) && !line.contains(token), "{line}");
        if token.len() < 4000 {
            assert_login_refused(&server, "ada", token);
        }
    }
}

#[test]
fn scopes_are_the_permissions() {
    let (signer, server) = with_key("auth_oauth2.preferred_username_claims.1 = login");
    server.ctl("add_vhost shop").unwrap();
    let scope = "mq.configure:%2F/{sub}-* mq.read:%2F/{sub}-* mq.write:%2F/amq.default mq.write:%2F/amq.topic/eu.* other.read:*/*";
    let token = signer.token(json!({ "login": "Ada L.", "scope": scope }));
    assert!(log_in_to(&server, "shop", "", &token).err().unwrap().contains("refused for user 'Ada L.'"));

    let ada = || log_in(&server, "anything", &token).unwrap();
    let mut client = ada();
    client.store("ada-orders", &["one"]);
    assert_eq!(client.drain("ada-orders"), ["one"]);
    client.confirmed(1, |client, _| client.publish("amq.topic", "eu.new", ""));
    assert!(refused_publish(&mut ada(), "amq.topic", "us.new").contains("topic 'us.new'"));
    refused_publish(&mut ada(), "amq.direct", "eu.new");
    assert_eq!(ada().refusal(declare("bob-orders")), 403);
    assert_eq!(ada().refusal(get("orders")), 403);
}

#[test]
fn an_expired_token_allows_nothing_until_it_is_replaced() {
    let (signer, server) = with_key("");
    let short = signer.token(json!({ "exp": now() + 5 }));
    let [mut consumer, mut publisher, mut renewed] = [(); 3].map(|()| log_in(&server, "", &short).unwrap());
    consumer.call(declare("idle"));
    consumer.call(consume("idle"));
    publisher.store("orders", &["in time"]);
    update_secret(&mut renewed, &signer.token(json!({})));
    receives!(renewed, ConnectionUpdateSecretOk {});

    assert_eq!(consumer.await_channel_close().0, 403);
    // Each shard notices the expiry at its own next tick.
    crate::harness::sleep_millis(1000);
    refused_publish(&mut publisher, "", "orders");
    assert_eq!(renewed.drain("orders"), ["in time"]);

    update_secret(&mut publisher, &signer.token(json!({})));
    receives!(publisher, ConnectionUpdateSecretOk {});
    publisher.on(2).call(ChannelOpen {});
    publisher.store("orders", &["again"]);
}

#[test]
fn a_new_token_replaces_the_scopes_and_must_be_valid_for_the_same_user() {
    let (signer, server) = with_key("");
    let ada = || log_in(&server, "", &signer.token(json!({}))).unwrap();
    let mut client = ada();
    client.store("orders", &["one"]);
    update_secret(&mut client, &signer.token(json!({ "scope": "mq.read:*/*" })));
    receives!(client, ConnectionUpdateSecretOk {});
    refused_publish(&mut client, "", "orders");

    for token in [signer.token(json!({ "sub": "eve" })), signer.token(json!({ "exp": 1 })), "garbage".into()] {
        let mut client = ada();
        update_secret(&mut client, &token);
        receives!(client, ConnectionClose { reply_code: 530, .. });
    }
}

#[test]
fn the_api_takes_bearer_tokens_and_can_refuse_passwords() {
    let (signer, server) = with_key("auth_backends.2 = internal\nmanagement.disable_basic_auth = true");
    let bearer = |scope| {
        api_of(&server).with_header("Authorization", &format!("Bearer {}", signer.token(json!({ "scope": scope }))))
    };
    assert_eq!(bearer(EVERYTHING).send("GET", "whoami", "").status, 401);
    let api = bearer("mq.tag:management mq.configure:*/a*");
    assert_eq!(api.get("whoami"), json!({ "name": "ada", "tags": ["management"], "is_internal_user": false }));
    assert_eq!(
        ["queues/%2F/a1", "queues/%2F/b1", "vhosts/shop"].map(|it| api.send("PUT", it, "{}").status),
        [201, 401, 401]
    );
    bearer("mq.tag:administrator").put("vhosts/shop", json!({}));

    assert_eq!(api_of(&server).logged_in("guest", "guest").send("GET", "whoami", "").status, 401);
    server.connect().close();
    server.ctl("list_vhosts").unwrap();
}

#[test]
fn keys_are_discovered_over_tls_and_follow_a_rotation() {
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let keys = Arc::new(Mutex::new(json!({ "keys": [{ "kty": "unheard of" }, old.published()] })));
    let (authority, issuer) = (CertificateAuthority::new("root", None), Arc::new(OnceLock::<String>::new()));
    let provider = WebServer::start(Some(authority.issue(&named("provider"))), {
        let (keys, issuer) = (keys.clone(), issuer.clone());
        let has_started = AtomicBool::new(false);
        move |request| match request.path.as_str() {
            _ if !has_started.swap(true, Ordering::Relaxed) => (200, json!({ "status": "starting" }).to_string()),
            "/realm/.well-known/openid-configuration" => {
                (200, json!({ "jwks_uri": format!("{}/keys", issuer.wait()) }).to_string())
            }
            "/keys" => (200, keys.lock().unwrap().to_string()),
            _ => (404, String::new()),
        }
    });
    issuer.set(provider.url.clone()).unwrap();
    let config = format!(
        "auth_backends.1 = oauth2\nauth_oauth2.resource_server_id = mq\nauth_oauth2.issuer = {}/realm/\n",
        provider.url
    );

    let mut server = ConfiguredServer::running(&config);
    assert_login_refused(&server, "", &old.token(json!({})));
    assert!(server.await_log("login refused").contains("cannot fetch the signing keys"));
    assert!(provider.requests_to("/keys").is_empty());

    server.write("authority.pem", authority.certificate.pem());
    server.write("rabbitmq.conf", config + "auth_oauth2.https.cacertfile = authority.pem");
    server.start();
    assert_login_refused(&server, "", &old.token(json!({})));
    for _ in 0..3 {
        log_in(&server, "", &old.token(json!({}))).unwrap();
    }
    assert_eq!(provider.requests_to("/keys").len(), 1);

    *keys.lock().unwrap() = json!({ "keys": [new.published()] });
    log_in(&server, "", &new.token(json!({}))).unwrap();
    assert_login_refused(&server, "", &old.token(json!({})));

    *keys.lock().unwrap() = json!("broken");
    assert_login_refused(&server, "", &old.token(json!({})));
    log_in(&server, "", &new.token(json!({}))).unwrap();
}

#[test]
fn each_resource_server_trusts_only_its_own_provider() {
    let partner = Signer::new("k");
    let (own, mut server) = with_key("");
    server.write("partner.pem", partner.pair.public_key_pem());
    let more = "auth_oauth2.resource_servers.1.id = guests\nauth_oauth2.resource_servers.1.oauth_provider_id = partner
        auth_oauth2.resource_servers.1.scope_prefix = ''\nauth_oauth2.resource_servers.1.scope_aliases.1.alias = api://reader
        auth_oauth2.resource_servers.1.scope_aliases.1.scope = read:*/* tag:monitoring
        auth_oauth2.oauth_providers.partner.signing_keys.k = partner.pem\nauth_oauth2.algorithms.1 = RS256";
    server.write("rabbitmq.conf", server.read("rabbitmq.conf") + more);
    server.start();
    let for_guests = json!({ "aud": "guests", "scope": "api://reader" });
    log_in(&server, "", &partner.token(for_guests.clone())).unwrap();
    assert_login_refused(&server, "", &own.token(for_guests));
    assert_login_refused(&server, "", &partner.token(json!({ "aud": "guests mq" })));
    assert_login_refused(&server, "", &own.token(json!({})));
    server.await_log("not in auth_oauth2.algorithms");
}
