//! What the peers' `service` has in common: the crates that their users would take for the work that Lily does itself.

use std::error::Error;
use std::io::{self, BufWriter};
use std::net::IpAddr;
use std::time::Instant;

use deadpool_postgres::tokio_postgres::NoTls;
use deadpool_postgres::{Manager, ManagerConfig, RecyclingMethod};
use garde::Validate;
use metrics_exporter_prometheus::PrometheusBuilder;
use sqlx::postgres::PgPoolOptions;
use workload::database::{Account, POOL_SIZE};
use workload::launch::{App, Options};
use workload::service::{READ, ROUTE, Sale, View, WRITE};

#[derive(Clone)]
pub enum Store {
    Sqlx(sqlx::PgPool),
    Deadpool(deadpool_postgres::Pool),
}

impl Store {
    /// Each at its quickest: no ping before a loan, and no reset after it.
    pub fn new(options: &Options) -> Self {
        if matches!(options.app, App::ServiceSqlx) {
            let pool =
                PgPoolOptions::new().max_connections(POOL_SIZE as u32).test_before_acquire(false);
            return Self::Sqlx(pool.connect_lazy(&options.backend).unwrap());
        }
        let config = ManagerConfig { recycling_method: RecyclingMethod::Fast };
        let manager = Manager::from_config(options.backend.parse().unwrap(), NoTls, config);
        Self::Deadpool(
            deadpool_postgres::Pool::builder(manager).max_size(POOL_SIZE).build().unwrap(),
        )
    }

    /// An error is the status to answer with.
    pub async fn read(&self, id: i32, view: View) -> Result<Account, u16> {
        view.validate().map_err(|_| 400_u16)?;
        self.row(READ, id, view.limit).await.map_err(|_| 500)
    }

    pub async fn write(&self, id: i32, sale: Sale) -> Result<Account, u16> {
        sale.validate().map_err(|_| 422_u16)?;
        self.row(WRITE, id, sale.cents).await.map_err(|_| 500)
    }

    async fn row(
        &self,
        sql: &'static str,
        id: i32,
        number: i32,
    ) -> Result<Account, Box<dyn Error + Send + Sync>> {
        let (id, name) = match self {
            Self::Sqlx(pool) => sqlx::query_as(sql).bind(id).bind(number).fetch_one(pool).await?,
            Self::Deadpool(pool) => {
                let db = pool.get().await?;
                let row = db.query_one(&db.prepare_cached(sql).await?, &[&id, &number]).await?;
                (row.get(0), row.get(1))
            }
        };
        Ok(Account { id, name })
    }
}

pub fn start_log() {
    let (writer, flush_on_drop) = tracing_appender::non_blocking(BufWriter::new(io::stderr()));
    std::mem::forget(flush_on_drop);
    tracing_subscriber::fmt().with_ansi(false).with_target(false).with_writer(writer).init();
}

pub fn start_metrics() {
    let buckets = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];
    PrometheusBuilder::new().set_buckets(&buckets).unwrap().install_recorder().unwrap();
}

/// Writes a request's line in the log, and records its duration.
pub fn record(began: Instant, method: &str, path: &str, status: u16, client: IpAddr) {
    let elapsed = began.elapsed();
    tracing::info!(method, path, route = ROUTE, status, duration_us = elapsed.as_micros() as u64, %client, "request");
    let method = ["GET", "POST"].into_iter().find(|known| *known == method).unwrap_or("other");
    let status = status.to_string();
    metrics::histogram!("http_server_request_duration_seconds", "method" => method, "route" => ROUTE, "status" => status).record(elapsed);
}
