//! Opens connections to the first suitable host in the URL, and sends cancel requests.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lily::database::Monitor;
use lily::{Error, Result, database};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_postgres::error::{DbError, SqlState};

use super::conninfo::ConnInfo;
use super::endpoint::{Dialer, Endpoint};
use super::link::{Backend, Link, column, select_backend};
use super::session::{Session, closed};
use super::wire::{Negotiated, Wire};
use super::{PostgresConfig, pooler};
use crate::support::sync::lock;

/// For how long a host that gave no answer is tried last.
const PENALTY: Duration = Duration::from_secs(30);
const PROBE_LIFE: Duration = Duration::from_secs(600);
const CANCEL_REQUEST: [u8; 4] = [4, 210, 22, 46];

const INTRODUCTION: &str = concat!(
    select_backend!(),
    ", pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('transaction_read_only')"
);

/// `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

const ROLES: [(&str, &[Role]); 6] = [
    ("any", &[Role::Any]),
    ("read-write", &[Role::ReadWrite]),
    ("read-only", &[Role::ReadOnly]),
    ("primary", &[Role::Primary]),
    ("standby", &[Role::Standby]),
    ("prefer-standby", &[Role::Standby, Role::Any]),
];

pub(super) struct Server {
    pub(super) name: String,
    pub(super) timeout: Duration,
    pub(super) monitor: Arc<Monitor>,
    login: tokio_postgres::Config,
    dialer: Dialer,
    hosts: Vec<Endpoint>,
    is_shuffled: bool,
    /// The acceptable roles, in order of preference. Each is tried with every host before the next.
    roles: &'static [Role],
    /// The hosts and addresses that gave no answer, and when.
    silent: Mutex<Vec<(Endpoint, Instant)>>,
    /// For each pooler: whether it is in session mode, and when to probe that again. The lock is held during a probe,
    /// so only one runs at a time.
    poolers: tokio::sync::Mutex<Vec<(Endpoint, bool, Instant)>>,
}

impl Server {
    pub(super) fn new(config: &PostgresConfig) -> Result<Self> {
        let mut info = ConnInfo::parse(&config.url)?;
        let (hosts, login) = (Endpoint::list(&mut info)?, login(&mut info)?);
        let names: Vec<_> = hosts.iter().map(Endpoint::to_string).collect();
        let database = login.get_dbname().or(login.get_user()).unwrap_or_default();
        let timeout = info.number("connect_timeout")?;
        let order = info.choice("load_balance_hosts", &[("disable", false), ("random", true)])?;
        let size = Some(config.pool_size.get());
        let server = Self {
            name: format!("PostgreSQL at {}", names.join(", ")),
            timeout: timeout.map_or(config.connect_timeout, |it| Duration::from_secs(it.into())),
            monitor: Monitor::new("postgresql", &hosts[0].host, hosts[0].port, database, size),
            dialer: Dialer::new(&mut info, config)?,
            is_shuffled: order.unwrap_or(false),
            roles: info.choice("target_session_attrs", &ROLES)?.unwrap_or(&[Role::Any]),
            login,
            hosts,
            silent: Mutex::default(),
            poolers: Default::default(),
        };
        info.finish().map(|()| server)
    }

    /// Tries each address of each host in turn, each for up to `connect_timeout`.
    pub(super) async fn connect(&self) -> Result<Session> {
        let mut failure = closed();
        for role in self.roles {
            for host in self.in_order(self.hosts.clone()) {
                let resolve = async { Ok(host.resolve().await?) };
                let addresses = self.in_time(&host, resolve).await.unwrap_or_else(|error| {
                    failure = error;
                    Vec::new()
                });
                for (index, address) in self.in_order(addresses).iter().enumerate() {
                    match self.connect_to(address, *role).await {
                        Ok(session) => return Ok(session),
                        // Keep the earlier error: a name's second address is often one on which nothing listens.
                        Err(error) if index > 0 && is_os_error(&error) => {}
                        Err(error) => failure = error,
                    }
                }
            }
        }
        let error = database::unreachable(&self.name, failure.to_string());
        if is_full(&failure) {
            let cause = Full(error.to_string());
            return Err(error.with_cause(cause));
        }
        Err(error)
    }

    async fn connect_to(&self, endpoint: &Endpoint, role: Role) -> Result<Session> {
        let introduce = async {
            let mut session = self.sign_in(endpoint).await?;
            Ok((session.ask(INTRODUCTION).await?, session))
        };
        let (answer, mut session) = self.in_time(endpoint, introduce).await?;
        let is_standby = column(&answer, 3) == Some("t");
        let is_read_only = is_standby || column(&answer, 4) == Some("on");
        let fits = match role {
            Role::Any => true,
            Role::ReadWrite | Role::ReadOnly => is_read_only == (role == Role::ReadOnly),
            Role::Primary | Role::Standby => is_standby == (role == Role::Standby),
        };
        if !fits {
            let _ = timeout(self.timeout, session.close()).await;
            return Err(Error::internal("it is not what `target_session_attrs` asks for"));
        }
        let backend = Backend::read(&answer);
        // A server's cancel key begins with the session's process id. A pooler makes up keys of its own.
        let is_direct = (backend.zip(session.link.cancel_key.get()))
            .is_some_and(|(backend, key)| key.starts_with(&backend.pid.to_be_bytes()));
        session.link.is_direct.store(is_direct, SeqCst);
        if is_direct || self.pools_by_session(&mut session).await {
            *lock(&session.link.backend) = backend;
        } else {
            session.link.is_behind_pooler.store(true, SeqCst);
        }
        Ok(session)
    }

