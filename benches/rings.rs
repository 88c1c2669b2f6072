//! Handing items to another thread through the rings between shards, in batches of several sizes.

use std::thread;

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use springhare::shard::link_shards;

const ITEMS: usize = 1 << 18;

fn main() {
    divan::main();
}

#[divan::bench(args = [1, 16, 256, 4096], sample_count = 20)]
fn one_way(bencher: Bencher, batch_items: usize) {
    bencher.counter(ItemsCount::new(ITEMS)).with_inputs(|| link_shards::<Vec<[u64; 12]>>(2)).bench_values(
        |mut links| {
            let mut sender = links[0].remove(0).1;
            let mut receiver = links[1].remove(0).1;
            thread::scope(|scope| {
                scope.spawn(move || {
                    for _ in 0..ITEMS / batch_items {
                        sender.send(Some(vec![[1; 12]; batch_items]));
                        while sender.is_backed_up() {
                            sender.send(None);
                        }
                    }
                });
                let mut received = 0;
                while received < ITEMS {
                    receiver.receive(|batch| received += batch.into_iter().map(black_box).count());
                }
            });
        },
    );
}
