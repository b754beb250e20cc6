//! Usage: rust_loop PAIRS empty|guard|idle|layer. It talks to the driver as workload.h describes.

use std::arch::asm;
use std::env;
use std::io::stdin;
use std::time::Instant;

use tracing::subscriber::set_global_default;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{registry, Layer};

struct Idle;

impl<S: tracing::Subscriber> Layer<S> for Idle {}

fn barrier() {
    // SAFETY: it is empty.
    unsafe { asm!("") }
}

fn empty(pairs: u64) {
    for _ in 0..pairs {
        barrier();
    }
}

fn guards(pairs: u64) {
    for _ in 0..pairs {
        let _span = tracebpf::span!("handle_request");
        barrier();
    }
}

fn spans(pairs: u64) {
    for id in 0..pairs {
        let _span = tracing::info_span!("handle_request", id).entered();
        barrier();
    }
}

fn main() {
    let arguments: Vec<String> = env::args().collect();
    let pairs: u64 = arguments[1].parse().unwrap();
    let run: fn(u64) = match arguments[2].as_str() {
        "empty" => empty,
        "guard" => guards,
        "idle" => set_global_default(registry().with(Idle)).map(|()| spans).unwrap(),
        _ => set_global_default(registry().with(tracebpf::layer())).map(|()| spans).unwrap(),
    };
    println!("ready");
    for _ in stdin().lines() {
        let begin = Instant::now();
        run(pairs);
        println!("done {} {}", 2 * pairs, begin.elapsed().as_nanos());
    }
}
