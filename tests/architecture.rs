//! Holds the source to the table of modules in `docs/architecture.md`: each imports only those above it, and none
//! before `shard` uses a socket, a clock or an executor. None before `frontend` knows a protocol's framing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

/// What a plain state machine does without. Each is one or more segments in a row, anywhere in a path.
const OUTSIDE_WORLD: &[&str] = &[
    "Instant",
    "SystemTime",
    "UNIX_EPOCH",
    "TcpListener",
    "TcpStream",
    "ToSocketAddrs",
    "UdpSocket",
    "UnixDatagram",
    "UnixListener",
    "UnixStream",
    "glommio",
    "io_uring",
    "libc",
    "rustix::event",
    "rustix::net",
    "rustix::time",
    "socket2",
    "thread::sleep",
    "tokio",
];

/// The words of a protocol's framing. No name below `frontend` has one of them in it.
const PROTOCOL_WORDS: &[&str] = &["frame", "framing", "channel", "replycode", "reply_code", "methodid"];

/// The segments of a path, such as `crate`, `queue` and `Entry`.
type Segments = Vec<String>;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The modules of each row of the table of modules in this file.
fn rows_in(file: &str) -> Vec<Vec<String>> {
    let page = fs::read_to_string(in_repository(file)).unwrap();
    let table = page.lines().skip_while(|line| !line.contains("| Module |")).skip(2);
    let first_cells = table.map_while(|line| line.split('|').nth(1));
    first_cells.map(|cell| cell.split('`').skip(1).step_by(2).map(String::from).collect()).collect()
}

fn rows() -> Vec<Vec<String>> {
    rows_in("docs/architecture.md")
}

/// The Rust files at or below `path`, which is relative to `src`.
fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(in_repository("src").join(&path)) {
        Ok(entries) => entries.flat_map(|entry| files(path.join(entry.unwrap().file_name()))).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then_some(path)),
    }
}

/// The files of the library's modules, each with its module.
fn modules() -> Vec<(PathBuf, Segments)> {
    let module_of = |file: &Path| {
        let names = Vec::from_iter(file.with_extension("").iter().map(|name| name.to_string_lossy().into_owned()));
        Vec::from_iter(names.into_iter().filter(|name| name != "mod"))
    };
    let all = files(PathBuf::new()).into_iter().map(|file| (file.clone(), module_of(&file)));
    all.filter(|(_, module)| *module != ["lib"] && *module != ["main"]).collect()
}

/// Every path in `tokens`, which stand in `module`. Within a group such as `a::{b, c}`, `prefix` is the `a`.
fn paths(tokens: TokenStream, module: &[String], prefix: &[String]) -> Vec<Segments> {
    let (mut found, mut path, mut colons) = (Vec::new(), Segments::new(), 0);
    let mut words = Segments::new();
    for token in tokens {
        let goes_on = colons == 2 && !path.is_empty();
        match &token {
            TokenTree::Punct(punct) if punct.as_char() == ':' => {
                colons += 1;
                continue;
            }
            TokenTree::Group(group) if goes_on => {
                found.extend(paths(group.stream(), module, &std::mem::take(&mut path)))
            }
            TokenTree::Group(group) => match &words[..] {
                [.., keyword] if keyword == "pub" && group.stream().into_iter().count() == 1 => {}
                [.., keyword, name] if keyword == "mod" => {
                    found.extend(paths(group.stream(), &[module, std::slice::from_ref(name)].concat(), &[]));
                }
                _ => found.extend(paths(group.stream(), module, &[])),
            },
            TokenTree::Punct(punct) if punct.as_char() != '*' => found.push(std::mem::take(&mut path)),
            _ if goes_on => path.push(token.to_string()),
            _ => found.push(std::mem::replace(&mut path, [prefix, &[token.to_string()]].concat())),
        }
        colons = 0;
        words.push(token.to_string());
    }
    found.into_iter().chain([path]).filter(|path| !path.is_empty()).map(|path| absolute(path, module)).collect()
}

/// Begins with `crate` in place of `self` and `super`.
fn absolute(path: Segments, module: &[String]) -> Segments {
    let relative = path.iter().take_while(|name| matches!(name.as_str(), "self" | "super")).count();
    let ups = path[..relative].iter().filter(|name| *name == "super").count();
    if relative == 0 { path } else { [&["crate".into()], &module[..module.len() - ups], &path[relative..]].concat() }
}

/// The paths in `source` that `module` must not use.
fn violations(module: &[String], source: &str) -> Vec<String> {
    let rows = rows();
    let row_of = |name: &str| rows.iter().position(|row| row.iter().any(|it| it == name)).unwrap_or(usize::MAX);
    let (own, is_plain) = (&module[0], row_of(&module[0]) < row_of("shard"));
    let outside = Vec::from_iter(OUTSIDE_WORLD.iter().map(|it| Vec::from_iter(it.split("::"))));
    let is_forbidden = |path: &Segments| match &path[..] {
        [root, rest @ ..] if root == "crate" => rest.first().is_none_or(|it| it != own && row_of(it) >= row_of(own)),
        _ => is_plain && outside.iter().any(|it| path.windows(it.len()).any(|part| part == it)),
    };
    let all = paths(source.parse().unwrap(), module, &[]);
    all.into_iter().filter(is_forbidden).map(|path| path.join("::")).collect()
}

#[test]
fn the_table_names_every_module_and_no_other() {
    let mut listed = rows().concat();
    let mut present = Vec::from_iter(modules().into_iter().map(|(_, module)| module[0].clone()));
    listed.sort();
    present.sort();
    present.dedup();
    assert_eq!(listed, present);
}

