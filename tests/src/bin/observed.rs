//! A program for the tests of telemetry, which needs a process's one subscriber to itself.

use lily::prelude::*;
use lily::tracing::{Instrument, debug, debug_span, info, info_span};

#[service]
struct Pool;

impl ServiceTrait for Pool {}

#[service(scoped)]
struct Lease {
    _pool: Arc<Pool>,
}

impl ServiceTrait for Lease {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        Err(Error::internal("the lease is lost"))
    }
}

#[middleware]
struct Audit;

impl Middleware for Audit {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        Ok(next.run(exchange).await)
    }
}

#[controller]
struct Observed;

#[controller]
impl Observed {
    #[get("/notes/{id}")]
    async fn note(&self, id: u32, tasks: Tasks) -> Result<String> {
        tasks.spawn(async move { info!(note = id, "from a helper") }).await?;
        let onward = async {
            debug!("only for the console");
            debug_span!("unexported").in_scope(lily::trace_headers)
        };
        let onward = onward.instrument(info_span!("onward")).await;
        Ok(onward.get("traceparent").map_or(Ok(""), |value| value.to_str())?.to_owned())
    }

    #[get("/stuck")]
    #[middleware(Audit)]
    async fn stuck(&self, _lease: Service<Lease>) {
        info!("stuck");
        std::future::pending().await
    }

    #[get("/socket")]
    async fn socket(&self, upgrade: WebSocketUpgrade) -> Response {
        upgrade.accept(async |_| Ok(()))
    }

    #[get("/spans")]
    async fn spans(&self) {
        (0..1000).for_each(|_| info_span!("one of many").in_scope(|| {}));
    }

    #[get("/panic")]
    async fn panic(&self) {
        panic!("on purpose");
    }

    #[get("/noise")]
    async fn noise(&self) {
        info!(noise = "x".repeat(1 << 20));
    }
}

#[cfg(feature = "stores")]
mod stores {
    use lily::mongodb::bson::doc;
    use lily::mongodb::{Database, Mongo};
    use lily::postgres::Postgres;
    use lily::prelude::*;
    use lily::redis::{AsyncTypedCommands, Redis};

    #[controller]
    struct Stores(Arc<Postgres>, Arc<Redis>, Arc<Mongo>);

    #[controller(group = "stores")]
    impl Stores {
        #[get("/stores")]
        async fn all(&self, signal: ExecutionCancellation) -> Result<()> {
            let sql = r"SELECT $1::text, 'x4711', 4711.5, E'\'4711', $a$4711$a$ /* 4711 */ -- 4711";
            self.0.query(&signal, sql, &[&"x4711"]).await?;
            let _ = self.0.execute(&signal, "values (1 / 0)", &[]).await;
            self.1.connection(&signal.bridge()).set_ex("x4711", "x4711", 1).await?;
            let insert = |db: Database| async move {
                Ok(db.collection("notes").insert_one(doc! { "text": "x4711" }).await?)
            };
            self.2.run(&signal.bridge(), insert).await.map(drop)
        }
    }
}

#[lily::main]
async fn main() -> Result<()> {
    let is_asked = |mode: &str| std::env::args().any(|argument| argument == mode);
    let build = || AppBuilder::from_config().tls_disabled().health().build();
    if is_asked("own-subscriber") {
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_ansi(false)
            .without_time()
            .init();
    }
    if is_asked("ended-subscriber") {
        lily::tracing::subscriber::with_default(tracing_subscriber::registry(), || info!("early"));
    }
    if is_asked("after-another-app") {
        build().await?.close().await?;
    }
    if is_asked("stores") {
        return Ok(AppBuilder::from_config()
            .group("stores")
            .tls_disabled()
            .build()
            .await?
            .start()
            .await?);
    }
    let other = if is_asked("beside-another-app") { Some(build().await?) } else { None };
    build().await?.start().await?;
    if let Some(other) = other {
        other.close().await?;
    }
    Ok(())
}
