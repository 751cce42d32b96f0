//! More requests than the workers can take. Each test has an app with one worker, on a runtime of its own.

use futures_util::future::join_all;
use lily::prelude::*;
use lily_tests::{Client, Journal, Protocol, Served, journaled, ms};
use tokio::runtime::{Builder, Runtime};

#[controller]
struct Work(Arc<Journal>);

#[controller("/", group = "overload")]
impl Work {
    #[get("/compute/{milliseconds}")]
    async fn compute(&self, milliseconds: u64) {
        self.0.record("began");
        std::thread::sleep(ms(milliseconds));
    }

    #[get("/wait")]
    async fn wait(&self) {
        tokio::time::sleep(ms(2500)).await;
    }

    #[get("/block")]
    async fn block(&self) {
        self.0.record("blocking");
        self.0.block_until("release");
    }
}

fn with_one_worker(test: impl AsyncFnOnce(&Served, &Journal)) {
    let server = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (builder, journal) = journaled("overload");
    let served = server.block_on(Served::start(Protocol::Http1, builder.health()));
    Runtime::new().unwrap().block_on(test(&served, &journal));
    server.block_on(served.stop());
}

async fn statuses(served: &Served, count: usize, line: &str) -> Vec<u16> {
    join_all((0..count).map(async |_| served.fetch(line).await.0)).await
}

#[test]
fn the_excess_gets_503_and_never_begins_while_probes_are_answered() {
    with_one_worker(async |served, journal| {
        let one = async |_| {
            let reply = served.client().await.call("GET /compute/50").await;
            assert!(reply.status() == 204 || reply.header("retry-after") == Some("1"));
            reply.status() == 204
        };
        let probe = async {
            journal.expect_times("began", 3).await;
            assert_eq!(served.fetch("GET /health/live").await.0, 200);
            journal.count("began")
        };
        let (answers, began_before_probe) = tokio::join!(join_all((0..150).map(one)), probe);
        let succeeded = answers.into_iter().filter(|is_success| *is_success).count();
        assert!(
            (3..75).contains(&succeeded) && began_before_probe < 30,
            "{succeeded}, {began_before_probe}"
        );
        assert_eq!(journal.count("began"), succeeded);
        assert_eq!(served.fetch("GET /compute/0").await.0, 204);
    });
}

#[test]
fn a_burst_is_queued_and_waiting_is_no_overload() {
    with_one_worker(async |served, _| {
        assert_eq!(statuses(served, 20, "GET /compute/20").await, [204; 20]);
        assert_eq!(statuses(served, 150, "GET /wait").await, [204; 150]);
    });
}

#[test]
fn one_connections_many_requests_do_not_crowd_out_another() {
    with_one_worker(async |served, journal| {
        let (mut greedy, mut replies) =
            (Client::connect(served.address, Protocol::Http2).await, Vec::new());
        for _ in 0..200 {
            replies.push(greedy.begin("GET /compute/50").await);
        }
        journal.expect_times("began", 3).await;
        for _ in 0..5 {
            assert_eq!(served.fetch("GET /compute/0").await.0, 204);
        }
        assert!(join_all(replies).await.iter().any(|reply| reply.status() == 503));
    });
}

#[test]
fn a_request_that_was_reset_while_it_waited_is_not_begun() {
    with_one_worker(async |served, journal| {
        let mut client = served.client().await;
        client.call("GET /health/live").await.text().await;
        let blocked = served.begin("GET /block").await;
        journal.expect("blocking").await;
        let _unanswered = client.begin("GET /compute/0").await;
        // Nothing announces that the worker has been seen to be behind.
        tokio::time::sleep(ms(500)).await;
        client.reset();
        tokio::time::sleep(ms(100)).await;
        journal.record("release");
        assert_eq!((blocked.await, served.fetch("GET /compute/0").await.0), (204, 204));
        assert_eq!(journal.count("began"), 1);
    });
}
