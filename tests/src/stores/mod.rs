//! Real database servers, each on a free loopback port and in a temporary folder.

mod groups;
mod proxy;

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use lily::postgres::tokio_postgres::{self, NoTls};
use tempfile::TempDir;

pub use self::groups::{Group, redis_command};
pub use self::proxy::Proxy;
use crate::{certificate, eventually, ms};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

/// What each program logs once it listens.
const READY: [&str; 5] = [
    "ready to accept connections",
    "ready for connections",
    "waiting for connections",
    "process up",
    "+monitor master",
];

/// The password of the servers that ask for one.
pub const PASSWORD: &str = "s3cr3t-of-the-test";

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// PostgreSQL.
    Postgres,
    /// MariaDB.
    MySql,
    /// MongoDB.
    Mongo,
    /// Redis.
    Redis,
}

/// A server for one test. One that the test started is stopped when this is dropped.
pub struct Server {
    /// With the password, and a database of the test's own.
    pub url: String,
    own: Option<Own>,
}

struct Own {
    store: Store,
    port: u16,
    is_tls: bool,
    /// More arguments for its program.
    extra: String,
    /// Another program than the store's own, with all its arguments.
    other: Option<(&'static str, &'static str)>,
    child: Option<Child>,
    folder: TempDir,
}

impl Server {
    /// The server in `LILY_TEST_POSTGRES_URL` or its like, or else a new one.
    pub async fn any(store: Store) -> Self {
        let name = match store {
            Store::Postgres => "POSTGRES",
            Store::MySql => "MYSQL",
            Store::Mongo => "MONGODB",
            Store::Redis => "REDIS",
        };
        let Ok(url) = std::env::var(format!("LILY_TEST_{name}_URL")) else {
            return Self::own(store, false).await;
        };
        if matches!(store, Store::MySql | Store::Redis) {
            return Self { url, own: None };
        }
        let database = format!("lily_test_{}", fastrand::u64(..));
        if store == Store::Postgres {
            let create = format!("CREATE DATABASE {database}");
            connect(&url).await.batch_execute(&create).await.unwrap();
        }
        let (address, options) = url.split_once('?').unwrap_or((&url, ""));
        let host: Vec<_> = address.splitn(4, '/').take(3).collect();
        Self { url: format!("{}/{database}?{options}", host.join("/")), own: None }
    }

    /// A new server, which the test may stop. With TLS it takes nothing else.
    pub async fn own(store: Store, is_tls: bool) -> Self {
        Self::stopped(store, is_tls).started().await
    }

    /// A new server, with more arguments for its program.
    pub async fn with(store: Store, arguments: &str) -> Self {
        let mut server = Self::stopped(store, false);
        server.own.as_mut().unwrap().extra = arguments.to_owned();
        server.started().await
    }

    /// A new server with TLS, whose self-signed certificate is an authority too, as `openssl req -x509` makes it.
    pub async fn self_signed(store: Store, arguments: &str) -> Self {
        let mut server = Self::stopped(store, true);
        server.own.as_mut().unwrap().extra = arguments.to_owned();
        let mut parameters = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let key = rcgen::KeyPair::generate().unwrap();
        let (certificate, key) = (parameters.self_signed(&key).unwrap().pem(), key.serialize_pem());
        server.write("both.pem", &format!("{certificate}{key}"));
        server.write("cert.pem", &certificate);
        server.write("key.pem", &key);
        server.started().await
    }

    /// PgBouncer in front of this PostgreSQL, in the `mode` `transaction` or `session`.
    pub async fn pooler(&self, mode: &str, sessions: usize) -> Self {
        let (mut url, port) = (url::Url::parse(&self.url).unwrap(), free_port());
        let folder = TempDir::new().unwrap();
        let (host, user) = (url.host_str().unwrap(), url.username());
        let password = url.password().map_or(String::new(), |it| format!("password={it}"));
        let settings = format!(
            "[databases]\n* = host={host} port={} user={user} {password}\n[pgbouncer]\nauth_type = any\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = {mode}\n\
             default_pool_size = {sessions}\nserver_login_retry = 1\nlog_connections = 0\n",
            url.port().unwrap_or(5432)
        );
        url.set_host(Some("localhost")).unwrap();
        url.set_port(Some(port)).unwrap();
        let other = Some(("pgbouncer", "pgbouncer.ini"));
        let (store, extra) = (Store::Postgres, String::new());
        let own = Own { store, port, is_tls: false, extra, other, child: None, folder };
        own.give_away(&[]);
        let server = Self { url: url.into(), own: Some(own) };
        server.write("pgbouncer.ini", &settings);
        server.started().await
    }

