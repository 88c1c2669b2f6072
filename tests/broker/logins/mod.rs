//! Logins through OAuth 2, LDAP and HTTP back ends, each against a server of the test's own on loopback.

mod http;
mod ldap;
mod oauth2;
mod topic_protocols;
mod web_server;

use crate::harness::{Api, Client, ConfiguredServer};

/// Returns a client with channel 1 open, or the text of the refusal.
fn log_in_to(server: &ConfiguredServer, vhost: &str, user: &str, password: &str) -> Result<Client, String> {
    let mut client = begin_login(server, user, password);
    client.open_vhost(vhost).map(|()| client)
}

fn log_in(server: &ConfiguredServer, user: &str, password: &str) -> Result<Client, String> {
    log_in_to(server, "/", user, password)
}

fn begin_login(server: &ConfiguredServer, user: &str, password: &str) -> Client {
    let mut client = Client::over(server.dial("amqp"));
    client.start();
    client.send_start_ok("PLAIN", format!("\0{user}\0{password}").as_bytes());
    client.flush();
    client
}

#[track_caller]
fn assert_login_refused(server: &ConfiguredServer, user: &str, password: &str) {
    let refusal = log_in(server, user, password).err().unwrap_or_else(|| panic!("{user} got in with {password}"));
    assert!(refusal.starts_with("ACCESS_REFUSED"), "{refusal}");
}

fn api_of(server: &ConfiguredServer) -> Api {
    Api::new(server.addresses("http")[0])
}

/// Publishes a message that the broker must refuse, and returns the reason.
#[track_caller]
fn refused_publish(client: &mut Client, exchange: &str, key: &str) -> String {
    client.publish(exchange, key, "");
    let (code, reason) = client.await_channel_close();
    assert_eq!(code, 403, "{reason}");
    reason
}
