//! How often a warm server allocates for a request. It has a process to itself, since it counts them all.

use std::alloc::System;
use std::io::{Read, Write};
use std::net::TcpStream;

use lily::prelude::*;
use lily_tests::{Protocol, Served, app};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const REQUESTS: usize = 1000;

#[derive(serde::Deserialize)]
struct Page {
    size: u8,
}

#[controller]
struct Plain;

#[controller(group = "allocations")]
impl Plain {
    #[get("/text")]
    async fn text(&self) -> &'static str {
        "[]"
    }

    #[get("/json/{id}")]
    async fn json(&self, id: u8, Query(page): Query<Page>) -> Json<[u8; 2]> {
        Json([id, page.size])
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_plain_request_allocates_its_actions_future_and_its_body_and_nothing_else() {
    let served = Served::start(Protocol::Http1, app("allocations")).await;
    let (mut stream, mut answer) = (TcpStream::connect(served.address).unwrap(), [0; 512]);
    // The body is a buffer, and the count of its owners. The keys of a query take one block.
    for (target, most) in [("/text", 1), ("/json/7?size=9", 4)] {
        let request = format!("GET {target} HTTP/1.1\r\nhost: localhost\r\naccept: */*\r\n\r\n");
        let mut count = || {
            let region = Region::new(ALLOCATOR);
            for _ in 0..REQUESTS {
                stream.write_all(request.as_bytes()).unwrap();
                let length = stream.read(&mut answer).unwrap();
                assert!(answer.starts_with(b"HTTP/1.1 200") && answer[..length].ends_with(b"]"));
            }
            region.change().allocations + region.change().reallocations
        };
        let (_warm_up, allocations) = (count(), count());
        // The margin is for timers, and for the connection's buffers.
        assert!(allocations < most * REQUESTS + REQUESTS / 4, "{target}: {allocations}");
    }
}
