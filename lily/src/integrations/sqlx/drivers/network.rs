//! What PostgreSQL and MySQL have in common, as servers with a URL.

use std::marker::PhantomData;
use std::sync::Arc;

use lily::database::{unambiguous, unreachable};
use lily::{Error, Result};
use sqlx::AssertSqlSafe;
use tokio::time::timeout;
use url::Url;

use super::super::server::Server;
use super::super::session::unique;
use super::super::{Database, SqlxConfig};
use super::{Guard, run};
use crate::integrations::sql::Dialect;
use crate::support::address::is_private;

/// Parses the URL, which may have only the given `keys`. sqlx would ignore another, even one that asks for TLS.
pub(super) fn parse<DB: Database>(config: &SqlxConfig, keys: &[&str]) -> Result<Url> {
    let wrong = |what: String| Error::internal(format!("the `url` for {} {what}", DB::NAME));
    let text = config.url.expose().trim().to_ascii_lowercase();
    if !DB::URL_SCHEMES.iter().any(|scheme| text.starts_with(&format!("{scheme}://"))) {
        return Err(wrong(format!("must begin with `{}://`", DB::URL_SCHEMES[0])));
    }
    let url = Url::parse(unambiguous("url", &config.url)?)
        .map_err(|error| wrong(format!("has an error: {error}")))?;
    let is_known = |key: &str| {
        keys.contains(&key) || DB::DIALECT == Dialect::Postgres && key.starts_with("options[")
    };
    match url.query_pairs().find(|(key, _)| !is_known(key)) {
        Some((key, _)) => {
            Err(wrong(format!("has `{key}`, and sqlx takes only {}", keys.join(", "))))
        }
        None => Ok(url),
    }
}

/// Whether `host` is a socket's folder, or has only loopback and private addresses.
pub(super) async fn is_near(host: &str, config: &SqlxConfig) -> Result<bool> {
    if host.starts_with('/') {
        return Ok(true);
    }
    let lookup = tokio::net::lookup_host((host.trim_matches(['[', ']']), 0));
    let addresses =
        async { Ok::<_, lily::BoxError>(timeout(config.connect_timeout, lookup).await??) };
    let mut addresses = addresses.await.map_err(|error| unreachable(host, error))?;
    Ok(addresses.all(|address| is_private(address.ip())))
}

pub(super) async fn create_temporary<DB: Database>(config: &SqlxConfig) -> Result<(String, Guard)> {
    let name = format!("lily_test_{:016x}", unique());
    let mut connection = Server::<DB>::reach(config).await?.connect().await?;
    run::<DB>(&mut connection, AssertSqlSafe(format!("CREATE DATABASE {name}"))).await?;
    let mut url = Url::parse(config.url.expose().trim())?;
    let options: Vec<_> =
        url.query_pairs().into_owned().filter(|(key, _)| key != "dbname").collect();
    url.query_pairs_mut().clear().extend_pairs(options);
    url.set_path(&name);
    Ok((
        url.into(),
        Arc::new(Temporary::<DB> { name, server: config.clone(), database: PhantomData }),
    ))
}

/// Drops a test's database.
struct Temporary<DB: Database> {
    name: String,
    server: SqlxConfig,
    database: PhantomData<fn() -> DB>,
}

impl<DB: Database> Temporary<DB> {
    async fn remove(&self) -> Result<()> {
        let force = if DB::DIALECT == Dialect::Postgres { " WITH (FORCE)" } else { "" };
        let statement = AssertSqlSafe(format!("DROP DATABASE {}{force}", self.name));
        let mut connection = Server::<DB>::reach(&self.server).await?.connect().await?;
        Ok(timeout(self.server.connect_timeout, run::<DB>(&mut connection, statement)).await??)
    }
}

impl<DB: Database> Drop for Temporary<DB> {
    fn drop(&mut self) {
        // On a runtime of its own, since the test's is blocked here or is shutting down.
        let remove = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(self.remove())
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(remove).join()) {
            tracing::warn!(
                database = self.name,
                error = error.to_string(),
                "a test's database is left behind"
            );
        }
    }
}