    async fn pools_by_session(&self, session: &mut Session) -> bool {
        let endpoint = session.link.endpoint.clone();
        let mut poolers = self.poolers.lock().await;
        let known = poolers.iter().position(|(known, ..)| *known == endpoint);
        let (earlier, due) = known.map(|at| (poolers[at].1, poolers[at].2)).unzip();
        if due.is_some_and(|due| Instant::now() < due) {
            return earlier == Some(true);
        }
        let found = timeout(self.timeout, pooler::keeps_sessions(self, session)).await;
        let found = found.ok().and_then(Result::ok);
        // If the mode is unknown, assume transaction mode: what works there works anywhere.
        let by_session = found.or(earlier).unwrap_or(false);
        poolers.retain(|(known, _, due)| *known != endpoint && due.elapsed() < 6 * PROBE_LIFE);
        let life = if found.is_some() { PROBE_LIFE } else { PENALTY };
        poolers.push((endpoint, by_session, Instant::now() + life));
        by_session
    }

    /// Connects to an endpoint that was resolved. The caller sets the time limit.
    pub(super) async fn sign_in(&self, endpoint: &Endpoint) -> Result<Session> {
        let (socket, binding) = self.dialer.dial(endpoint).await?;
        let link = Arc::new(Link::new(endpoint.clone()));
        let wire = Wire::new(socket, binding, Arc::clone(&link));
        let (client, driver) = self.login.connect_raw(wire, Negotiated).await?;
        Ok(Session { client, driver, link })
    }

    /// Asks the server to cancel what the link is running, and waits until it has read that.
    pub(super) async fn cancel(&self, link: &Link) -> std::io::Result<()> {
        let key = link.cancel_key.get().map_or(&[][..], Vec::as_slice);
        let length = (8 + key.len() as u32).to_be_bytes();
        let (mut socket, _) = self.dialer.dial(&link.endpoint).await?;
        socket.write_all(&[&length, &CANCEL_REQUEST, key].concat()).await?;
        socket.flush().await?;
        // Wait for the peer to close: a pooler discards the cancel request if its sender disconnects first.
        socket.read(&mut [0]).await.map(drop)
    }

    async fn in_time<T>(
        &self,
        endpoint: &Endpoint,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        timeout(self.timeout, work).await.unwrap_or_else(|_| {
            self.note_silent(endpoint);
            Err(Error::internal(format!("no answer in {:?}", self.timeout)))
        })
    }

    pub(super) fn note_silent(&self, endpoint: &Endpoint) {
        let mut silent = lock(&self.silent);
        silent.retain(|(known, _)| known != endpoint);
        silent.push((endpoint.clone(), Instant::now()));
    }

    fn in_order(&self, mut endpoints: Vec<Endpoint>) -> Vec<Endpoint> {
        if self.is_shuffled {
            fastrand::shuffle(&mut endpoints);
        }
        let mut silent = lock(&self.silent);
        silent.retain(|(_, since)| since.elapsed() < PENALTY);
        endpoints.sort_by_key(|it| silent.iter().any(|(silent, _)| it.covers(silent)));
        endpoints
    }
}

fn login(info: &mut ConnInfo) -> Result<tokio_postgres::Config> {
    let mut login = tokio_postgres::Config::new();
    // `Dialer` handles TLS. These settings make the driver skip its own negotiation and call `Negotiated`.
    login.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    info.take("user").map(|user| login.user(user));
    info.take("password").map(|password| login.password(password));
    info.take("dbname").map(|database| login.dbname(database));
    info.take("options").map(|options| login.options(options));
    let fallback = info.take("fallback_application_name");
    info.take("application_name").or(fallback).map(|name| login.application_name(name));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    info.choice("channel_binding", &bindings)?.map(|binding| login.channel_binding(binding));
    // Rust's text is UTF-8, which is what the driver asks for.
    info.choice("client_encoding", &[("UTF8", ()), ("UTF-8", ()), ("auto", ())])?;
    Ok(login)
}

/// Whether the server was reached, and refused the connection because it has too many.
pub(super) fn is_full(error: &Error) -> bool {
    let code = error.downcast_ref::<DbError>().map(DbError::code);
    code == Some(&SqlState::TOO_MANY_CONNECTIONS) || error.downcast_ref::<Full>().is_some()
}

#[derive(Debug)]
struct Full(String);

impl std::fmt::Display for Full {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Full {}

fn is_os_error(error: &Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.raw_os_error().is_some())
}
