//! Measures whether shards slow each other down. It compares two shards in one process with two processes of one shard
//! each. Every shard has its own queue.

#[path = "../tests/allocations/in_memory_shard.rs"]
mod in_memory_shard;

use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 15;
const DURATION: Duration = Duration::from_millis(300);
const TARGET: f64 = 0.9;

/// Messages a second, summed over shards that run on the cores from `first_core` on.
fn rate(shards: usize, first_core: usize) -> f64 {
    let workload = in_memory_shard::Workload { body_bytes: 256, acks: true, ..Default::default() };
    let cores = core_affinity::get_core_ids().unwrap();
    let run = |mut shard: in_memory_shard::InMemoryShard, core| {
        core_affinity::set_for_current(core);
        let started = Instant::now();
        let bursts =
            std::iter::repeat_with(|| shard.pass_burst()).take_while(|()| started.elapsed() < DURATION).count();
        ((bursts + 1) * in_memory_shard::BURST) as f64 / started.elapsed().as_secs_f64()
    };
    let shards = in_memory_shard::start(shards, workload).into_iter().zip(cores.into_iter().cycle().skip(first_core));
    let threads: Vec<_> = shards.map(|(shard, core)| thread::spawn(move || run(shard, core))).collect();
    threads.into_iter().map(|thread| thread.join().unwrap()).sum()
}

fn rate_of_two_processes() -> f64 {
    let start =
        |core| Command::new(env::current_exe().unwrap()).env("ALONE_ON", core).stdout(Stdio::piped()).spawn().unwrap();
    let read = |output: Vec<u8>| String::from_utf8(output).unwrap().trim().parse::<f64>().unwrap();
    ["0", "1"].map(start).into_iter().map(|process| read(process.wait_with_output().unwrap().stdout)).sum()
}

fn main() -> ExitCode {
    if let Ok(core) = env::var("ALONE_ON") {
        println!("{}", rate(1, core.parse().unwrap()));
        return ExitCode::SUCCESS;
    }
    let mut rounds: Vec<_> = (0..ROUNDS).map(|_| (rate(2, 0), rate_of_two_processes())).collect();
    rounds.sort_by(|one, other| (one.0 / one.1).total_cmp(&(other.0 / other.1)));
    let (together, apart) = rounds[ROUNDS / 2];
    println!(
        "two shards: {together:.0} msg/s; two processes: {apart:.0} msg/s; ratio {:.2}, at least {TARGET}",
        together / apart
    );
    if together / apart >= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
