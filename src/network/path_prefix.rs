//! Moves the routes of an HTTP port to the path that `management.path_prefix` or `prometheus.path` gives.
//!
//! A request's path is rewritten before it is routed, so the routes, the local socket of `ctl` and the requests between
//! nodes know nothing of the prefix.

use std::fmt;
use std::future::ready;
use std::str::FromStr;

use axum::extract::Request;
use axum::http::Uri;
use axum::http::uri::PathAndQuery;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Router, middleware};

use crate::management::ApiError;

/// A path that starts with a slash and does not end with one, or the empty path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PathPrefix(String);

impl FromStr for PathPrefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let path = String::from_iter(text.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]));
        let is_path = path.is_empty() || path.parse::<PathAndQuery>().is_ok_and(|parsed| parsed.path() == path);
        if is_path { Ok(Self(path)) } else { Err("expected the path of a URL, such as /rabbitmq") }
    }
}

impl fmt::Display for PathPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl PathPrefix {
    /// Where the metrics are unless `prometheus.path` moves them.
    pub(super) fn of_metrics() -> Self {
        Self("/metrics".into())
    }

    /// Serves the API and the page below this prefix.
    pub(super) fn mount_management(&self, router: Router) -> Router {
        if self.0.is_empty() {
            return router;
        }
        let prefix = self.clone();
        rewriting(router, move |uri| match prefix.strip(uri.path()) {
            Some(rest) if !rest.is_empty() => PathRewrite::RouteAs(rest.into()),
            None if uri.path() != "/" => PathRewrite::NotFound,
            // The page's links are relative, so its address must end with a slash.
            _ => PathRewrite::RedirectTo(format!("{prefix}/")),
        })
    }

    /// Serves the metrics at this path, and no longer at `/metrics`.
    pub(super) fn mount_metrics(&self, router: Router) -> Router {
        let prefix = self.clone();
        rewriting(router, move |uri| match prefix.strip(uri.path()) {
            Some(rest) => PathRewrite::RouteAs(format!("{}{}", Self::of_metrics(), rest.trim_end_matches('/'))),
            None => PathRewrite::NotFound,
        })
    }

    fn strip<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.0).filter(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// What becomes of a request. Its query is kept.
enum PathRewrite {
    RouteAs(String),
    RedirectTo(String),
    NotFound,
}

fn rewriting(router: Router, rewrite: impl Fn(&Uri) -> PathRewrite + Clone + Send + Sync + 'static) -> Router {
    Router::new().fallback_service(router).layer(middleware::map_request(move |mut request: Request| {
        let query = request.uri().query().map_or(String::new(), |query| format!("?{query}"));
        let not_found = || Err(ApiError::NotFound.into_response());
        ready::<Result<Request, Response>>(match rewrite(request.uri()) {
            PathRewrite::RouteAs(path) => match (path + &query).parse() {
                Ok(uri) => {
                    *request.uri_mut() = uri;
                    Ok(request)
                }
                Err(_) => not_found(),
            },
            PathRewrite::RedirectTo(path) => Err(Redirect::temporary(&(path + &query)).into_response()),
            PathRewrite::NotFound => not_found(),
        })
    }))
}
