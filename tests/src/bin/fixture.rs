//! The program that the process tests run. Its argument chooses how `main` starts the app.

use std::pin::pin;
use std::time::Duration;

use lily::prelude::*;
use lily::tracing::info;

#[config("fixture")]
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct FixtureConfig {
    word: String,
    number: u32,
}

/// Reached by no route, so it is disposed whatever is stuck.
#[service]
struct Ledger;

impl ServiceTrait for Ledger {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        lily::tracing::debug!("closing the ledger");
        Ok(())
    }
}

/// Holds the build up, after the ledger has started.
struct Migrations;

#[service]
impl Migrations {
    async fn new(_: Arc<Ledger>) -> Self {
        if std::env::args().any(|mode| mode == "slow-build") {
            info!("migrating");
            std::future::pending::<()>().await;
        }
        Self
    }
}

#[controller]
struct Fixture {
    config: Arc<FixtureConfig>,
}

#[controller("/")]
impl Fixture {
    #[get("/settings")]
    async fn settings(&self, cancellation: ExecutionCancellation) -> String {
        let tens = cancellation.remaining().unwrap_or_default().as_secs().div_ceil(10) * 10;
        format!("{} {} {tens}", self.config.word, self.config.number)
    }

    #[get("/events")]
    #[timeout("1h")]
    async fn events(&self) -> Sse {
        Sse::new(futures_util::stream::pending())
    }

    #[post("/wait")]
    #[timeout("3h")]
    async fn wait(&self) {
        info!("waiting");
        std::future::pending().await
    }

    /// Opens descriptors of the application's own, and keeps them for a second.
    #[post("/open/{count}")]
    async fn open(&self, count: usize) -> String {
        let files: Vec<_> = (0..count).map_while(|_| std::fs::File::open(".").ok()).collect();
        let opened = files.len().to_string();
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            drop(files);
        });
        opened
    }

    #[get("/block")]
    async fn block(&self) {
        info!("blocking");
        std::thread::sleep(Duration::from_secs(3600));
    }
}

#[lily::main]
async fn main() -> Result<()> {
    let mode = std::env::args().nth(1).unwrap_or_default();
    if mode == "own-subscriber" {
        lily::tracing::subscriber::set_global_default(
            tracing_subscriber::fmt().with_writer(std::io::stderr).finish(),
        )?;
    }
    let builder = AppBuilder::from_config().health();
    let builder = match mode.as_str() {
        "tls-from-config" => builder,
        "timeout-in-code" => {
            builder.tls_disabled().settings(|s| s.request.timeout = Duration::from_secs(40))
        }
        _ => builder.tls_disabled(),
    };
    let app = builder.build().await?;
    match mode.as_str() {
        "token" => app.start_with_cancellation(CancellationToken::new()).await?,
        "own-handler" => {
            let (token, mut interrupt) = (CancellationToken::new(), pin!(tokio::signal::ctrl_c()));
            let _installed = futures_util::poll!(&mut interrupt);
            let cancel = async { interrupt.await.map(|()| token.cancel()) };
            tokio::join!(app.start_with_cancellation(token.clone()), cancel).0?;
        }
        "ignore-the-result" => drop(app.start().await),
        "start-in-a-task" => tokio::spawn(app.start()).await??,
        "go-on" => {
            let (started, _) = tokio::join!(app.start(), async {
                app.listening().await.map(|_| drop(app.close()))
            });
            started?;
            loop {
                info!("going on");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        "return-early" => {
            tokio::spawn(app.start());
            app.listening().await?;
        }
        _ => app.start().await?,
    }
    info!("after shutdown");
    Ok(())
}
