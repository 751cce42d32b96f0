//! The program that the process tests run. Its argument chooses how `main` starts the app.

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

impl ServiceTrait for Ledger {}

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
    let builder = AppBuilder::from_config();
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
