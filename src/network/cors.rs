//! Lets the pages of other sites call the API, as `management.cors` allows.
//!
//! A listed origin may use the login that the browser has cached. An origin that only `*` allows may not, so its page
//! must have a password or a token of its own.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::header::{CONTENT_TYPE, ORIGIN};
use axum::http::{HeaderValue, Method};
use axum::{Router, middleware};
use tower_http::cors::{AllowCredentials, AllowHeaders, AllowOrigin, CorsLayer};

use crate::management::AllowedOrigin;

#[derive(Clone, Debug)]
pub struct CorsSettings {
    /// Origins such as `https://tools.example.com`, or `*`.
    pub origins: Vec<String>,
    /// How long a browser may keep the answer to a preflight request.
    pub max_age: Duration,
}

impl Default for CorsSettings {
    fn default() -> Self {
        Self { origins: Vec::new(), max_age: Duration::from_secs(1800) }
    }
}

impl CorsSettings {
    pub(super) fn apply(&self, router: Router) -> Router {
        if self.origins.is_empty() {
            return router;
        }
        let settings = Arc::new(self.clone());
        let [for_origin, for_credentials] = [settings.clone(), settings.clone()];
        let headers = CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(move |origin, _| for_origin.allows(origin)))
            .allow_credentials(AllowCredentials::predicate(move |origin, _| for_credentials.lists(origin)))
            .allow_methods([Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .max_age(self.max_age);
        let marks = middleware::map_request(move |mut request: Request| {
            if settings.allows_changes(&request) {
                request.extensions_mut().insert(AllowedOrigin);
            }
            ready(request)
        });
        Router::new().fallback_service(router).layer(marks).layer(headers)
    }

    /// Any page can make its origin `null`, so that is never allowed.
    fn allows(&self, origin: &HeaderValue) -> bool {
        self.lists(origin) || origin != "null" && self.origins.iter().any(|allowed| allowed == "*")
    }

    fn lists(&self, origin: &HeaderValue) -> bool {
        origin != "null" && self.origins.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    }

    fn allows_changes(&self, request: &Request) -> bool {
        let origin = request.headers().get(ORIGIN);
        origin.is_some_and(|origin| self.lists(origin) || self.allows(origin) && has_needed_preflight(request))
    }
}

/// Whether a browser asks before it sends such a request, and so has learnt whether it may add a cached login. It sends
/// the POST of a form without asking, but not a POST of JSON.
fn has_needed_preflight(request: &Request) -> bool {
    let media_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    // Browsers have disagreed on which of several types counts.
    let is_json = media_type.split(';').next() == Some("application/json") && !media_type.contains(',');
    request.method() != Method::POST || is_json
}
