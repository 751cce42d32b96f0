//! Decides which of a program's migrations a database still needs. sqlx embeds the files and defines their table.

use std::time::Duration;

use lily::{Error, Result};
use sqlx::migrate::{AppliedMigration, Migration, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};
use tokio::time::Instant;

/// How long a replica waits while another one migrates.
const LOCK_TIMEOUT: Duration = Duration::from_hours(1);
const LOCK_INTERVAL: Duration = Duration::from_millis(50);

/// Paces the attempts to take the lock for migrations.
///
/// A statement that blocked on the lock would hold a snapshot. `CREATE INDEX CONCURRENTLY` in the replica that has the
/// lock would wait for that snapshot, and PostgreSQL would end one of the two as a deadlock.
pub(crate) struct LockWait {
    deadline: Instant,
    is_logged: bool,
}

impl LockWait {
    pub(crate) fn new() -> Self {
        Self { deadline: Instant::now() + LOCK_TIMEOUT, is_logged: false }
    }

    /// Waits a moment before the next attempt.
    pub(crate) async fn pause(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_logged, true) {
            tracing::info!("waiting for another replica's migrations");
        }
        if Instant::now() > self.deadline {
            return Err(Error::internal("another replica has been migrating for an hour"));
        }
        tokio::time::sleep(LOCK_INTERVAL).await;
        Ok(())
    }
}

/// The file's name, but for any zeros before its number.
pub(crate) fn file_name(migration: &Migration) -> String {
    let Migration { version, description, migration_type, .. } = migration;
    format!("{version}_{}{}", description.replace(' ', "_"), migration_type.suffix())
}

/// The error for a migration that the server refused.
pub(crate) fn failure(migration: &Migration, error: impl Into<Error>) -> Error {
    Error::internal(format!("the migration `{}` failed: {}", file_name(migration), error.into()))
}

/// The migrations that are not among `applied`, in order.
///
/// One that was applied and is newer than every file is no error: during a rolling deploy, or after a rollback, the
/// older program must still start.
pub(crate) fn pending(migrator: &Migrator, applied: &[AppliedMigration]) -> Result<Vec<Migration>> {
    let files: Vec<_> = migrator.iter().filter(|it| it.migration_type.is_up_migration()).collect();
    if let Some(pair) = files.windows(2).find(|pair| pair[0].version == pair[1].version) {
        let (first, second) = (file_name(pair[0]), file_name(pair[1]));
        return Err(Error::internal(format!(
            "the migrations `{first}` and `{second}` have the same number"
        )));
    }
    for AppliedMigration { version, checksum } in applied {
        match files.iter().find(|file| file.version == *version) {
            Some(file) if !has_checksum(file, checksum) => {
                return Err(Error::internal(format!(
                    "the migration `{}` was changed after it ran; restore it, and put the change in a new file",
                    file_name(file)
                )));
            }
            None if !migrator.ignore_missing
                && files.iter().any(|file| file.version > *version) =>
            {
                return Err(Error::internal(format!(
                    "migration {version} has run, but its file `{version}_….sql` is gone; restore it"
                )));
            }
            _ => {}
        }
    }
    let is_pending = |file: &&Migration| applied.iter().all(|it| it.version != file.version);
    let runnable = |file: &Migration| {
        let sql = without_mark(file);
        let no_tx = sql.starts_with("-- no-transaction");
        Migration { sql: AssertSqlSafe(sql).into_sql_str(), no_tx, ..file.clone() }
    };
    Ok(files.into_iter().filter(is_pending).map(runnable).collect())
}

/// An editor may put a byte-order mark first, which a server would take for part of a word.
fn without_mark(file: &Migration) -> &str {
    file.sql.as_str().trim_start_matches('\u{feff}')
}

/// Whether the file had this checksum when it ran, perhaps from a checkout with other line ends or a byte-order mark.
fn has_checksum(file: &Migration, checksum: &[u8]) -> bool {
    let has_it = |text: String| {
        let sql = AssertSqlSafe(text).into_sql_str();
        *Migration::new(0, "".into(), file.migration_type, sql, false).checksum == *checksum
    };
    let in_any_form = || {
        let unix = without_mark(file).replace("\r\n", "\n");
        let forms = [unix.replace('\n', "\r\n"), unix];
        forms.into_iter().any(|text| has_it(format!("\u{feff}{text}")) || has_it(text))
    };
    *file.checksum == *checksum || in_any_form()
}
