//! `complete_scope`, the step between an action's return and its response.

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Journal, app, journaled};

/// A unit of work whose commit fails if the journal has the event `NAME fails`.
macro_rules! units {
    ($($name:ident),*) => {$(
        #[service(scoped)]
        struct $name {
            journal: Arc<Journal>,
        }

        impl ServiceTrait for $name {
            async fn complete_scope(&self, has_succeeded: bool) -> Result<()> {
                let name = stringify!($name);
                self.journal.record(format_args!("> {name} {has_succeeded}"));
                match self.journal.count(&format!("{name} fails")) {
                    0 => Ok(()),
                    _ => Err(Error::conflict("The commit failed.")),
                }
            }

            async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
                self.journal.record(concat!("> ", stringify!($name), " disposed"));
                Ok(())
            }
        }
    )*};
}

units!(First, Second);

#[middleware]
struct Witness {
    journal: Arc<Journal>,
}

impl Middleware for Witness {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        let response = next.run(exchange).await;
        self.journal.record(format_args!("> saw {}", response.status().as_u16()));
        Ok(response)
    }
}

#[controller]
struct Units {
    job: Scoped<First>,
}

#[controller("/", group = "units")]
#[middleware(Witness)]
impl Units {
    #[get("/{end}")]
    async fn work(
        &self,
        end: String,
        _a: Service<First>,
        _b: Service<Second>,
    ) -> Result<StatusCode> {
        match end.as_str() {
            "error" => Err(Error::forbidden("No.")),
            "panic" => panic!("on purpose"),
            "hang" => std::future::pending().await,
            status => Ok(status.parse()?),
        }
    }

    #[get("/job/{is_ok}")]
    async fn job(&self, is_ok: bool, cancellation: ExecutionCancellation) -> Result<()> {
        self.job
            .run(&cancellation, async |_| is_ok.then_some(()).ok_or(Error::forbidden("No.")))
            .await
    }
}

#[lily::test]
async fn a_scope_is_completed_between_the_action_and_its_response() -> Result<()> {
    let disposed = "Second disposed, First disposed";
    for (target, failing, status, events) in [
        ("/200", "", 200, format!("Second true, First true, saw 200, {disposed}")),
        ("/303", "", 303, format!("Second true, First true, saw 303, {disposed}")),
        ("/102", "", 500, format!("Second false, First false, saw 102, {disposed}")),
        ("/404", "", 404, format!("Second false, First false, saw 404, {disposed}")),
        ("/error", "", 403, format!("Second false, First false, saw 403, {disposed}")),
        ("/200", "Second", 409, format!("Second true, First false, saw 409, {disposed}")),
        ("/error", "Second", 403, format!("Second false, First false, saw 403, {disposed}")),
        ("/panic", "", 500, disposed.to_owned()),
        ("/hang", "", 504, disposed.to_owned()),
        ("/job/true", "", 204, "First true, First disposed, saw 204".to_owned()),
        ("/job/true", "First", 409, "First true, First disposed, saw 409".to_owned()),
        ("/job/false", "", 403, "First false, First disposed, saw 403".to_owned()),
    ] {
        let (builder, journal) = journaled("units");
        let app = TestApp::start(builder).await?;
        journal.record(format_args!("{failing} fails"));
        assert_eq!(app.get(target).await.status(), status, "{target} {failing}");
        app.close().await?;
        assert_eq!(journal.with_prefix("> ").join(", "), events, "{target} {failing}");
    }
    Ok(())
}

#[service(group = "singleton unit")]
struct SingletonUnit;

impl ServiceTrait for SingletonUnit {
    async fn complete_scope(&self, _: bool) -> Result<()> {
        Ok(())
    }
}

#[service(transient)]
struct TransientUnit;

impl ServiceTrait for TransientUnit {
    async fn complete_scope(&self, _: bool) -> Result<()> {
        Ok(())
    }
}

#[service(group = "singleton unit")]
struct Holder {
    _unit: Arc<TransientUnit>,
}

#[lily::test]
async fn a_singleton_that_would_never_be_completed_fails_the_build() {
    let error = app("singleton unit").build().await.unwrap_err().to_string();
    assert!(error.contains("SingletonUnit") && error.contains("complete_scope"), "{error}");
    assert!(error.contains("Holder -> TransientUnit"), "{error}");
}
