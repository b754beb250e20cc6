//! The crate h2, which has spans of its own, as a client and a server. A second layer counts them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use http::{Request, Response};
use tokio::net::UnixStream;
use tokio::runtime::Builder;
use tracing::span::{Attributes, Id};
use tracing::Subscriber;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

#[derive(Clone, Default)]
struct Counts(Arc<Mutex<BTreeMap<&'static str, u32>>>);

impl<S: Subscriber> Layer<S> for Counts {
    fn on_new_span(&self, attributes: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        *self.0.lock().unwrap().entry(attributes.metadata().name()).or_default() += 1;
    }
}

async fn serve(socket: UnixStream) {
    let mut connection = h2::server::handshake(socket).await.unwrap();
    while let Some(Ok((_, mut reply))) = connection.accept().await {
        tokio::spawn(async move { reply.send_response(Response::new(()), true).map(drop) });
    }
}

async fn fetch(socket: UnixStream) {
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    for _ in 0..20 {
        client = client.ready().await.unwrap();
        let request = Request::get("http://example.invalid/").body(()).unwrap();
        assert_eq!(client.send_request(request, true).unwrap().0.await.unwrap().status(), 200);
    }
}

pub fn run() {
    let counts = Counts::default();
    let subscriber = tracing_subscriber::registry().with(tracebpf::layer()).with(counts.clone());
    tracing::subscriber::set_global_default(subscriber).unwrap();
    let runtime = Builder::new_multi_thread().worker_threads(4).enable_io().build().unwrap();
    runtime.block_on(async {
        let start = |_| {
            let (client, server) = UnixStream::pair().unwrap();
            tokio::spawn(serve(server));
            tokio::spawn(fetch(client))
        };
        for client in (0..4).map(start).collect::<Vec<_>>() {
            client.await.unwrap();
        }
    });
    drop(runtime);
    println!("{:?}", counts.0.lock().unwrap());
}