    fn stopped(store: Store, is_tls: bool) -> Self {
        let port = free_port();
        let url = match (store, is_tls) {
            (Store::Postgres, _) => format!("postgres://lily:{PASSWORD}@localhost:{port}/postgres"),
            (Store::MySql, _) => format!("mysql://lily:{PASSWORD}@localhost:{port}/lily"),
            (Store::Mongo, _) => format!("mongodb://localhost:{port}/lily"),
            (Store::Redis, false) => format!("redis://:{PASSWORD}@localhost:{port}"),
            (Store::Redis, true) => format!("rediss://:{PASSWORD}@localhost:{port}"),
        };
        let (extra, folder) = (String::new(), TempDir::new().unwrap());
        let own = Own { store, port, is_tls, extra, other: None, child: None, folder };
        own.prepare();
        Self { url, own: Some(own) }
    }

    async fn started(mut self) -> Self {
        self.start().await;
        self
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder().join(name), text).unwrap();
    }

    /// The port of a server that the test started.
    pub fn port(&self) -> u16 {
        self.own.as_ref().unwrap().port
    }

    /// Its folder, which has PostgreSQL's Unix socket.
    pub fn folder(&self) -> &Path {
        self.own.as_ref().unwrap().folder.path()
    }

    /// Its URL, with another port.
    pub fn url_at(&self, port: u16) -> String {
        self.url.replace(&format!(":{}", self.port()), &format!(":{port}"))
    }

    /// Sends it a signal, such as `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        self.own.as_ref().unwrap().signal(name);
    }

    /// The certificate of a server with TLS.
    pub fn ca_file(&self) -> PathBuf {
        self.folder().join("cert.pem")
    }

    /// Stops it as a crash would.
    pub fn stop(&mut self) {
        self.own.as_mut().unwrap().stop();
    }

    /// Starts it again, with its data and on its port.
    pub async fn start(&mut self) {
        let own = self.own.as_mut().unwrap();
        let path = own.folder.path().join("log");
        let log = File::create(&path).unwrap();
        let mut command = own.command();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = own.child.insert(command.spawn().expect("`tests/run` installs the servers"));
        let ready = async {
            loop {
                let log = fs::read_to_string(&path).unwrap().to_lowercase();
                if READY.iter().any(|line| log.contains(line)) {
                    return;
                }
                assert!(child.try_wait().unwrap().is_none(), "the server ended:\n{log}");
                tokio::time::sleep(ms(20)).await;
            }
        };
        eventually("the server to start", ready).await;
    }

    /// A connection to PostgreSQL that is none of Lily's.
    pub async fn observer(&self) -> tokio_postgres::Client {
        connect(&self.url).await
    }
}

