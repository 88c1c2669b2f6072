//! A small web server that stands for an identity provider or an HTTP back end.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::harness::certificate_authority::Identity;

#[derive(Clone, Debug)]
pub struct WebRequest {
    pub method: String,
    pub path: String,
    /// From the query and the body.
    pub fields: HashMap<String, String>,
}

/// Instead of a status, this closes the connection without an answer.
pub const HANG_UP: u16 = 0;

type Handler = dyn Fn(&WebRequest) -> (u16, String) + Send + Sync;

/// It runs until the tests end.
pub struct WebServer {
    pub url: String,
    requests: Arc<Mutex<Vec<WebRequest>>>,
}

impl WebServer {
    pub fn start(
        tls: Option<Identity>,
        handler: impl Fn(&WebRequest) -> (u16, String) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" };
        let server =
            Self { url: format!("{origin}:{}", listener.local_addr().unwrap().port()), requests: Arc::default() };
        let requests = server.requests.clone();
        let handler: Arc<Handler> = Arc::new(move |request| {
            requests.lock().unwrap().push(request.clone());
            handler(request)
        });
        let tls = tls.map(server_config);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (handler, tls) = (handler.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &*handler),
                    None => serve(stream, &*handler),
                });
            }
        });
        server
    }

    pub fn requests_to(&self, path: &str) -> Vec<WebRequest> {
        self.requests.lock().unwrap().iter().filter(|request| request.path == path).cloned().collect()
    }
}

fn server_config(identity: Identity) -> Arc<ServerConfig> {
    #[allow(deprecated, reason = "this is the provider that the broker has")]
    let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let key = PrivateKeyDer::Pkcs8(identity.key.serialize_der().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    builder.with_single_cert(vec![identity.certificate.der().clone()], key).unwrap().into()
}

fn serve(stream: impl Read + Write, handler: &Handler) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head = Vec::from_iter(stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let Some(first) = head.first() else { return Ok(()) };
        let [method, target, _] = Vec::from_iter(first.split(' '))[..] else { return Ok(()) };
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body)?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let fields = [query.as_bytes(), &body].into_iter().flat_map(|it| url::form_urlencoded::parse(it).into_owned());
        let (status, text) =
            handler(&WebRequest { method: method.into(), path: path.into(), fields: fields.collect() });
        if status == HANG_UP {
            return Ok(());
        }
        let response = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n{text}", text.len());
        stream.get_mut().write_all(response.as_bytes())?;
        stream.get_mut().flush()?;
    }
}