#[test]
fn each_module_keeps_to_its_place() {
    let mut found = Vec::new();
    for (file, module) in modules() {
        let source = fs::read_to_string(in_repository("src").join(&file)).unwrap();
        found.extend(violations(&module, &source).iter().map(|path| format!("src/{} uses {path}", file.display())));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn the_parts_of_the_cluster_import_only_those_above_them() {
    let rows = rows_in("src/cluster/mod.rs");
    let row_of = |name: &str| rows.iter().position(|row| row.iter().any(|part| part == name));
    let mut found = Vec::new();
    for (file, module) in modules().into_iter().filter(|(_, module)| module[0] == "cluster" && module.len() > 1) {
        let own = row_of(&module[1]).unwrap_or_else(|| panic!("the table lacks {}", module[1]));
        let source = fs::read_to_string(in_repository("src").join(&file)).unwrap();
        for path in paths(source.parse().unwrap(), &module, &[]) {
            // A name that `cluster` itself re-exports is in no row, and so is refused too.
            if let [root, cluster, part, ..] = &path[..]
                && (root == "crate" && cluster == "cluster" && *part != module[1])
                && row_of(part).is_none_or(|row| row >= own)
            {
                found.push(format!("src/{} uses {}", file.display(), path.join("::")));
            }
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_violation_is_found_however_it_is_written() {
    for (source, path) in [
        ("use crate::shard::Remote;", "crate::shard::Remote"),
        ("use crate::{id::Name, broker::{Batch}};", "crate::broker::Batch"),
        ("use super::super::auth::Origin;", "crate::auth::Origin"),
        ("use super::{Entry, super::broker};", "crate::broker"),
        ("mod tests { use super::super::super::cli; }", "crate::cli"),
        ("fn f(it: crate::config::Config) {}", "crate::config::Config"),
        ("fn f() { vec![crate::shard::link_shards(1)]; }", "crate::shard::link_shards"),
        ("use crate::*;", "crate::*"),
        ("use crate as root;", "crate"),
        ("use std::time::{Duration, Instant};", "std::time::Instant"),
        ("use std::{net::TcpStream};", "std::net::TcpStream"),
        ("fn f() { ::glommio::spawn_local(g()); }", "glommio::spawn_local"),
    ] {
        assert_eq!(violations(&["queue".into(), "state".into()], source), [path], "{source}");
    }
}

#[test]
fn comments_texts_and_a_modules_own_parts_are_no_violation() {
    let source = r#"
        /// See [`crate::shard`].
        pub(crate) const TEXT: &str = "crate::shard::Instant";
        mod tests { use super::*; use super::super::Entry; use crate::{catalog::Catalog, queue::Lane}; }
    "#;
    assert_eq!(violations(&["queue".into(), "state".into()], source), [""; 0]);
}

/// The names in `source` that belong to a protocol's framing.
fn protocol_names(source: &str) -> Vec<String> {
    let is_of_framing = |path: &Segments| {
        let is_method = path.iter().any(|name| name == "Method");
        let has_word = path.iter().any(|name| PROTOCOL_WORDS.iter().any(|word| name.to_lowercase().contains(word)));
        // Texts are exempt, since some errors must have RabbitMQ's words. So is the channel between threads.
        (is_method || has_word) && !path[0].ends_with('"') && *path != ["mpsc", "channel"]
    };
    let all = paths(source.parse().unwrap(), &["a".into(), "b".into(), "c".into(), "d".into()], &[]);
    all.into_iter().filter(is_of_framing).map(|path| path.join("::")).collect()
}

#[test]
fn nothing_below_the_front_ends_names_a_frame_a_channel_or_a_reply_code() {
    let below = Vec::from_iter(rows().into_iter().flatten().take_while(|module| module != "frontend"));
    assert!(["queue", "auth", "client", "cluster"].iter().all(|module| below.contains(&module.to_string())));
    let mut found = Vec::new();
    for (file, _) in modules().into_iter().filter(|(_, module)| below.contains(&module[0])) {
        let source = fs::read_to_string(in_repository("src").join(&file)).unwrap();
        found.extend(protocol_names(&source).iter().map(|name| format!("src/{} names {name}", file.display())));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_name_of_the_framing_is_found_in_any_form_but_not_in_a_text() {
    let source = r#"
        use wire::amqp091::{Method, Properties};
        const FRAME_MAX: u32 = 1;
        fn f(channel: ChannelId) { ReplyCode::NotFound.because("channel is not transactional"); mpsc::channel(); }
    "#;
    assert_eq!(
        protocol_names(source),
        ["wire::amqp091::Method", "FRAME_MAX", "channel", "ChannelId", "ReplyCode::NotFound"]
    );
}

#[test]
fn no_two_types_have_one_name() {
    let mut files_by_name = BTreeMap::<String, Vec<String>>::new();
    // The types that say how a value is stored or sent are named for the types in memory that they stand for.
    for (file, _) in modules().into_iter().filter(|(_, module)| !module.iter().any(|name| name == "format")) {
        let source = fs::read_to_string(in_repository("src").join(&file)).unwrap();
        let tokens = Vec::from_iter(source.parse::<TokenStream>().unwrap().into_iter().map(|token| token.to_string()));
        for [keyword, name] in tokens.array_windows() {
            if ["struct", "enum", "trait", "type"].contains(&keyword.as_str()) && name != "Result" {
                files_by_name.entry(name.clone()).or_default().push(file.display().to_string());
            }
        }
    }
    files_by_name.retain(|_, files| files.len() > 1);
    assert!(files_by_name.is_empty(), "{files_by_name:#?}");
}
