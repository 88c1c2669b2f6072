//! Matching and binding as the number of bindings grows. An item is one match, bind or unbind.

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use springhare::routing::{ExchangeKind, Router};
use wire::value::{Table, TableBuf, Value};

const BINDINGS: [usize; 3] = [1_000, 10_000, 100_000];
/// Enough different keys that the larger tries do not stay in the cache.
const KEYS: usize = 100_000;

fn main() {
    divan::main();
}

fn patterns(count: usize) -> Vec<String> {
    (0..count).map(|item| format!("region{}.*.item{item}.#", item % 100)).collect()
}

fn bound(kind: ExchangeKind, keys: &[String]) -> Router<u64> {
    let mut router = Router::new(kind);
    for (key, destination) in keys.iter().zip(0..) {
        router.bind(key.as_bytes(), Table::EMPTY, destination, destination);
    }
    router
}

#[divan::bench(args = [4, 100, 1000])]
fn consistent_hash(bencher: Bencher, bindings: usize) {
    route(bencher, &bound(ExchangeKind::ConsistentHash, &vec!["1".into(); bindings]), &patterns(1000));
}

/// Routes keys that each reach one destination.
fn route(bencher: Bencher, router: &Router<u64>, keys: &[String]) {
    bencher.counter(ItemsCount::new(keys.len())).bench(|| {
        let mut reached = 0;
        for key in keys {
            router.route(key.as_bytes(), Table::EMPTY, &mut |destination| {
                black_box(destination);
                reached += 1;
            });
        }
        assert_eq!(reached, keys.len());
    });
}

#[divan::bench(args = BINDINGS, sample_count = 20)]
fn topic_match(bencher: Bencher, bindings: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let keys = (0..KEYS).map(|serial| {
        let item = random.usize(..bindings);
        format!("region{}.shop{serial}.item{item}.sold.today", item % 100)
    });
    route(bencher, &bound(ExchangeKind::Topic, &patterns(bindings)), &Vec::from_iter(keys));
}

#[divan::bench(sample_count = 20)]
fn topic_match_of_sixty_hashes(bencher: Bencher) {
    route(bencher, &bound(ExchangeKind::Topic, &["#.a.".repeat(60) + "#"]), &[["a"; 128].join(".")]);
}

#[divan::bench(args = BINDINGS, sample_count = 20)]
fn direct_match(bencher: Bencher, bindings: usize) {
    let keys = patterns(bindings);
    let mut random = fastrand::Rng::with_seed(1);
    let sent = Vec::from_iter((0..KEYS).map(|_| keys[random.usize(..bindings)].clone()));
    route(bencher, &bound(ExchangeKind::Direct, &keys), &sent);
}

/// Each binding wants its own pair of a region and an item, and each message matches one binding.
#[divan::bench(args = [4, 1_000, 10_000, 100_000], sample_count = 20)]
fn headers_match(bencher: Bencher, bindings: usize) {
    let fields = |number: usize| {
        let (region, item) = (format!("region{}", number % 300), Value::I64(number as i64 / 300));
        TableBuf::from_iter([("type", Value::text("order")), ("region", Value::text(&region)), ("item", item)])
    };
    let mut router = Router::new(ExchangeKind::Headers);
    for number in 0..bindings {
        router.bind(b"", fields(number).as_table(), number as u64, number as u64);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let sent = Vec::from_iter((0..KEYS).map(|_| fields(random.usize(..bindings))));
    bencher.counter(ItemsCount::new(sent.len())).bench(|| {
        let mut reached = 0;
        sent.iter().for_each(|headers| router.route(b"", headers.as_table(), &mut |_| reached += 1));
        assert_eq!(reached, sent.len());
    });
}

#[divan::bench(args = BINDINGS, sample_count = 20)]
fn topic_bind(bencher: Bencher, bindings: usize) {
    let patterns = patterns(bindings);
    bencher.counter(ItemsCount::new(bindings)).bench(|| bound(ExchangeKind::Topic, &patterns));
}

fn unbind(bencher: Bencher, patterns: &[String]) {
    bencher.counter(ItemsCount::new(patterns.len())).with_inputs(|| bound(ExchangeKind::Topic, patterns)).bench_refs(
        |router| {
            for (key, destination) in patterns.iter().zip(0..) {
                router.unbind(key.as_bytes(), Table::EMPTY, destination);
            }
        },
    );
}

#[divan::bench(args = BINDINGS, sample_count = 20)]
fn topic_unbind(bencher: Bencher, bindings: usize) {
    unbind(bencher, &patterns(bindings));
}

#[divan::bench(args = BINDINGS, sample_count = 20)]
fn topic_unbind_from_one_pattern(bencher: Bencher, bindings: usize) {
    unbind(bencher, &vec!["orders.#".to_owned(); bindings]);
}
