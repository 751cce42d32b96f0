//! An app's own metrics and Lily's, on the route for Prometheus.

use lily::metrics::{Counter, KeyValue, Metrics, PrometheusConfig};
use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::app;

struct Sales(Counter<u64>);

#[service(on_demand)]
impl Sales {
    fn new(metrics: Arc<Metrics>) -> Result<Self> {
        metrics.gauge("shop.stock", "What is left")?.record(2.5, &[]);
        metrics
            .histogram("shop.basket", "Items in a basket", &[1.0, 10.0])?
            .record(3.0, &[KeyValue::new("le", 1)]);
        metrics.duration("shop.packing", "The time to pack")?.record(0.2, &[]);
        metrics.counter("shop.sales", "Orders that were paid").map(Self)
    }
}

#[controller]
struct Shop(Arc<Sales>);

#[controller(group = "metrics")]
impl Shop {
    #[post("/{channel}")]
    async fn sell(&self, channel: String) {
        self.0.0.add(1, &[KeyValue::new("channel", channel)]);
    }
}

#[guard]
struct Closed;

impl Guard for Closed {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Err(Error::unauthorized("No."))
    }
}

pub(crate) fn shop() -> AppBuilder {
    app("metrics")
}

fn scraped(public: bool) -> AppBuilder {
    let mut config = PrometheusConfig::default();
    (config.path, config.public) = ("/metrics".into(), public);
    shop().instance(Arc::new(config))
}

#[lily::test]
async fn a_scrape_has_the_apps_metrics_and_lilys_in_bounded_number() -> Result<()> {
    let app = TestApp::start(scraped(false)).await?;
    app.post("/a%22%0A").await;
    for channel in 0..2100 {
        app.post(&format!("/{channel}")).await;
    }
    let page = app.get("/metrics").await.text().await;
    for line in [
        r#"shop_sales_total{channel="a\"\n"} 1"#,
        r#"shop_sales_total{otel_metric_overflow="true"} 101"#,
        "shop_stock 2.5",
        r#"shop_basket_bucket{key_le="1",le="10"} 1"#,
        "shop_packing_seconds_sum 0.2",
        r#"http_route="/{channel}",network_protocol_version="2",url_scheme="http"} 2101"#,
        "lily_requests_in_flight 1",
        "tokio_workers 1",
    ] {
        assert!(
            page.lines().any(|it| it.ends_with(line)),
            "no {line} in {}",
            page.replace("shop_sales_total{channel", "")
        );
    }
    assert_eq!(page.matches("shop_sales_total{").count(), 2001);
    assert!(app.close().await?.is_clean());
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_scrape_counts_the_requests_of_every_worker() -> Result<()> {
    let app = Arc::new(TestApp::start(scraped(false)).await?);
    let mut clients = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let app = Arc::clone(&app);
        clients.spawn(async move {
            for _ in 0..201 {
                app.post("/web").http1().await;
            }
        });
    }
    clients.join_all().await;
    // A request is recorded after its last byte, and so before it stops being in flight.
    let settled = async {
        while !app.get("/metrics").await.text().await.contains("lily_requests_in_flight 1\n") {}
    };
    tokio::time::timeout(std::time::Duration::from_secs(10), settled).await?;
    let page = app.get("/metrics").await.text().await;
    let is_the_count = |line: &&str| line.contains("seconds_count") && line.contains("/{channel}");
    assert_eq!(page.lines().find(is_the_count).and_then(|it| it.rsplit(' ').next()), Some("1608"));
    assert!(!page.contains("batches"), "{page}");
    Ok(())
}

#[lily::test]
async fn the_route_is_off_until_asked_for_and_then_guarded_or_on_the_admin_address() -> Result<()> {
    let status = async |builder: AppBuilder| {
        TestApp::start(builder).await.unwrap().get("/metrics").await.status()
    };
    assert_eq!(status(shop()).await, 405);
    assert_eq!(status(scraped(false).guard::<Closed>()).await, 401);
    assert_eq!(status(scraped(true).guard::<Closed>()).await, 200);
    assert_eq!(status(scraped(true).admin_address("127.0.0.1:0")).await, 405);
    Ok(())
}

#[lily::test]
async fn a_wrong_name_or_bound_is_an_error() -> Result<()> {
    let metrics = shop().build().await?.container().get::<Metrics>()?;
    assert!(metrics.counter("shop sales", "Sales").is_err() && metrics.gauge("stock", "").is_err());
    assert!(metrics.histogram("basket", "Items", &[2.0, 1.0]).is_err());
    for name in ["shop_stock", "shop.basket.count", "shop.basket", "lily.requests.in_flight"] {
        assert!(metrics.gauge(name, "Taken").is_err(), "{name}");
    }
    assert!(
        metrics.counter("jobs_total", "Jobs").is_err()
            && metrics.gauge("shop.stock", "Again").is_ok()
    );
    Ok(())
}
