//! Detects and closes connections that a proxy or the network has silently dropped, so that their callers stop waiting.
//!
//! From the socket alone, such a connection looks like one whose query is slow. So after a short silence the
//! server is asked, over a new connection, whether it is working on the answer.
//!
//! Two loops run concurrently in one task. One counts rounds and records each link's activity. The other investigates
//! silent links, and may take several rounds to do so without stopping the count.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join;
use lily::Result;
use tokio::time::{sleep, timeout};

use super::link::{Backend, Link, column, select_backend};
use super::pool::Pool;
use super::server::is_full;
use super::session::Session;
use crate::support::sync::lock;

/// The watchdog's period. The limits below are numbers of rounds.
pub(super) const ROUND: Duration = Duration::from_secs(1);
/// After this many silent rounds, the server is asked about the connection.
const SUSPECT: u32 = 2;
/// A connection that has been silent for more rounds than this does not count for the readiness check.
pub(super) const OVERDUE: u32 = 4;

/// Switches to the login user, whose sessions a default role may not be allowed to see in `pg_stat_activity`.
const AS_LOGIN: &str = "SET LOCAL ROLE NONE;";
/// The tolerance in seconds for comparing times, since the server may print a time with fewer digits than it has.
const ROUNDING: f64 = 1e-5;

#[derive(Clone, Copy, PartialEq)]
enum Finding {
    /// The server works on the answer.
    Working,
    /// The server waits for the client, or has no such session.
    Lost,
    /// A new connection gets no answer either. Or it gets a session from the pooler, while the silent one has none
    /// known.
    LikelyLost,
    /// The address refuses new connections or leads to another server, or a pooler has no session to spare.
    Unknown,
    /// The server refuses the watchdog's connection as one too many. Under such load, slow queries are expected.
    Full,
}

impl Finding {
    /// The number of silent rounds after which the connection is closed.
    fn limit(self) -> u32 {
        match self {
            Self::Working => u32::MAX,
            Self::Lost => 0,
            Self::LikelyLost => 10,
            Self::Unknown => 60,
            Self::Full => 600,
        }
    }
}

/// A silent link, with the round in which it was last heard.
type Suspect = (Arc<Link>, u32);

pub(super) async fn watch(pool: Weak<Pool>) {
    let count = async {
        while let Some(pool) = next_round(&pool).await {
            let round = pool.begin_round();
            for link in pool.links() {
                if link.has_moved.swap(false, SeqCst) || !link.is_waiting.load(SeqCst) {
                    link.heard_in.store(round, SeqCst);
                }
            }
        }
    };
    let investigate = async {
        while let Some(pool) = next_round(&pool).await {
            let heard = pool.links().into_iter().map(|link| (link.heard_in.load(SeqCst), link));
            let mut suspects: Vec<Suspect> = (heard.map(|(round, link)| (link, round)))
                .filter(|(link, round)| {
                    pool.round() >= round + SUSPECT && !link.is_cut.load(SeqCst)
                })
                .collect();
            while let Some(endpoint) = suspects.first().map(|(link, _)| link.endpoint.clone()) {
                let here = suspects.extract_if(.., |(link, _)| link.endpoint == endpoint).collect();
                investigate(&pool, here).await;
            }
        }
    };
    join(count, investigate).await;
}

async fn next_round(pool: &Weak<Pool>) -> Option<Arc<Pool>> {
    sleep(ROUND).await;
    pool.upgrade()
}

