//! The web page: the files of `ui/`, embedded. They hold no data, so they need no login.

use axum::Router;
use axum::http::HeaderName;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use axum::routing::get;
use include_dir::{Dir, DirEntry, include_dir};

static UI: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/ui");

/// The media type of each file extension. Files with other extensions are not served.
const MEDIA_TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

const HEADERS: [(HeaderName, &str); 5] = [
    // The page may load nothing inline and nothing from other sites. Trusted types make the browser refuse to parse any
    // string as markup.
    (
        CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (X_FRAME_OPTIONS, "DENY"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "same-origin"),
    // After an upgrade, a browser must not mix old modules with new ones.
    (CACHE_CONTROL, "no-cache"),
];

pub fn router() -> Router {
    UI.entries().iter().fold(Router::new(), add)
}

fn add(router: Router, entry: &'static DirEntry<'static>) -> Router {
    let Some(file) = entry.as_file() else { return entry.children().iter().fold(router, add) };
    let name = file.path().to_string_lossy();
    let Some(&(_, media_type)) = MEDIA_TYPES.iter().find(|(extension, _)| name.ends_with(extension)) else {
        return router;
    };
    let path = if name == "index.html" { "/".into() } else { format!("/ui/{name}") };
    router.route(&path, get(move || async move { (HEADERS, [(CONTENT_TYPE, media_type)], file.contents()) }))
}
