//! RabbitMQ's HTTP back end: a web service answers `allow` or `deny` to each login and each permission.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use rustls::ClientConfig;
use url::Url;

use super::chain::{BackendError, BackendOutcome, BackendUser};
use super::http_client::BackendHttpClient;
use crate::auth::{AccessCheck, Authorizer, LoginRequest, RemoteAuthorizer, VerdictFuture};
use crate::id::Name;

/// The `auth_http.*` settings. A path that is not set refuses everything that would be asked there.
#[derive(Clone)]
pub struct HttpBackendSettings {
    pub uses_post: bool,
    pub user_path: Option<Url>,
    pub vhost_path: Option<Url>,
    pub resource_path: Option<Url>,
    pub topic_path: Option<Url>,
    pub request_timeout: Duration,
    pub connection_timeout: Duration,
}

impl Default for HttpBackendSettings {
    fn default() -> Self {
        Self {
            uses_post: false,
            user_path: None,
            vhost_path: None,
            resource_path: None,
            topic_path: None,
            request_timeout: Duration::from_secs(15),
            connection_timeout: Duration::from_secs(15),
        }
    }
}

pub struct HttpBackend {
    settings: HttpBackendSettings,
    client: BackendHttpClient,
}

impl HttpBackend {
    pub fn new(settings: HttpBackendSettings, tls: ClientConfig) -> Self {
        Self { client: BackendHttpClient::new(tls, settings.connection_timeout, settings.request_timeout), settings }
    }

    pub(super) async fn log_in(self: &Arc<Self>, request: &LoginRequest) -> BackendOutcome {
        let mut fields = vec![("username", request.user.as_str())];
        if let Some(password) = &request.password {
            let password = str::from_utf8(password).map_err(|_| BackendError::refused("the password is not UTF-8"))?;
            fields.push(("password", password));
        }
        for (name, value) in [("vhost", &request.vhost), ("client_id", &request.client_id)] {
            if let Some(value) = value {
                fields.push((name, value));
            }
        }
        let tags = self.ask(&self.settings.user_path, &fields).await.map_err(BackendError::Failed)?;
        let tags = tags.ok_or(BackendError::refused("denied by the HTTP service"))?;
        Ok(BackendUser::new(request.user.clone(), tags, Authorizer::Remote(self.clone())))
    }

    /// The words after `allow`, or `None` for `deny`.
    async fn ask(&self, url: &Option<Url>, fields: &[(&str, &str)]) -> Result<Option<Vec<Name>>, String> {
        let url = url.as_ref().ok_or("auth_http has no path for this kind of check")?;
        let (status, body) = match self.settings.uses_post {
            true => self.client.post(url, fields).await?,
            false => self.client.get(url, fields).await?,
        };
        if ![StatusCode::OK, StatusCode::CREATED].contains(&status) {
            return Err(format!("the HTTP service has answered with status {status}"));
        }
        let body = String::from_utf8_lossy(&body).to_lowercase();
        let mut words = body.split_whitespace();
        match words.next() {
            Some("allow") => Ok(Some(words.map(Name::from).collect())),
            Some("deny") => Ok(None),
            _ => Err("the HTTP service has answered neither allow nor deny".into()),
        }
    }
}

impl RemoteAuthorizer for HttpBackend {
    fn check<'a>(&'a self, user: &'a Name, tags: &'a [Name], check: &'a AccessCheck) -> VerdictFuture<'a> {
        Box::pin(async move {
            let tags = Vec::from_iter(tags.iter().map(Name::as_str)).join(" ");
            let mut fields = vec![("username", user.as_str()), ("tags", &tags)];
            let ip;
            let url = match check {
                AccessCheck::Vhost { vhost, peer, .. } => {
                    ip = peer.to_string();
                    fields.extend([("vhost", vhost.as_str()), ("ip", &ip)]);
                    &self.settings.vhost_path
                }
                AccessCheck::Resource { vhost, right, kind, name, .. } => {
                    fields.extend([("vhost", vhost.as_str()), ("resource", kind), ("name", name)]);
                    fields.push(("permission", right.name()));
                    &self.settings.resource_path
                }
                AccessCheck::Topic { vhost, right, exchange, routing_key, .. } => {
                    fields.extend([("vhost", vhost.as_str()), ("resource", "topic"), ("name", exchange)]);
                    fields.extend([("permission", right.name()), ("routing_key", routing_key)]);
                    fields.extend([("variable_map.username", user.as_str()), ("variable_map.vhost", vhost)]);
                    &self.settings.topic_path
                }
            };
            if let Some(client_id) = check.client_id_variable() {
                fields.push(client_id);
            }
            Ok(self.ask(url, &fields).await?.is_some())
        })
    }
}