/// Asks the server about `suspects`, which all have the same endpoint, and closes those that are lost.
async fn investigate(pool: &Pool, suspects: Vec<Suspect>) {
    let (server, count) = (&pool.server, suspects.len());
    let (mut session, failure) =
        match timeout(server.timeout, server.sign_in(&suspects[0].0.endpoint)).await {
            Ok(Ok(session)) => (Some(session), Finding::Unknown),
            Ok(Err(error)) if is_full(&error) => (None, Finding::Full),
            Ok(Err(_)) => (None, Finding::Unknown),
            Err(_) => (None, Finding::LikelyLost),
        };
    let mut findings = vec![failure; count];
    if let Some(session) = &mut session {
        let ask = async {
            for ((link, _), finding) in suspects.iter().zip(&mut findings) {
                *finding = examine(session, link).await.unwrap_or(Finding::Unknown);
            }
        };
        let _ = timeout(server.timeout, ask).await;
    }
    if findings.contains(&Finding::Lost) {
        // The server may have just answered, so give the answer one round to arrive.
        sleep(ROUND).await;
    }
    let mut silent = Vec::new();
    for ((link, heard_in), finding) in suspects.iter().zip(findings) {
        let is_silent = link.heard_in.load(SeqCst) == *heard_in && !link.has_moved.load(SeqCst);
        if finding == Finding::Working {
            link.heard_in.store(pool.round(), SeqCst);
        } else if is_silent && pool.round() - heard_in >= finding.limit() {
            silent.push((link, finding));
        }
    }
    // Terminate the lost sessions, since the server may never notice the loss and would keep their locks. Do so before
    // cutting the links, or the calls that were waiting could fill a pooler with transactions blocked on those locks.
    let lost = silent.iter().filter(|(_, finding)| *finding == Finding::Lost);
    let script: String = lost.filter_map(|(link, _)| termination(link)).collect();
    if let Some(mut session) = session {
        let tidy = async {
            if !script.is_empty() {
                let _ = session.ask(&format!("{AS_LOGIN}{script}")).await;
            }
            session.close().await;
        };
        let _ = timeout(ROUND, tidy).await;
    }
    if !silent.is_empty() {
        let count = silent.len();
        tracing::warn!(count, "connections to {} have gone silent, and are closed", server.name);
        pool.retire_idle();
        silent.iter().for_each(|(link, _)| link.cut());
    }
}

async fn examine(session: &mut Session, link: &Link) -> Result<Finding> {
    let (backend, bare) = (*lock(&link.backend), lock(&link.bare_statement).clone());
    let is_ours = match (backend, bare) {
        (Some(backend), _) => format!("pid = {} AND {}", backend.pid, is_still_ours(link, backend)),
        (None, Some(sql)) => {
            let start: String = sql.chars().take(100).collect();
            let hex: String = start.bytes().map(|byte| format!("{byte:02x}")).collect();
            format!("starts_with(query, convert_from(decode('{hex}', 'hex'), 'UTF8'))")
        }
        (None, None) => "false".to_owned(),
    };
    // Where the server hides what a session does, any that is not waiting for its client may be at work.
    let is_hidden = backend.map_or("state = 'disabled'".to_owned(), |Backend { pid, .. }| {
        format!("pid = {pid} AND coalesce(state, 'disabled') = 'disabled'")
    });
    let question = format!(
        "{AS_LOGIN}{}, EXISTS (SELECT FROM pg_catalog.pg_stat_activity WHERE pid <> pg_backend_pid() \
         AND ({is_ours} AND state NOT LIKE 'idle%' OR {is_hidden}) \
         AND coalesce(wait_event_type, '') <> 'Client')",
        select_backend!(),
    );
    let answer = session.ask(&question).await?;
    let asked = Backend::read(&answer).map_or(f64::NAN, |asked| asked.server_start);
    Ok(match backend {
        Some(backend) if !(-ROUNDING..ROUNDING).contains(&(asked - backend.server_start)) => {
            Finding::Unknown
        }
        _ if column(&answer, 3) == Some("t") => Finding::Working,
        Some(_) => Finding::Lost,
        None => Finding::LikelyLost,
    })
}

/// A SQL condition on the `pg_stat_activity` row of `backend`'s process id: the session still serves `link`.
fn is_still_ours(link: &Link, backend: Backend) -> String {
    let start = if link.is_behind_pooler() { "xact_start" } else { "backend_start" };
    format!("pg_catalog.date_part('epoch', {start}) <= {}", backend.ours_at + ROUNDING)
}

/// The SQL that terminates the link's session. `None` if the session is unknown, or is behind a pooler in session mode,
/// where nothing shows whether it has gone to another client.
fn termination(link: &Link) -> Option<String> {
    let backend = (*lock(&link.backend))
        .filter(|_| link.is_direct.load(SeqCst) || link.is_behind_pooler())?;
    Some(format!(
        "SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity \
         WHERE pid = {} AND pid <> pg_backend_pid() AND {};",
        backend.pid,
        is_still_ours(link, backend)
    ))
}
