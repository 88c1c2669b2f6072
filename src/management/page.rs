//! The web page: the files of `ui/`, embedded. They hold no data, so they need no login.

use axum::Router;
use axum::http::HeaderName;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use axum::routing::get;
use include_dir::{Dir, DirEntry, include_dir};

use super::sign_on::SignOn;

static UI: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/ui");

/// The media type of each file extension. Files with other extensions are not served.
const MEDIA_TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

const HEADERS: [(HeaderName, &str); 4] = [
    (X_FRAME_OPTIONS, "DENY"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "same-origin"),
    // After an upgrade, a browser must not mix old modules with new ones.
    (CACHE_CONTROL, "no-cache"),
];

pub fn router(sign_on: Option<&SignOn>) -> Router {
    // The page may load nothing inline and nothing from other sites. Trusted types make the browser refuse to parse any
    // string as markup.
    let providers = sign_on.map(|sign_on| format!(" {}", sign_on.connect_sources())).unwrap_or_default();
    let policy = format!(
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'{providers}; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'"
    );
    add_all(sign_on.map(SignOn::router).unwrap_or_default(), UI.entries(), &policy)
}

fn add_all(router: Router, entries: &'static [DirEntry<'static>], policy: &str) -> Router {
    entries.iter().fold(router, |router, entry| add(router, entry, policy))
}

fn add(router: Router, entry: &'static DirEntry<'static>, policy: &str) -> Router {
    let Some(file) = entry.as_file() else { return add_all(router, entry.children(), policy) };
    let name = file.path().to_string_lossy();
    let Some(&(_, media_type)) = MEDIA_TYPES.iter().find(|(extension, _)| name.ends_with(extension)) else {
        return router;
    };
    let path = if name == "index.html" { "/".into() } else { format!("/ui/{name}") };
    let headers = [(CONTENT_TYPE, media_type.to_string()), (CONTENT_SECURITY_POLICY, policy.into())];
    router.route(&path, get(move || async move { (HEADERS, headers, file.contents()) }))
}
