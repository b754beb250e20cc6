//! The crate's own macros.

use std::fmt;
use std::panic::catch_unwind;
use std::path::Path;

use tokio::runtime::Builder;
use tokio::task::{spawn_local, yield_now, LocalSet};
use tracebpf::{annotate, async_span, span, Guard};

use crate::{burn, leaf};

pub fn blocks() {
    fn open() -> Guard {
        span!("returned")
    }
    fn recurse(depth: u32) {
        let _span = span!("deep");
        if depth > 1 {
            recurse(depth - 1);
        }
    }
    {
        let id = 7;
        let _span = span!(group: "io", "outer", id, r#type = "t",);
        leaf();
        annotate!(db.rows = 3);
        let _span = open();
        let _span = span!(format_args!("shard {id}"));
        leaf();
    }
    let panics = || {
        let _span = span!("panics");
        panic!("as planned");
    };
    assert!(catch_unwind(panics).is_err());
    leaf();
    recurse(200);
}

pub fn markers() {
    {
        let _span = span!("work");
        tracebpf::instant!("point", size = 1);
        tracebpf::log!("a {}", "line");
        tracebpf::counter!("whole", 1u64 << 40);
        tracebpf::counter!("real", 0.5);
        tracebpf::counter!("other", "text");
        tracebpf::flow_out(9);
    }
    {
        let _span = span!("later");
        tracebpf::flow_in(9);
    }
    tracebpf::pause();
    leaf();
    tracebpf::resume();
    tracebpf::snapshot("a reason");
}

struct Panics;

impl fmt::Display for Panics {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("as planned")
    }
}

pub fn values() {
    let (huge, list, none) = ("é".repeat(1 << 20), [1, 2], None::<u8>);
    let _span = span!("a\0\"b\n", least = i64::MIN, most = u64::MAX, real = 1.5, flag = true, none);
    annotate!(nul = "a\0b", huge, ?list, path = Path::new("/a"), broken = %Panics);
    drop(span!(r#"raw "name""#));
    drop(span!("é, (ok)"));
    drop(span!(42));
    drop(span!(Panics));
    drop(span!(huge));
}

/// Guards that are dropped in the order of their making, and more than a thread lists.
pub fn disorder() {
    let (first, second, third) = (span!("first"), span!(String::from("second")), span!("third"));
    annotate!(kept = 1);
    drop(first);
    leaf();
    drop(second);
    burn(5);
    drop(third);
    drop((0..300).map(|_| span!("many")).collect::<Vec<_>>());
    leaf();
}

pub fn futures() {
    async fn hold(name: &str, turns: u32) {
        let _span = span!(name);
        for _ in 0..turns {
            yield_now().await;
        }
    }
    let runtime = Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let job = |id: u64| {
        runtime.spawn(async_span!(group: "jobs", "job", id).wrap(async move {
            for _ in 0..id {
                async_span!("step").wrap(async { leaf() }).await;
                burn(5);
                yield_now().await;
            }
        }))
    };
    for task in [job(1), job(4)] {
        runtime.block_on(task).unwrap();
    }
    LocalSet::new().block_on(&runtime, async {
        let tasks = [spawn_local(hold("short", 1)), spawn_local(hold("long", 3))];
        for task in tasks {
            task.await.unwrap();
        }
    });
}
