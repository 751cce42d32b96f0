use std::time::Duration;

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Protocol, Served, app, logged};
use tokio::time::sleep;

struct User(String);

impl Principal for User {
    fn id(&self) -> &str {
        &self.0
    }
}

#[guard(group = "limits")]
struct Named;

impl Guard for Named {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        if let Some(name) = request.uri().query() {
            request.sign_in(User(name.to_owned()));
        }
        Ok(())
    }
}

/// Passes as many callers through one limit as the query says, and then the first of them again.
#[guard(group = "limits")]
struct Crowd(#[init(RateLimit::new(1, Duration::from_secs(3600)).by_user())] RateLimit);

impl Guard for Crowd {
    async fn can_activate(
        &self,
        request: &mut Request,
        cancellation: ExecutionCancellation,
    ) -> Result<()> {
        let size: u32 = request.uri().query().unwrap().parse()?;
        for number in (0..size).chain([0]) {
            request.sign_in(User(format!("{number} of {size}")));
            self.0.can_activate(request, cancellation.clone()).await?;
        }
        Ok(())
    }
}

#[controller]
struct Limited;

#[controller(group = "limits")]
impl Limited {
    #[get("/address")]
    #[guard(Named, RateLimit::per_minute(2))]
    async fn by_address(&self) {}

    #[get("/user")]
    #[guard(Named, RateLimit::per_minute(2).by_user())]
    async fn by_user(&self) {}

    #[get("/proxied")]
    #[guard(RateLimit::per_minute(1))]
    async fn proxied(&self) {}

    #[get("/crowd")]
    #[guard(Crowd)]
    async fn crowd(&self) {}
}

#[lily::test]
async fn the_allowance_comes_back_when_retry_after_says_and_refusals_cost_nothing() {
    let app = TestApp::start(app("limits")).await.unwrap();
    let ask = async |target| {
        let response = app.get(target).await;
        (
            response.status().as_u16(),
            response.headers().get("retry-after").map(|wait| wait.to_str().unwrap().to_owned()),
        )
    };
    assert_eq!([ask("/address?ada").await.0, ask("/address?bob").await.0], [204, 204]);
    assert_eq!(ask("/address").await, (429, Some("30".to_owned())));
    sleep(Duration::from_secs(29)).await;
    assert_eq!(ask("/address").await, (429, Some("1".to_owned())));
    sleep(Duration::from_secs(1)).await;
    assert_eq!([ask("/address").await.0, ask("/address").await.0], [204, 429]);

    sleep(Duration::from_secs(3600)).await;
    for (target, status) in [
        ("/user?ada", 204),
        ("/user?ada", 204),
        ("/user?ada", 429),
        ("/user?bob", 204),
        ("/user", 204),
    ] {
        assert_eq!(ask(target).await.0, status, "{target}");
    }
}

#[lily::test]
async fn it_remembers_no_more_than_its_bound() {
    let app = TestApp::start(app("limits")).await.unwrap();
    assert_eq!(app.get("/crowd?80000").await.status(), 429);
    assert_eq!(app.get("/crowd?120000").await.status(), 204);
}

#[tokio::test]
async fn an_address_counts_as_the_trusted_proxy_gives_it_and_ipv6_by_its_network() {
    for (proxies, statuses) in
        [(vec!["127.0.0.1".to_owned()], [204, 204, 429, 204]), (vec![], [204, 204, 429, 429])]
    {
        let builder = app("limits").settings(|settings| settings.server.trusted_proxies = proxies);
        let served = Served::start(Protocol::Http2, builder).await;
        let mut client = served.client().await;
        for (address, status) in
            ["2001:db8::1", "2001:db8::2", "2001:db8::3", "2001:db8:1::1"].iter().zip(statuses)
        {
            assert_eq!(
                client.get_with("/address", "x-forwarded-for", address).await.status(),
                status
            );
        }
    }
}

#[tokio::test]
async fn the_first_refusal_behind_an_untrusted_proxy_logs_the_cause() {
    for (proxies, header, lines) in [
        (vec![], "x-other", 0),
        (vec!["127.0.0.1".to_owned()], "x-forwarded-for", 0),
        (vec![], "x-forwarded-for", 1),
    ] {
        let builder = app("limits").settings(|settings| settings.server.trusted_proxies = proxies);
        let served = Served::start(Protocol::Http2, builder).await;
        let mut client = served.client().await;
        for status in [204, 429, 429] {
            assert_eq!(client.get_with("/proxied", header, "192.0.2.1").await.status(), status);
        }
        let mut warnings = logged("`server.trusted_proxies`");
        warnings.retain(|line| line.contains("GET /proxied") && line.contains("127.0.0.1"));
        assert_eq!(warnings.len(), lines, "{warnings:?}");
    }
}
