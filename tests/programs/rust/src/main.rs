//! Usage: scenes SCENE. Each is a function here; test_rust.py has the results.

mod guards;
mod http2;
mod layered;

use std::io::stdin;
use std::time::Duration;
use std::{env, fs, process};

fn leaf() {
    let _span = tracebpf::span!("leaf");
}

/// Uses that much of the thread's CPU time.
fn burn(milliseconds: u64) {
    extern "C" {
        fn clock_gettime(clock: i32, time: *mut [i64; 2]) -> i32;
    }
    const THREAD_CPU_CLOCK: i32 = 3;
    let used = || {
        let mut time = [0; 2];
        // SAFETY: that is the layout of a timespec.
        unsafe { clock_gettime(THREAD_CPU_CLOCK, &mut time) };
        Duration::new(time[0] as u64, time[1] as u32)
    };
    let until = used() + Duration::from_millis(milliseconds);
    while used() < until {}
}

/// Waits for the test, and says whether it wants more.
fn ask() -> bool {
    println!("{}", process::id());
    stdin().read_line(&mut String::new()).unwrap() > 0
}

/// Under --fast, fires markers until some have been written to the pool.
fn warm_up() {
    let resident_kib = || -> u64 {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let size = |mapping: &str| {
            mapping.split("Rss:").nth(1)?.split_whitespace().next()?.parse::<u64>().ok()
        };
        maps.split("/dev/zero").skip(1).filter_map(size).sum()
    };
    while !env::var("PUPPET_WARM_UP_MS").unwrap_or_default().is_empty() && resident_kib() < 48 {
        for _ in 0..20 {
            let _span = tracebpf::span!("warm up");
        }
    }
}

fn main() {
    warm_up();
    match env::args().nth(1).unwrap_or_default().as_str() {
        "blocks" => guards::blocks(),
        "markers" => guards::markers(),
        "values" => guards::values(),
        "disorder" => guards::disorder(),
        "futures" => guards::futures(),
        "fields" => layered::fields(),
        "tasks" => layered::tasks(),
        "serve" => layered::serve(),
        "contended" => layered::contended(),
        "http2" => http2::run(),
        other => panic!("no scene is named {other}"),
    }
}
