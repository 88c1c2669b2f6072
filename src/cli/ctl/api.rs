//! The HTTP client of `ctl`, which reaches the API over a local socket or TCP.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::{Agent, Body, Error};

use super::failure::{CtlFailure, Exit};
use super::local::LocalSocket;
use super::target::BrokerAddress;

pub const NOT_FOUND: &str = "Object (queue, stream, exchange, etc) was not found";

/// Sends requests to one broker's HTTP API.
pub struct ApiClient {
    agent: Agent,
    base: String,
    authorization: Option<String>,
    /// The broker's address as error messages show it, without credentials.
    shown: String,
}

/// The response to a request, with its body parsed as JSON.
pub struct HttpAnswer {
    pub status: StatusCode,
    /// Null if the response has no body.
    pub body: Value,
}

impl ApiClient {
    /// Connects through the first local socket that accepts this system user, or else through the URL.
    pub fn connect(target: &BrokerAddress, timeout: Duration) -> Result<Self, CtlFailure> {
        // Credentials go to the URL's host only: not to a proxy, and not to where a redirect points.
        let config = || {
            Agent::config_builder()
                .http_status_as_error(false)
                .proxy(None)
                .max_redirects(0)
                .timeout_global(Some(timeout))
        };
        for name in &target.sockets {
            let agent = Agent::with_parts(config().build(), LocalSocket(name.clone()), DefaultResolver::default());
            let api = Self { agent, base: "http://127.0.0.1".into(), authorization: None, shown: format!("@{name}") };
            match api.send(Method::GET, "whoami", None, &[]) {
                Ok(answer) if answer.status != StatusCode::UNAUTHORIZED => return Ok(api),
                Err(failure) if failure.exit == Exit::TimedOut => return Err(failure),
                _ => {}
            }
        }
        let config = if target.base.starts_with("https:") { config().tls_config(tls()?) } else { config() };
        let base = target.base.clone();
        let authorization = Some(target.authorization.clone());
        Ok(Self { agent: config.build().new_agent(), shown: base.clone(), base, authorization })
    }

    /// Sends a request. Fails if no answer comes or the login is refused; the caller handles any other status.
    pub fn request(
        &self,
        method: Method,
        path: &str,
        reason: Option<&str>,
        body: &[u8],
    ) -> Result<HttpAnswer, CtlFailure> {
        self.check_login(self.send(method, path, reason, body)?)
    }

    fn check_login(&self, answer: HttpAnswer) -> Result<HttpAnswer, CtlFailure> {
        if answer.status == StatusCode::UNAUTHORIZED {
            let advice = "Run this as the broker's system user, or name an administrator in --url";
            return Err(CtlFailure::new(
                Exit::Unavailable,
                format!("{} refuses: {}. {advice}", self.shown, answer.reason()),
            ));
        }
        Ok(answer)
    }

    /// Sends a request. Fails only if no answer comes.
    pub fn send(
        &self,
        method: Method,
        path: &str,
        reason: Option<&str>,
        body: &[u8],
    ) -> Result<HttpAnswer, CtlFailure> {
        self.read(self.agent.run(self.build(method, path, reason, body)?).map_err(|error| self.explain(error))?)
    }

    /// The body of the answer to a `POST`, as it arrives.
    pub fn download(&self, path: &str, timeout: Option<Duration>) -> Result<impl Read + use<>, CtlFailure> {
        let request = self.agent.configure_request(self.build(Method::POST, path, None, &[])?).timeout_global(timeout);
        let response = self.agent.run(request.build()).map_err(|error| self.explain(error))?;
        if response.status() == StatusCode::OK {
            return Ok(response.into_body().into_reader());
        }
        Err(CtlFailure::new(Exit::Unavailable, self.check_login(self.read(response)?)?.reason()))
    }

    fn build<'a>(
        &self,
        method: Method,
        path: &str,
        reason: Option<&str>,
        body: &'a [u8],
    ) -> Result<Request<&'a [u8]>, CtlFailure> {
        let mut request = Request::builder().method(method).uri(format!("{}/api/{path}", self.base));
        let content_type = (!body.is_empty()).then_some("application/json");
        let authorization = self.authorization.as_deref();
        for (name, value) in [("authorization", authorization), ("content-type", content_type), ("x-reason", reason)] {
            if let Some(value) = value {
                request = request.header(name, value.as_bytes());
            }
        }
        request.body(body).map_err(|error| CtlFailure::new(Exit::BadData, format!("Cannot send that: {error}")))
    }

    fn read(&self, mut response: Response<Body>) -> Result<HttpAnswer, CtlFailure> {
        let bytes = response.body_mut().with_config().read_to_vec().map_err(|error| self.explain(error))?;
        let status = response.status();
        match serde_json::from_slice(&bytes) {
            Ok(body) => Ok(HttpAnswer { status, body }),
            Err(_) if bytes.is_empty() || !status.is_success() => Ok(HttpAnswer { status, body: Value::Null }),
            Err(_) => Err(CtlFailure::new(Exit::Unavailable, format!("{} does not answer in JSON", self.shown))),
        }
    }

    fn explain(&self, error: Error) -> CtlFailure {
        match error {
            Error::Timeout(_) => CtlFailure::new(Exit::TimedOut, format!("The operation on {} timed out", self.shown)),
            error => CtlFailure::new(Exit::Unavailable, format!("Cannot reach the broker at {}: {error}", self.shown)),
        }
    }
}

impl HttpAnswer {
    /// The body if the request has succeeded, and otherwise the failure to report.
    pub fn accept(self) -> Result<Value, CtlFailure> {
        match self.status {
            status if status.is_success() => Ok(self.body),
            StatusCode::NOT_FOUND => Err(CtlFailure::new(Exit::BadData, NOT_FOUND)),
            _ => Err(CtlFailure::new(Exit::Unavailable, self.reason())),
        }
    }

    pub fn reason(&self) -> String {
        self.body["reason"].as_str().map_or_else(|| self.status.to_string(), |reason| reason.trim_end().to_owned())
    }
}

/// Trusts what the system trusts, or what `SSL_CERT_FILE` names.
fn tls() -> Result<TlsConfig, CtlFailure> {
    let found = rustls_native_certs::load_native_certs();
    if let ([], [error, ..]) = (&found.certs[..], &found.errors[..]) {
        return Err(CtlFailure::new(Exit::BadData, format!("Cannot load the trusted certificates: {error}")));
    }
    let roots = Vec::from_iter(found.certs.iter().map(|root| Certificate::from_der(root).to_owned()));
    #[allow(deprecated, reason = "rustls warns that ring has no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    Ok(TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(provider)
        .build())
}
