//! A service that keeps each user's tasks.

mod accounts;
mod passwords;
mod sessions;
mod tasks;

use lily::openapi::OpenApi;
use lily::prelude::*;
use lily::sqlx::Migrations;

/// The kind of database. Nothing else in the code names it.
pub type Db = lily::sqlx::Sqlite;

/// For reading. Each statement takes a connection of its own.
type Pool = lily::sqlx::Pool<Db>;

/// For writing. It commits if the action succeeds, and otherwise rolls back.
type Transaction = lily::sqlx::Transaction<Db>;

/// The application. Every route needs a token, unless it says otherwise.
pub fn app() -> AppBuilder {
    let api = OpenApi::new("Tasks", env!("CARGO_PKG_VERSION")).page("/docs").public();
    AppBuilder::from_config().guard::<sessions::SignedIn>().health().openapi(api)
}

/// The files in `migrations`. To change the schema, add one with the next number.
#[service]
pub fn migrations() -> Migrations<Db> {
    Migrations::new(sqlx::migrate!())
}
