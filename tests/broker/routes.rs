//! Every route of the API, asked by those who may not and with what they must not send.

use serde_json::json;
use springhare::management::{ApiRoute, RequiredTag, routes};

use crate::harness::{Api, Broker};

/// A broker in which everything that [`path`] names exists.
fn populated() -> (Broker, Api) {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    api.put("vhosts/x", json!({}));
    api.add_user("x", "");
    api.put("queues/x/x", json!({}));
    api.put("exchanges/x/x", json!({ "type": "fanout" }));
    (broker, api)
}

fn path(route: &ApiRoute) -> String {
    let part = |part| match part {
        "{kind}" => "q",
        "{limit}" => "max-connections",
        part if str::starts_with(part, '{') => "x",
        part => part,
    };
    route.path.split('/').map(part).collect::<Vec<_>>().join("/")
}

#[track_caller]
fn assert_answers(api: &Api, route: &ApiRoute, body: &[u8], expected: u16) {
    let response = api.send(route.method.as_str(), &path(route), body);
    assert_eq!(response.status, expected, "{} {}: {}", route.method, route.path, response.text);
    assert!(response.json()["reason"].is_string());
}

/// All routes but those that the page needs before anyone has logged in.
fn with_logins() -> impl Iterator<Item = ApiRoute> {
    routes().into_iter().filter(|route| !["/api/auth", "/api/auth/token/{resource}"].contains(&route.path))
}

fn with_bodies() -> impl Iterator<Item = ApiRoute> {
    let takes_none = |route: &ApiRoute| {
        ["feature-flags", "/api/parameters", "/api/rebalance"].iter().any(|it| route.path.contains(it))
    };
    with_logins().filter(move |route| ["PUT", "POST"].contains(&route.method.as_str()) && !takes_none(route))
}

#[test]
fn every_route_refuses_whoever_has_no_password_or_no_tag() {
    let (broker, api) = populated();
    for stranger in [Api::new(broker.http_address()), api.logged_in("guest", "wrong"), api.logged_in("x", "x")] {
        for route in with_logins() {
            assert_answers(&stranger, &route, b"{}", 401);
        }
    }
}

#[test]
fn every_route_refuses_the_tags_below_its_own() {
    let (_broker, api) = populated();
    for (tag, has) in [
        ("management", RequiredTag::Management),
        ("policymaker", RequiredTag::Policymaker),
        ("monitoring", RequiredTag::Monitoring),
    ] {
        let user = api.add_user(tag, tag);
        api.put(&format!("permissions/x/{tag}"), json!({ "configure": ".*", "write": ".*", "read": ".*" }));
        let beyond = with_logins().filter(|route| ![RequiredTag::Management, has].contains(&route.needs));
        for route in beyond {
            assert_answers(&user, &route, b"{}", 401);
        }
    }
}

#[test]
fn only_an_administrator_gets_at_users_permissions_and_definitions() {
    let is_delicate = |path: &str| ["user", "permissions", "definitions"].iter().any(|word| path.contains(word));
    for route in routes().iter().filter(|route| is_delicate(route.path) && !route.path.contains("connections")) {
        assert_eq!(route.needs, RequiredTag::Administrator, "{}", route.path);
    }
}

#[test]
fn every_route_into_a_vhost_refuses_a_user_who_has_no_permissions_there() {
    let (_broker, api) = populated();
    let outsider = api.add_user("outsider", "policymaker");
    let body = json!({ "type": "fanout", "destination": "y" }).to_string();
    for route in routes().iter().filter(|route| route.path.contains("{vhost}")) {
        assert_answers(&outsider, route, body.as_bytes(), 401);
    }
    assert_eq!(outsider.get("queues"), json!([]));
    assert_eq!(outsider.get("vhosts?columns=name"), json!([{ "name": "/" }]));
    assert_eq!(outsider.get("overview")["object_totals"]["queues"], 0);
}

