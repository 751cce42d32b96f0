//! What PostgreSQL's errors tell the client and the log.

use lily::postgres::Postgres;
use lily::postgres::tokio_postgres::error::DbError;
use lily::prelude::*;
use lily_tests::stores::{Server, Store};

use crate::common::{never, postgres};

async fn start() -> (Server, Postgres) {
    let server = Server::any(Store::Postgres).await;
    let db = postgres(&server.url, 1).await;
    db.execute(&never(), "CREATE TABLE notes (id int PRIMARY KEY)", &[]).await.unwrap();
    (server, db)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_errors_text_does_not_quote_the_row() {
    let (_server, db) = start().await;
    let error = db.query(&never(), "INSERT INTO notes VALUES ($1), ($1)", &[&4711]).await;
    assert!(lily::postgres::is_unique_violation(error.as_ref().unwrap_err()));
    let text = error.unwrap_err().to_string();
    assert!(text.contains("notes_pkey") && !text.contains("4711"), "{text}");

    #[derive(Debug, thiserror::Error)]
    enum Wrapper {
        #[error(transparent)]
        Transparent(DbError),
        #[error("saving failed: {0}")]
        Quoting(#[source] DbError),
    }
    for sql in [
        "INSERT INTO notes VALUES (4711), (4711)",
        "SELECT 'x4711'::uuid",
        "SELECT '4711000000000'::int",
        "SELECT '4711 4711'::tsquery",
    ] {
        let error = db.execute(&never(), sql, &[]).await.unwrap_err();
        let cause = || error.downcast_ref::<DbError>().unwrap().clone();
        let forms: [Error; 3] = [
            anyhow::Error::from(cause()).into(),
            Wrapper::Transparent(cause()).into(),
            Wrapper::Quoting(cause()).into(),
        ];
        for text in forms.iter().chain([&error]).map(Error::to_string) {
            assert!(text.contains("ERROR") && !text.contains("4711"), "{text}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_missing_name_is_logged_only_if_the_statement_holds_it() {
    let (_server, db) = start().await;
    for kind in ["regclass", "regtype", "regproc", "regrole", "regnamespace", "regconfig"] {
        let error = db.execute(&never(), &format!("SELECT $1::text::{kind}"), &[&"x4711"]).await;
        let text = error.unwrap_err().to_string();
        assert!(text.contains("? does not exist") && !text.contains("4711"), "{text}");
    }
    for kind in ["regclass", "regtype", "regproc", "regoper"] {
        for value in ["a.b.x4711", "a.b.c.d.x4711", "a x4711", "x4711"] {
            let error = db.execute(&never(), &format!("SELECT $1::text::{kind}"), &[&value]).await;
            let text = error.unwrap_err().to_string();
            assert!(!text.contains("4711"), "{text}");
        }
    }
    let error = db.execute(&never(), "SELECT FROM misspelt", &[]).await.unwrap_err();
    assert!(error.to_string().contains("misspelt"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_nul_from_the_client_is_its_fault_and_the_servers_own_is_not() {
    let (_server, db) = start().await;
    for (sql, value, status) in [
        ("SELECT $1::text", "a\0b", 400),
        ("SELECT $1::text::jsonb", r#""a\u0000b""#, 400),
        ("SELECT convert_from(decode($1, 'hex'), 'UTF8')", "ff", 500),
        ("SELECT convert_from(decode($1, 'hex'), 'UTF8')", "00", 500),
    ] {
        let error = db.execute(&never(), sql, &[&value]).await.unwrap_err();
        assert_eq!(error.status(), status, "{sql}: {error}");
    }
}
