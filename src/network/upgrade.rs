//! The HTTP request that opens a WebSocket, and its response.

use std::io;

use axum::http::header::{ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use axum::http::{HeaderValue, StatusCode};
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use memchr::memmem;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, Response, create_response, write_response};
use url::{Host, Url};

use crate::auth::{AnonymousLogin, WebSocketOpener};
use crate::limits;
use crate::shard::WebSocketFraming;

/// The WebSockets that one port offers.
#[derive(Clone, Debug)]
pub struct WebSocketSettings {
    pub path: String,
    /// The subprotocols, the preferred one first.
    pub subprotocols: &'static [&'static str],
    pub needs_subprotocol: bool,
    /// Whether the credentials of the request are those of the connection.
    pub uses_http_login: bool,
    /// With this many connections, further clients wait to be accepted.
    pub max_connections: Option<usize>,
    pub framing: WebSocketFraming,
}

/// What an accepted request has said.
pub(super) struct WebSocketUpgrade {
    pub opener: WebSocketOpener,
    pub login: Option<AnonymousLogin>,
    /// What has arrived after the request.
    pub early_input: Vec<u8>,
}

struct UpgradeRefusal {
    status: StatusCode,
    reason: String,
}

impl UpgradeRefusal {
    fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }

    fn to_response(&self) -> String {
        let Self { status, reason } = self;
        format!(
            "HTTP/1.1 {status}\r\nConnection: close, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
             Content-Type: text/plain\r\nContent-Length: {}\r\n\r\n{reason}\n",
            reason.len() + 1
        )
    }
}

impl WebSocketSettings {
    /// Reads the request and answers it. A refusal is an error.
    pub(super) async fn upgrade(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> io::Result<WebSocketUpgrade> {
        let mut input = Vec::with_capacity(1024);
        let outcome = read_request(stream, &mut input).await?.and_then(|(length, request)| {
            let response = self.respond_to(&request)?;
            let (opener, login) = (opener_of(&request), self.login_in(&request)?);
            Ok((response, WebSocketUpgrade { opener, login, early_input: input[length..].into() }))
        });
        match outcome {
            Ok((response, upgrade)) => {
                let mut head = Vec::new();
                write_response(&mut head, &response).map_err(io::Error::other)?;
                stream.write_all(&head).await?;
                stream.flush().await.map(|()| upgrade)
            }
            Err(refusal) => {
                stream.write_all(refusal.to_response().as_bytes()).await?;
                stream.shutdown().await?;
                Err(io::Error::other(refusal.reason))
            }
        }
    }

    fn respond_to(&self, request: &Request) -> Result<Response, UpgradeRefusal> {
        if request.uri().path().trim_end_matches('/') != self.path.trim_end_matches('/') {
            return Err(UpgradeRefusal::new(StatusCode::NOT_FOUND, "the path is not that of the WebSocket"));
        }
        let offers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter().flat_map(HeaderValue::to_str);
        let offers = Vec::from_iter(offers.flat_map(|list| list.split(',')).map(str::trim));
        let agreed = self.subprotocols.iter().find(|name| offers.contains(name));
        if agreed.is_none() && self.needs_subprotocol {
            let reason = format!("the client must offer the subprotocol {}", self.subprotocols.join(" or "));
            return Err(UpgradeRefusal::new(StatusCode::BAD_REQUEST, reason));
        }
        let mut response =
            create_response(request).map_err(|error| UpgradeRefusal::new(StatusCode::UPGRADE_REQUIRED, error))?;
        if let Some(name) = agreed {
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
        }
        Ok(response)
    }

    fn login_in(&self, request: &Request) -> Result<Option<AnonymousLogin>, UpgradeRefusal> {
        if !self.uses_http_login {
            return Ok(None);
        }
        let basic = request.headers().typed_try_get::<Authorization<Basic>>();
        let basic = basic.map_err(|_| UpgradeRefusal::new(StatusCode::BAD_REQUEST, "Authorization must be Basic"))?;
        Ok(basic.map(|it| AnonymousLogin { user: Some(it.username().into()), password: it.password().into() }))
    }
}

/// Reads into `input` until it has the request. Returns the request with its length.
async fn read_request(
    stream: &mut (impl AsyncRead + Unpin),
    input: &mut Vec<u8>,
) -> io::Result<Result<(usize, Request), UpgradeRefusal>> {
    while input.len() < limits::UPGRADE_REQUEST_BYTES {
        let start = input.len();
        if stream.take((limits::UPGRADE_REQUEST_BYTES - start) as u64).read_buf(input).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // The first bytes show whether this is HTTP at all. After them, only the empty line is worth another parse.
        let latest = &input[start.saturating_sub(2)..];
        let is_whole = memmem::find(latest, b"\n\r\n").or(memmem::find(latest, b"\n\n")).is_some();
        if start > 0 && !is_whole {
            continue;
        }
        match Request::try_parse(input) {
            Ok(Some(parsed)) => return Ok(Ok(parsed)),
            Ok(None) if !is_whole => {}
            _ => return Ok(Err(UpgradeRefusal::new(StatusCode::BAD_REQUEST, "expected a GET request of HTTP/1.1"))),
        }
    }
    let reason = format!("the request is longer than {} bytes", limits::UPGRADE_REQUEST_BYTES);
    Ok(Err(UpgradeRefusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, reason)))
}

/// `Origin` is judged by its text alone. It is not compared with `Host`, and its name is not looked up, because the owner
/// of any name can make it resolve to this host.
fn opener_of(request: &Request) -> WebSocketOpener {
    let is_local = |origin: &HeaderValue| {
        origin.to_str().ok().and_then(|text| Url::parse(text).ok()).is_some_and(|url| match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        })
    };
    if request.headers().get_all(ORIGIN).iter().all(is_local) {
        WebSocketOpener::Client
    } else {
        WebSocketOpener::ForeignPage
    }
}