#[test]
fn watching_a_vhost_gives_no_right_to_its_messages() {
    let (_broker, api) = populated();
    let watcher = api.add_user("watcher", "monitoring");
    watcher.get("queues/x/x");
    let get = json!({ "count": 1, "ackmode": "ack_requeue_false", "encoding": "auto" }).to_string();
    for (method, path, body) in [
        ("GET", "/messages", ""),
        ("POST", "/get", &get),
        ("POST", "/replay", ""),
        ("DELETE", "/contents", ""),
        ("DELETE", "/messages", ""),
        ("DELETE", "", ""),
    ] {
        assert_eq!(watcher.send(method, &format!("queues/x/x{path}"), body).status, 401, "{method} {path}");
    }
}

#[test]
fn every_route_with_a_body_refuses_a_malformed_one_and_changes_nothing() {
    let (_broker, api) = populated();
    let before = api.get("definitions");
    let nested = format!("{{\"arguments\":{}", "[".repeat(10_000));
    let mistyped = json!({
        "name": 1, "tags": 1, "users": 1, "value": null, "write": 1, "pattern": 1, "type": 1, "arguments": 1, "count": "x", "queues": 1,
    });
    for body in [&b"{"[..], b"[1]", b"\"text\"", b"\xff\x00", nested.as_bytes(), mistyped.to_string().as_bytes()] {
        for route in with_bodies() {
            assert_answers(&api, &route, body, 400);
        }
    }
    assert_eq!(api.get("definitions"), before);
}

#[test]
fn every_route_with_a_body_refuses_an_oversized_one() {
    let (_broker, api) = populated();
    for route in with_bodies() {
        assert_answers(&api, &route, &vec![b' '; route.body_limit_bytes() + 1], 413);
    }
}

#[test]
fn every_route_that_changes_something_refuses_a_request_from_another_site() {
    let (_broker, api) = populated();
    for forged in [api.with_header("Sec-Fetch-Site", "cross-site"), api.with_header("Origin", "http://other.example")] {
        for route in routes().iter().filter(|route| route.method != "GET") {
            assert_answers(&forged, route, b"{}", 403);
        }
    }
}

#[test]
fn names_and_keys_are_held_to_the_limits_of_amqp() {
    let (_broker, api) = populated();
    let long = "n".repeat(256);
    let requests = [
        ("PUT", format!("queues/x/{long}"), json!({})),
        ("PUT", format!("exchanges/x/{long}"), json!({ "type": "direct" })),
        ("PUT", format!("vhosts/{long}"), json!({})),
        ("PUT", "queues/x/y".into(), json!({ "arguments": { &long: 1 } })),
        ("PUT", "queues/x/y".into(), json!({ "arguments": { "x-max-priority": 256 } })),
        ("POST", "bindings/x/e/x/q/x".into(), json!({ "routing_key": long })),
        ("POST", "definitions/x".into(), json!({ "queues": [{ "name": long }] })),
        (
            "POST",
            "exchanges/x/x/publish".into(),
            json!({ "routing_key": "", "payload": "", "payload_encoding": "string", "properties": { "type": long } }),
        ),
    ];
    for (method, path, body) in requests {
        assert_eq!(api.send(method, &path, body.to_string()).status, 400, "{path}");
    }
    api.put(&format!("queues/x/{}", &long[1..]), json!({}));
}

#[test]
fn a_list_is_filtered_sorted_paged_and_cut_to_its_columns() {
    let (broker, api) = populated();
    let mut client = broker.connect();
    for (queue, count) in [("Job-a", 2), ("job-b", 10), ("job-c", 1), ("other", 5)] {
        client.store(queue, &vec!["m"; count]);
    }
    let page = api.get(
        "queues/%2F/?page=1&page_size=2&name=job&sort=messages&sort_reverse=true&columns=name,message_stats.publish",
    );
    let items = json!([{ "name": "job-b", "message_stats": { "publish": 10 } }, { "name": "Job-a", "message_stats": { "publish": 2 } }]);
    let counts = ["total_count", "filtered_count", "item_count", "page_count"].map(|name| page[name].as_u64().unwrap());
    assert_eq!((&page["items"], counts), (&items, [4, 3, 2, 2]));
    assert_eq!(api.get("queues?page=1&name=-%5Bbc%5D$&use_regex=true")["filtered_count"], 2);
    assert_eq!(
        ["queues?page=0", "queues?page=9", "queues?page=1&page_size=501"].map(|it| api.send("GET", it, "").status),
        [400; 3]
    );
}
