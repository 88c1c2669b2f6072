//! The HTTP client of the back ends. It keeps its connections open, follows no redirect and uses no proxy.

use std::error::Error;
use std::time::Duration;

use axum::http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use axum::http::{Request, StatusCode, request};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use url::{Url, form_urlencoded};

use super::request_limit::RequestLimit;
use crate::limits;

const CONCURRENT_REQUESTS: usize = 64;
/// How often a request is repeated that got no answer, as when the server closes an idle connection just then.
const RETRIES: usize = 3;

pub struct BackendHttpClient {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    limit: RequestLimit,
}

impl BackendHttpClient {
    pub fn new(tls: ClientConfig, connect_timeout: Duration, request_timeout: Duration) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(connect_timeout));
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
        Self { client, limit: RequestLimit::new(CONCURRENT_REQUESTS, request_timeout) }
    }

    pub async fn get(&self, url: &Url, query: &[(&str, &str)]) -> Result<(StatusCode, Bytes), String> {
        let request = || {
            let mut url = url.clone();
            if !query.is_empty() {
                url.query_pairs_mut().extend_pairs(query);
            }
            (Request::get(url.as_str()), String::new())
        };
        self.send(request, RETRIES).await
    }

    /// For a request that changes nothing.
    pub async fn post(&self, url: &Url, form: &[(&str, &str)]) -> Result<(StatusCode, Bytes), String> {
        self.send(|| form_request(url, form), RETRIES).await
    }

    /// For a request that must not be repeated.
    pub async fn post_once(&self, url: &Url, form: &[(&str, &str)]) -> Result<(StatusCode, Bytes), String> {
        self.send(|| form_request(url, form), 0).await
    }

    /// The request is built only when its turn has come. No error names the URL, whose query may hold a password.
    async fn send(
        &self,
        build: impl Fn() -> (request::Builder, String),
        mut retries: usize,
    ) -> Result<(StatusCode, Bytes), String> {
        let exchange = async {
            let response = loop {
                let (request, body) = build();
                let request = request.header(USER_AGENT, "springhare").header(ACCEPT, "*/*");
                let request = request.body(Full::from(body)).map_err(|error| with_causes(&error))?;
                match self.client.request(request).await {
                    Err(error) if retries > 0 && !error.is_connect() => retries -= 1,
                    outcome => break outcome.map_err(|error| with_causes(&error))?,
                }
            };
            let status = response.status();
            let body = Limited::new(response.into_body(), limits::BACKEND_RESPONSE_BYTES).collect().await;
            Ok((status, body.map_err(|error| with_causes(&*error))?.to_bytes()))
        };
        self.limit.run(exchange).await
    }
}

fn form_request(url: &Url, form: &[(&str, &str)]) -> (request::Builder, String) {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
    (Request::post(url.as_str()).header(CONTENT_TYPE, "application/x-www-form-urlencoded"), body)
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string)).join(": ")
}
