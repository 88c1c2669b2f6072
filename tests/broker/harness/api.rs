//! A client of the HTTP API that sends exactly what it is told to.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::*;
use serde_json::{Value, json};

use super::TIMEOUT;

/// The address of the HTTP API, and the headers that are sent with every request.
#[derive(Clone)]
pub struct Api {
    address: SocketAddr,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub text: String,
}

impl Response {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{self:?} is not JSON"))
    }
}

impl Api {
    /// A client without credentials.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, headers: Vec::new() }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let others = self.headers.iter().filter(|header| header.0 != name).cloned();
        Self { address: self.address, headers: others.chain([(name.into(), value.into())]).collect() }
    }

    pub fn logged_in(&self, user: &str, password: &str) -> Self {
        self.with_header("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    /// A path that does not begin with a slash is below `/api`.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Response {
        let body = body.as_ref();
        let prefix = if path.starts_with('/') { "" } else { "/api/" };
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let host = self.address;
        let length = body.len();
        let head =
            format!("{method} {prefix}{path} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {length}\r\n{headers}\r\n");
        let mut socket = TcpStream::connect(self.address).unwrap();
        let mut reply = Vec::new();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        // A request that is refused early is not read to its end, and its socket is reset after the reply.
        _ = socket.write_all(&[head.as_bytes(), body].concat());
        _ = socket.read_to_end(&mut reply);
        let reply = String::from_utf8(reply).unwrap();
        let (head, text) = reply.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{method} {path} got no reply"));
        Response { status: head[9..12].parse().unwrap(), text: text.into() }
    }

    /// A request that must succeed. Returns its JSON, or null.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let response = self.send(method, path, if body.is_null() { String::new() } else { body.to_string() });
        assert!(response.status < 300, "{method} {path}: {response:?}");
        if response.text.is_empty() { Value::Null } else { response.json() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) {
        self.call("PUT", path, body);
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.call("DELETE", path, Value::Null)
    }

    /// Adds a user whose password is the name, with all permissions in `/`. Returns that user's client.
    #[track_caller]
    pub fn add_user(&self, name: &str, tags: &str) -> Self {
        self.put(&format!("users/{name}"), json!({ "password": name, "tags": tags }));
        self.grant(name, ".*", ".*", ".*");
        self.logged_in(name, name)
    }

    #[track_caller]
    pub fn grant(&self, user: &str, configure: &str, write: &str, read: &str) {
        self.put(&format!("permissions/%2F/{user}"), json!({ "configure": configure, "write": write, "read": read }));
    }
}
