//! The statements of the `database` app.

use serde::Serialize;

pub const POOL_SIZE: usize = 16;

pub const SCHEMA: &str = "CREATE UNLOGGED TABLE IF NOT EXISTS sales (account integer, cents integer);
    CREATE TABLE IF NOT EXISTS accounts (id integer PRIMARY KEY, name text);
    INSERT INTO accounts SELECT n, 'Ada ' || n FROM generate_series(1, 10000) n ON CONFLICT DO NOTHING;
    TRUNCATE sales; ANALYZE accounts";
pub const FIND: &str = "SELECT id, name FROM accounts WHERE id = $1";
pub const SELL: &str = "INSERT INTO sales VALUES ($1, 1250)";

#[derive(Serialize)]
pub struct Account {
    pub id: i32,
    pub name: String,
}
