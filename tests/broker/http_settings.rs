//! The paths of the HTTP ports, and requests from the pages of other sites.

use std::io::Read;

use base64::prelude::*;

use crate::harness::ConfiguredServer;

const TOOLS: &str = "https://tools.example";
const OTHER: &str = "https://other.example";

/// Sends a request as a browser would for a page of `origin`. Returns the response in lower case.
fn from_page(server: &ConfiguredServer, origin: &str, request: &str, header: &str) -> String {
    let login = BASE64_STANDARD.encode("guest:guest");
    let request = format!(
        "{request} HTTP/1.0\r\nOrigin: {origin}\r\nSec-Fetch-Site: cross-site\r\nAuthorization: Basic {login}\r\n\
         {header}\r\nContent-Length: 2\r\n\r\n{{}}"
    );
    let mut response = String::new();
    server.dial("http").after(request.as_bytes()).read_to_string(&mut response).unwrap();
    response.to_lowercase()
}

fn status(response: &str) -> &str {
    &response[9..12]
}

const JSON: &str = "Content-Type: application/json";

#[test]
fn a_prefix_moves_the_api_and_the_page_and_ctl_still_works() {
    let server = ConfiguredServer::running("management.path_prefix = mq/admin/");
    let get = |path| server.dial("http").get("guest:guest", path);
    for path in ["/mq/admin/", "/mq/admin/ui/app.js", "/mq/admin/api/exchanges/%2F//", "/mq/admin/metrics"] {
        assert_eq!(status(&get(path)), "200", "{path}");
    }
    assert!(get("/mq/admin/api/vhosts?columns=name").ends_with(r#"[{"name":"/"}]"#));
    for path in ["/api/overview", "/ui/app.js", "/mq/adminapi/overview", "/mq"] {
        assert_eq!(status(&get(path)), "404", "{path}");
    }
    for path in ["/?a=b", "/mq/admin?a=b"] {
        assert!(get(path).contains("location: /mq/admin/?a=b\r\n"), "{path}");
    }
    assert!(server.ctl("list_users").unwrap().contains("guest"));
}

#[test]
fn the_metrics_port_has_a_path_of_its_own() {
    let server = ConfiguredServer::running(
        "prometheus.tcp.listener = 127.0.0.1:0\nprometheus.path = /mq/metrics\nmanagement.path_prefix = /admin",
    );
    let paths = ["/mq/metrics", "/mq/metrics/per-object", "/metrics", "/admin/metrics"];
    let responses = paths.map(|path| server.dial("metrics").get("", path));
    assert_eq!(responses.each_ref().map(|it| status(it)), ["200", "200", "404", "404"]);
}

#[test]
fn a_listed_origin_may_read_and_change_with_the_browsers_login() {
    let server =
        ConfiguredServer::running(&format!("management.cors.allow_origins.1 = {TOOLS}\nmanagement.cors.max_age = 77"));
    let preflight = from_page(&server, TOOLS, "OPTIONS /api/vhosts/a", "Access-Control-Request-Headers: authorization");
    for header in [&format!("origin: {TOOLS}"), "credentials: true", "headers: authorization", "max-age: 77"] {
        assert!(preflight.contains(header), "{preflight}");
    }
    let created = from_page(&server, TOOLS, "PUT /api/vhosts/a", JSON);
    assert!(status(&created) == "201" && created.contains("access-control-allow-origin"), "{created}");

    let refused = from_page(&server, OTHER, "PUT /api/vhosts/b", JSON);
    assert!(status(&refused) == "403" && !refused.contains("access-control-allow"), "{refused}");
}

#[test]
fn a_star_lets_no_site_use_the_browsers_login() {
    let server = ConfiguredServer::running("management.cors.allow_origins.1 = *");
    for request in ["OPTIONS /api/definitions", "GET /api/overview", "POST /api/definitions", "PUT /api/vhosts/a"] {
        let response = from_page(&server, OTHER, request, JSON);
        assert!(status(&response).starts_with('2') && response.contains(&format!("origin: {OTHER}")), "{response}");
        assert!(!response.contains("allow-credentials"), "{response}");
    }
    // A browser sends these without a preflight, and with the login that it has cached.
    for header in ["Content-Type: text/plain", "Content-Type: application/json;,text/plain", "Accept: */*"] {
        assert_eq!(status(&from_page(&server, OTHER, "POST /api/definitions", header)), "403", "{header}");
    }
    assert_eq!(status(&from_page(&server, "null", "PUT /api/vhosts/b", JSON)), "403");
}