impl Own {
    fn prepare(&self) {
        let (certificate, key) = certificate();
        let hba = if self.is_tls {
            "hostssl all all all scram-sha-256"
        } else {
            "host all all all trust"
        };
        let files = [
            ("both.pem", &*format!("{certificate}{key}")),
            ("cert.pem", &certificate),
            ("key.pem", &key),
            ("password", PASSWORD),
            (
                "init.sql",
                &format!(
                    "CREATE DATABASE IF NOT EXISTS lily;\nCREATE USER IF NOT EXISTS lily IDENTIFIED BY '{PASSWORD}';\n\
                 GRANT ALL ON `lily%`.* TO lily;\nCREATE USER IF NOT EXISTS admin@localhost;\n\
                 GRANT ALL ON *.* TO admin@localhost;\n"
                ),
            ),
            ("hba.conf", &format!("local all all trust\n{hba}")),
        ];
        let paths = files.map(|(name, text)| {
            let path = self.folder.path().join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
            path
        });
        let (program, arguments) = match self.store {
            Store::Postgres => (
                "initdb",
                "-D data -U lily --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N",
            ),
            Store::MySql => (
                "mariadb-install-db",
                "--no-defaults --datadir=./data --tmpdir={folder} --skip-test-db --innodb-log-file-size=4M",
            ),
            Store::Mongo | Store::Redis => return,
        };
        self.give_away(&paths);
        let output = self
            .program(program, &arguments.replace("{folder}", &self.folder.path().to_string_lossy()))
            .output();
        let output = output.expect("`tests/run` installs the servers");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn give_away(&self, files: &[PathBuf]) {
        if self.folder.path().metadata().unwrap().uid() == 0 {
            for path in files.iter().map(PathBuf::as_path).chain([self.folder.path()]) {
                chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
    }

    fn command(&self) -> Command {
        if let Some((program, arguments)) = self.other {
            return self.program(program, arguments);
        }
        let (port, folder) = (self.port, self.folder.path().display());
        let (program, plain, tls) = match self.store {
            Store::Postgres => (
                "postgres",
                format!(
                    "-D data -p {port} -h 127.0.0.1 -k {folder} -F --hba_file={folder}/hba.conf"
                ),
                "--ssl=on --ssl_cert_file=../cert.pem --ssl_key_file=../key.pem".to_owned(),
            ),
            Store::MySql => (
                "mariadbd",
                format!(
                    "--no-defaults --datadir={folder}/data --port={port} --bind-address=127.0.0.1 --socket={folder}/socket \
                     --tmpdir={folder} --init-file={folder}/init.sql --skip-name-resolve --innodb-log-file-size=4M \
                     --innodb-flush-log-at-trx-commit=2 --max-connect-errors=1000000"
                ),
                format!(
                    "--ssl-cert={folder}/cert.pem --ssl-key={folder}/key.pem --require-secure-transport"
                ),
            ),
            Store::Mongo => (
                "mongod",
                format!(
                    "--dbpath . --port {port} --bind_ip 127.0.0.1 --nounixsocket \
                     --wiredTigerCacheSizeGB 0.25 --setParameter enableTestCommands=1"
                ),
                "--tlsMode requireTLS --tlsCertificateKeyFile both.pem --tlsCAFile cert.pem \
                 --tlsAllowConnectionsWithoutCertificates"
                    .to_owned(),
            ),
            Store::Redis => (
                "redis-server",
                format!(
                    "--port {port} --bind 127.0.0.1 --requirepass {PASSWORD} --masterauth {PASSWORD} --repl-diskless-sync-delay 0"
                ),
                format!(
                    "--port 0 --tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem \
                     --tls-auth-clients no"
                ),
            ),
        };
        let tls = if self.is_tls { &tls } else { "" };
        self.program(program, &format!("{plain} {tls} {}", self.extra))
    }

    /// A command that runs in the folder, as its owner.
    fn program(&self, name: &str, arguments: &str) -> Command {
        let (mut command, folder) = (Command::new(name), self.folder.path());
        command.args(arguments.split_whitespace()).current_dir(folder);
        if folder.metadata().unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn stop(&mut self) {
        // PostgreSQL's own processes would outlive a kill.
        let is_postgres = self.store == Store::Postgres && self.other.is_none();
        self.signal(if is_postgres { "QUIT" } else { "KILL" });
        let _ = self.child.take().map(|mut child| child.wait());
    }

    fn signal(&self, name: &str) {
        let Some(child) = &self.child else { return };
        let _ = Command::new("sh").args(["-c", &format!("kill -s {name} {}", child.id())]).status();
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() && self.store != Store::Mongo {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("{}", lines[lines.len().saturating_sub(10)..].join("\n"));
        }
    }
}

/// A loopback port that nothing listens on. It is below those that the system gives to outgoing
/// connections, so that it stays free while its server restarts.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..30_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, driver) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(driver);
    client
}
