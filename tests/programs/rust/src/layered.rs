//! Programs that use `tracing`.

use std::sync::{mpsc, Arc, Mutex};
use std::thread;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;
use tracing::{field, info, info_span, instrument, Instrument, Span};
use tracing_subscriber::prelude::*;

use crate::{ask, burn, leaf};

fn start() -> Runtime {
    let subscriber = tracing_subscriber::registry().with(tracebpf::layer());
    tracing::subscriber::set_global_default(subscriber).unwrap();
    Builder::new_multi_thread().worker_threads(4).enable_io().build().unwrap()
}

pub fn fields() {
    start();
    let outer =
        info_span!("outer", id = 7, real = 1.5, text = "a\0b", list = ?[1], late = field::Empty);
    let entered = outer.enter();
    let guard = tracebpf::span!("guard");
    outer.record("late", true);
    drop(guard);
    info!(size = 1, "a {}", "message");
    let root = info_span!(parent: None, "root");
    drop(info_span!(parent: &root, "adopted"));
    let inner = info_span!("inner").entered();
    drop(entered);
    leaf();
    drop(inner);
}

#[instrument(skip(stream))]
async fn handle(id: u64, mut stream: UnixStream) {
    while let Ok(byte) = stream.read_u8().await {
        respond(byte).await;
        stream.write_u8(byte).await.unwrap();
    }
    assert!(id != 0, "as planned");
}

#[instrument]
async fn respond(byte: u8) {
    yield_now().await;
    burn(1);
    leaf();
}

/// Clients on sockets, whose handlers move between four threads. The first one panics.
pub fn tasks() {
    start().block_on(async {
        let mut tasks = Vec::new();
        for id in 0..16 {
            let (mut client, server) = UnixStream::pair().unwrap();
            tasks.push(tokio::spawn(handle(id, server)));
            tasks.push(tokio::spawn(async move {
                for _ in 0..id {
                    client.write_u8(id as u8).await.unwrap();
                    client.read_u8().await.unwrap();
                }
            }));
        }
        for (index, task) in tasks.into_iter().enumerate() {
            assert_eq!(task.await.is_err(), index == 0);
        }
    });
}

/// A request for each line of input, inside spans that began before.
pub fn serve() {
    let _span = tracebpf::span!("process");
    let requests = async {
        while ask() {
            async { leaf() }.instrument(info_span!("request")).await;
            yield_now().await;
        }
    };
    start().block_on(requests.instrument(info_span!("main")));
}

/// Every tenth request waits for a lock.
pub fn contended() {
    let (runtime, lock) = (start(), Arc::new(Mutex::new(())));
    for id in 0..20 {
        if id % 10 == 9 {
            let (lock, (held, is_held)) = (lock.clone(), mpsc::channel());
            let flush = move || {
                let _span = tracebpf::span!("flush");
                let _lock = lock.lock();
                held.send(()).unwrap();
                thread::sleep(Duration::from_millis(150));
            };
            thread::Builder::new().name("flusher".into()).spawn(flush).unwrap();
            is_held.recv().unwrap();
        }
        let lock = lock.clone();
        let request = async move {
            yield_now().await;
            let _span = info_span!("load").entered();
            let _lock = lock.lock();
            Span::current().in_scope(|| burn(1));
        };
        runtime.block_on(runtime.spawn(request.instrument(info_span!("request", id)))).unwrap();
    }
}
