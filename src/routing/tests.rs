//! RabbitMQ's rules by example, and every type of exchange that matches against trying each binding in turn.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use wire::value::{Table, TableBuf, Value};

use super::ExchangeKind::{self, Direct, Fanout, Headers, Topic};
use super::Router;
use crate::refusal::RefusalKind;

type ModelFields = Vec<(&'static str, Value<'static>)>;

fn table(fields: &[(&str, Value<'_>)]) -> TableBuf {
    fields.iter().copied().collect()
}

fn visits(router: &Router<u32>, key: &str, headers: &TableBuf) -> Vec<u32> {
    let mut visited = Vec::new();
    router.route(key.as_bytes(), headers.as_table(), &mut |destination| visited.push(destination));
    visited.sort_unstable();
    visited
}

/// The positions of the patterns that match.
fn topic_visits(patterns: &[impl AsRef<str>], key: &str) -> Vec<u32> {
    let mut router = Router::new(Topic);
    patterns.iter().zip(0..).for_each(|(pattern, at)| router.bind(pattern.as_ref().as_bytes(), Table::EMPTY, at, at));
    visits(&router, key, &TableBuf::default())
}

fn headers_match(arguments: &[(&str, Value<'_>)], headers: &[(&str, Value<'_>)]) -> bool {
    let mut router = Router::new(Headers);
    router.bind(b"ignored", table(arguments).as_table(), 0, 0);
    visits(&router, "", &table(headers)) == [0]
}

#[test]
fn kinds_are_known_by_their_names() {
    assert_eq!(
        ["direct", "fanout", "topic", "headers"].map(ExchangeKind::parse),
        [Direct, Fanout, Topic, Headers].map(Some)
    );
    assert_eq!(ExchangeKind::parse("Topic"), None);
}

#[test]
fn the_empty_key_has_no_words_but_a_dot_has_two() {
    let patterns = ["", "*", "#", "*.*", "a.*", "."];
    assert_eq!(topic_visits(&patterns, ""), [0, 2]);
    assert_eq!(topic_visits(&patterns, "."), [2, 3, 5]);
    assert_eq!(topic_visits(&patterns, "a."), [2, 3, 4]);
}

#[test]
fn a_pattern_that_matches_many_keys_of_a_message_is_visited_once() {
    let (mut router, mut visited) = (Router::new(Topic), Vec::new());
    ["#", "*", "7", "a.b"]
        .iter()
        .zip(0..)
        .for_each(|(pattern, at)| router.bind(pattern.as_bytes(), Table::EMPTY, at, at));
    let keys = Vec::from_iter((0..1000).map(|key| key.to_string()));
    router.route_all(keys.iter().map(String::as_bytes), &mut |destination| visited.push(destination));
    assert_eq!(visited, [0, 1, 2]);
}

#[test]
fn keys_of_any_length_are_split() {
    for dots in [255, 256, 10_000] {
        assert_eq!(topic_visits(&["#.*", "*"], &".".repeat(dots)), [0]);
    }
}

#[test]
fn a_pattern_full_of_hashes_is_matched_once_and_not_in_every_possible_way() {
    let patterns = ["#.a.".repeat(60) + "#", "#.a.".repeat(60) + "b", "#.".repeat(127) + "a"];
    assert_eq!(topic_visits(&patterns, &["a"; 128].join(".")), [0, 2]);
}

#[test]
fn headers_compare_by_value_and_not_by_type() {
    let matches = |wanted, found| headers_match(&[("n", wanted)], &[("n", found)]);
    assert!(matches(Value::I32(1), Value::U8(1)));
    assert!(matches(Value::F64(0.5), Value::F32(0.5)));
    assert!(matches(Value::F64(0.0), Value::F32(-0.0)));
    assert!(matches(Value::Timestamp(5000), Value::I16(5000)));
    assert!(matches(Value::text("1"), Value::Bytes(b"1")));
    assert!(matches(Value::I64(5000), Value::Timestamp(5)));
    assert!(!matches(Value::I32(1), Value::text("1")));
    assert!(!matches(Value::I32(1), Value::Bool(true)));
    assert!(!matches(Value::I32(1), Value::F64(1.0)));
}

#[test]
fn with_nothing_to_compare_all_matches_and_any_does_not() {
    assert!(headers_match(&[], &[]));
    assert!(!headers_match(&[("x-match", Value::text("any"))], &[("a", Value::Void)]));
}

#[test]
fn an_unknown_x_match_is_refused_by_a_headers_exchange_alone() {
    for mode in [Value::text("some"), Value::I32(1)] {
        let arguments = table(&[("x-match", mode)]);
        assert_eq!(Headers.check_binding(b"", arguments.as_table()).unwrap_err().kind, RefusalKind::Invalid);
        assert_eq!(Topic.check_binding(b"", arguments.as_table()), Ok(()));
    }
}

#[test]
fn a_binding_key_must_fit_a_short_string() {
    assert_eq!(Topic.check_binding(&[b'.'; 255], Table::EMPTY), Ok(()));
    assert_eq!(Topic.check_binding(&[b'.'; 256], Table::EMPTY).unwrap_err().kind, RefusalKind::Invalid);
}

#[derive(Clone, Debug)]
struct ModelBinding {
    key: String,
    mode: Option<&'static str>,
    conditions: ModelFields,
    destination: u32,
}

impl ModelBinding {
    fn arguments(&self) -> TableBuf {
        self.conditions.iter().copied().chain(self.mode.map(|mode| ("x-match", Value::text(mode)))).collect()
    }

    fn matches(&self, kind: ExchangeKind, key: &str, headers: &ModelFields) -> bool {
        match kind {
            Direct => self.key == key,
            Fanout => true,
            ExchangeKind::ConsistentHash => unreachable!("no binding of it matches on its own"),
            Topic => words_match(&split(&self.key), &split(key)),
            Headers => {
                let mode = self.mode.unwrap_or("all");
                let mut outcomes = Vec::new();
                for (name, wanted) in &self.conditions {
                    if mode.ends_with("-with-x") || !name.starts_with("x-") {
                        let header = headers.iter().rfind(|(found, _)| found == name);
                        outcomes.push(header.is_some_and(|(_, value)| *wanted == Value::Void || value == wanted));
                    }
                }
                if mode.starts_with("any") { outcomes.contains(&true) } else { !outcomes.contains(&false) }
            }
        }
    }
}

fn split(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

fn words_match(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        (["#", rest @ ..], _) => (0..=key.len()).any(|taken| words_match(rest, &key[taken..])),
        ([wanted, pattern @ ..], [word, key @ ..]) => (*wanted == "*" || wanted == word) && words_match(pattern, key),
        _ => pattern.is_empty() && key.is_empty(),
    }
}

#[derive(Clone, Debug)]
enum ModelStep {
    Bind(ModelBinding),
    BindAgain(Index),
    Unbind(Index),
    Route(String, ModelFields),
}

fn key() -> impl Strategy<Value = String> {
    let word = select(&["a", "a", "b", "", "*", "#", "#", "a*", "a-word-too-long-to-be-inline"][..]);
    vec(word, 0..6).prop_map(|words| words.join("."))
}

fn fields() -> impl Strategy<Value = ModelFields> {
    vec((select(&["a", "b", "x-c"][..]), select(&[Value::I32(1), Value::String(b"1"), Value::Void][..])), 0..4)
}

fn step() -> impl Strategy<Value = ModelStep> {
    let mode = proptest::option::of(select(&["all", "any", "all-with-x", "any-with-x"][..]));
    let binding = (key(), mode, fields(), 0..12u32).prop_map(|(key, mode, conditions, destination)| ModelBinding {
        key,
        mode,
        conditions,
        destination,
    });
    prop_oneof![
        3 => binding.prop_map(ModelStep::Bind),
        1 => any::<Index>().prop_map(ModelStep::BindAgain),
        3 => any::<Index>().prop_map(ModelStep::Unbind),
        4 => (key(), fields()).prop_map(|(key, headers)| ModelStep::Route(key, headers)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_router_agrees_with_a_naive_matcher(steps in vec(step(), 0..100)) {
        for kind in [Direct, Fanout, Topic, Headers] {
            let mut router = Router::new(kind);
            let mut bound = Vec::<ModelBinding>::new();
            for step in &steps {
                let added = match step {
                    ModelStep::Bind(binding) => binding.clone(),
                    ModelStep::BindAgain(_) | ModelStep::Unbind(_) if bound.is_empty() => continue,
                    ModelStep::BindAgain(which) => which.get(&bound).clone(),
                    ModelStep::Unbind(which) => {
                        let gone = bound.swap_remove(which.index(bound.len()));
                        router.unbind(gone.key.as_bytes(), gone.arguments().as_table(), gone.destination);
                        continue;
                    }
                    ModelStep::Route(key, headers) => {
                        let matching = bound.iter().filter(|binding| binding.matches(kind, key, headers));
                        let expected = Vec::from_iter(matching.map(|binding| binding.destination));
                        let visited = visits(&router, key, &table(headers));
                        prop_assert!(visited.len() <= expected.len(), "{kind:?} visits too often: {visited:?}");
                        prop_assert_eq!(BTreeSet::from_iter(visited), BTreeSet::from_iter(expected), "{:?}", kind);
                        continue;
                    }
                };
                router.bind(added.key.as_bytes(), added.arguments().as_table(), added.destination, added.destination);
                bound.push(added);
            }
        }
    }
}
