//! The users that `default_users` gives to new vhosts.

use serde_json::{Value, json};

use crate::harness::{Api, ConfiguredServer};

const CONFIG: &str = "
    default_users.watcher.vhost_pattern = ^team-
    default_users.watcher.password = engine
    default_users.watcher.tags = monitoring, policymaker
    default_users.watcher.configure = ^$
    default_users.watcher.write = ^own
    default_users.everywhere.tags = management
";

fn api(server: &ConfiguredServer, user: &str, password: &str) -> Api {
    Api::new(server.addresses("http")[0]).logged_in(user, password)
}

fn rights(admin: &Api, vhost: &str) -> Value {
    let permission = admin.get(&format!("permissions/{vhost}/watcher"));
    json!([permission["configure"], permission["write"], permission["read"]])
}

#[test]
fn a_user_comes_with_the_first_vhost_that_matches_and_keeps_later_changes() {
    let server = ConfiguredServer::running(CONFIG);
    let admin = api(&server, "guest", "guest");
    assert_eq!(admin.get("permissions/%2F/everywhere")["read"], ".*");
    assert_eq!(api(&server, "everywhere", "").send("GET", "whoami", "").status, 401);
    assert_eq!(admin.send("GET", "users/watcher", "").status, 404);

    admin.put("vhosts/team-a", json!({}));
    assert_eq!(api(&server, "watcher", "engine").get("whoami")["tags"], json!(["monitoring", "policymaker"]));
    assert_eq!(rights(&admin, "team-a"), json!(["^$", "^own", ".*"]));

    admin.put("users/watcher", json!({ "password": "mill", "tags": "management" }));
    admin.put("vhosts/team-b", json!({}));
    assert_eq!(api(&server, "watcher", "mill").get("whoami")["tags"], json!(["management"]));
    assert_eq!(rights(&admin, "team-b"), json!(["^$", "^own", ".*"]));
}

#[test]
fn imported_vhosts_get_the_user_and_the_files_own_permissions_stay() {
    let server = ConfiguredServer::running(CONFIG);
    let admin = api(&server, "guest", "guest");
    let definitions = json!({
        "vhosts": [{ "name": "team-a" }, { "name": "team-b" }],
        "users": [{ "name": "watcher", "password": "mill", "tags": "management" }],
        "permissions": [{ "user": "watcher", "vhost": "team-a", "configure": "a", "write": "b", "read": "c" }],
    });
    admin.call("POST", "definitions", definitions);
    assert_eq!(rights(&admin, "team-a"), json!(["a", "b", "c"]));
    assert_eq!(rights(&admin, "team-b"), json!(["^$", "^own", ".*"]));
    assert_eq!(api(&server, "watcher", "mill").get("whoami")["name"], "watcher");
    assert_eq!(admin.get("permissions/team-b/everywhere")["write"], ".*");
}

#[test]
fn a_default_users_password_must_pass_the_validator() {
    let error_line = ConfiguredServer::new(&format!("{CONFIG}credential_validator.min_length = 10")).refusal();
    assert!(error_line.contains("default_users.watcher.password: minimum") && !error_line.contains("engine"));
}
