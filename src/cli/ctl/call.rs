//! What a verb works with: its parsed arguments, and a connection to the broker.
//!
//! In banners and paths, `{word}` stands for the argument of that name, and `{node}` for the broker's node.

use std::cell::OnceCell;
use std::io::Read;
use std::time::Duration;

use clap::ArgMatches;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, StatusCode};

use super::api::{ApiClient, HttpAnswer};
use super::failure::{CtlFailure, Exit};
use super::report::print_line;
use super::target::BrokerAddress;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The objects whose absence can explain a 404. Each has its placeholder in paths, the path that checks it, and the
/// exit code and message.
const OWNERS: [(&str, &str, Exit, &str); 2] = [
    ("{user}", "users/{user}", Exit::NoUser, "User \"{user}\" does not exist"),
    ("{vhost}", "vhosts/{vhost}", Exit::BadData, "Virtual host '{vhost}' does not exist"),
];

/// One run of a verb. It connects to the broker when the verb first needs that.
pub struct VerbCall<'a> {
    arguments: &'a ArgMatches,
    api: OnceCell<ApiClient>,
    overview: OnceCell<Value>,
}

/// Access to the arguments.
impl<'a> VerbCall<'a> {
    pub fn new(arguments: &'a ArgMatches) -> Self {
        Self { arguments, api: OnceCell::new(), overview: OnceCell::new() }
    }

    pub fn words(&self, name: &str) -> Vec<&'a str> {
        self.arguments.get_raw(name).into_iter().flatten().filter_map(|word| word.to_str()).collect()
    }

    pub fn optional(&self, name: &str) -> Option<&'a str> {
        self.words(name).pop()
    }

    /// For an argument that is required or has a default.
    pub fn word(&self, name: &str) -> &'a str {
        self.optional(name).unwrap_or_default()
    }

    pub fn has(&self, switch: &str) -> bool {
        self.arguments.get_flag(switch)
    }

    /// For an option that has a default.
    pub fn number<T: Copy + Default + Send + Sync + 'static>(&self, name: &str) -> T {
        self.arguments.get_one(name).copied().unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Result<Value, CtlFailure> {
        serde_json::from_str(self.word(name))
            .map_err(|error| CtlFailure::new(Exit::Unavailable, format!("Could not parse JSON document: {error}")))
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.arguments.get_one::<u32>("timeout").map(|&seconds| Duration::from_secs(seconds.into()))
    }

    pub fn timeout_or_default(&self) -> Duration {
        self.timeout().unwrap_or(DEFAULT_TIMEOUT)
    }

    pub fn wants_json(&self) -> bool {
        self.optional("formatter") == Some("json")
    }

    pub fn is_quiet(&self) -> bool {
        self.has("quiet") || self.has("silent") || matches!(self.optional("formatter"), Some("json" | "csv"))
    }

    pub fn announce(&self, banner: &str) -> Result<(), CtlFailure> {
        if self.is_quiet() || banner.is_empty() { Ok(()) } else { print_line(&self.fill(banner)?) }
    }

    pub fn fill(&self, template: &str) -> Result<String, CtlFailure> {
        self.expand(template, |_, value| Ok(value))
    }

    fn expand(
        &self,
        template: &str,
        write: fn(&str, String) -> Result<String, CtlFailure>,
    ) -> Result<String, CtlFailure> {
        let mut pieces = template.split(['{', '}']);
        let mut text = String::new();
        while let Some(literal) = pieces.next() {
            text += literal;
            if let Some(name) = pieces.next() {
                text += &write(name, if name == "node" { self.node()?.into() } else { self.words(name).join(", ") })?;
            }
        }
        Ok(text)
    }
}

/// Requests to the broker.
impl VerbCall<'_> {
    pub fn target(&self) -> Result<BrokerAddress, CtlFailure> {
        let (url, node) = (self.optional("url"), self.optional("node"));
        let mut address = BrokerAddress::new(url, node)?;
        if url.or(node).is_none() {
            address.add_default_node(std::env::var("RABBITMQ_NODENAME").ok().filter(|name| !name.is_empty()));
        }
        Ok(address)
    }

    pub fn overview(&self) -> Result<&Value, CtlFailure> {
        once(&self.overview, || self.get("overview"))
    }

    pub fn node(&self) -> Result<&str, CtlFailure> {
        Ok(self.overview()?["node"].as_str().unwrap_or_default())
    }

    pub fn get(&self, path: &str) -> Result<Value, CtlFailure> {
        self.send(Method::GET, path)
    }

    /// A request without a body, which must succeed.
    pub fn send(&self, method: Method, path: &str) -> Result<Value, CtlFailure> {
        self.body_of_success(path, self.ask(method, path, None, &[])?)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>, CtlFailure> {
        serde_json::from_value(self.get(path)?)
            .map_err(|_| CtlFailure::new(Exit::Unavailable, "The answer is not a list"))
    }

    pub fn exists(&self, path: &str) -> Result<bool, CtlFailure> {
        let answer = self.ask(Method::GET, path, None, &[])?;
        if answer.status == StatusCode::NOT_FOUND { Ok(false) } else { answer.accept().map(|_| true) }
    }

    pub fn put(&self, path: &str, body: &Value) -> Result<(), CtlFailure> {
        self.body_of_success(path, self.ask(Method::PUT, path, None, body.to_string().as_bytes())?).map(drop)
    }

    /// Deletes an object, and returns whether it existed. Fails if its vhost or its user does not exist.
    pub fn delete(&self, path: &str) -> Result<bool, CtlFailure> {
        let answer = self.ask(Method::DELETE, path, None, &[])?;
        match answer.status {
            StatusCode::NOT_FOUND => self.require_owners(path).map(|()| false),
            _ => self.body_of_success(path, answer).map(|_| true),
        }
    }

    /// Sends a request, and leaves it to the caller to check the status.
    pub fn ask(&self, method: Method, path: &str, reason: Option<&str>, body: &[u8]) -> Result<HttpAnswer, CtlFailure> {
        // With an empty name, the path would name another object.
        let path = self.expand(path, |name, value| match value.as_str() {
            "" => Err(CtlFailure::new(Exit::BadData, format!("Bad argument: {name} cannot be an empty string"))),
            value => Ok(encode(value)),
        })?;
        self.api()?.request(method, &path, reason, body)
    }

    /// The body of the answer to a `POST`, which may take any time unless `--timeout` is given.
    pub fn download(&self, path: &str) -> Result<impl Read + use<>, CtlFailure> {
        self.api()?.download(path, self.timeout())
    }

    fn api(&self) -> Result<&ApiClient, CtlFailure> {
        once(&self.api, || ApiClient::connect(&self.target()?, self.timeout_or_default()))
    }

    fn body_of_success(&self, path: &str, answer: HttpAnswer) -> Result<Value, CtlFailure> {
        if matches!(answer.status, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST) {
            self.require_owners(path)?;
        }
        answer.accept()
    }

    /// Fails if the user or the vhost in the path does not exist. A 404 from the API does not say what is missing.
    fn require_owners(&self, path: &str) -> Result<(), CtlFailure> {
        for (mark, home, exit, text) in OWNERS {
            if path.contains(mark) && self.exists(home).is_ok_and(|exists| !exists) {
                return Err(CtlFailure::new(exit, self.fill(text)?));
            }
        }
        Ok(())
    }
}

/// Percent-encodes a name as one segment of a path.
pub fn encode(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T, CtlFailure>) -> Result<&T, CtlFailure> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}
