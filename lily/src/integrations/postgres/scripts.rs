//! The statements that end a borrower's use of a connection.

use std::sync::atomic::Ordering::SeqCst;

use lily::Result;

use super::link::column;
use super::protocol::QUIET;
use super::session::Session;
use crate::integrations::sql::postgres::{RESET, UNLOCK};

/// A pooler passes a client's startup parameters on with `SET`, so `RESET ALL` would undo them.
const STARTUP_PARAMETERS: &str = "SELECT pg_catalog.string_agg(pg_catalog.format('SET %I=%L;', name, setting), '') \
    FROM pg_catalog.pg_settings WHERE source = 'session' AND name IN \
    ('application_name', 'client_encoding', 'DateStyle', 'standard_conforming_strings', 'TimeZone')";

/// The scripts for one connection. Each ends with a reset.
pub(super) struct Scripts {
    pub(super) reset: String,
    pub(super) rollback: String,
    /// Begins with `CLOSE ALL`, which is an error in a failed transaction. `COMMIT` alone would silently roll back.
    pub(super) commit: String,
}

impl Scripts {
    pub(super) async fn prepare(session: &mut Session) -> Result<Self> {
        let startup = match session.link.is_direct.load(SeqCst) {
            true => Vec::new(),
            false => session.ask(STARTUP_PARAMETERS).await?,
        };
        let startup = column(&startup, 0).unwrap_or_default();
        let unlock = if session.link.is_behind_pooler() {
            UNLOCK
        } else {
            session.ask(&format!("PREPARE lily_unlock AS {UNLOCK}")).await?;
            session.link.has_sql_statements.store(false, SeqCst);
            "EXECUTE lily_unlock"
        };
        let reset = format!("{RESET};{startup}{unlock}");
        Ok(Self {
            rollback: format!("{QUIET}ROLLBACK;CLOSE ALL;{reset}"),
            commit: format!("{QUIET}CLOSE ALL;COMMIT;{reset}"),
            reset: format!("{QUIET}CLOSE ALL;{reset}"),
        })
    }
}
