//! Real database servers, each on a free loopback port and in a temporary folder.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use lily::postgres::tokio_postgres::{self, NoTls};
use tempfile::TempDir;

use crate::{certificate, eventually, ms};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

/// The password of the servers that ask for one.
pub const PASSWORD: &str = "s3cr3t-of-the-test";

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// PostgreSQL.
    Postgres,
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
    child: Option<Child>,
    folder: TempDir,
}

impl Server {
    /// The server in `LILY_TEST_POSTGRES_URL`, `LILY_TEST_MONGODB_URL` or `LILY_TEST_REDIS_URL`, or else
    /// a new one.
    pub async fn any(store: Store) -> Self {
        let name = match store {
            Store::Postgres => "POSTGRES",
            Store::Mongo => "MONGODB",
            Store::Redis => "REDIS",
        };
        let Ok(url) = std::env::var(format!("LILY_TEST_{name}_URL")) else {
            return Self::own(store, false).await;
        };
        if store == Store::Redis {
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
        let port = free_port();
        let url = match (store, is_tls) {
            (Store::Postgres, _) => format!("postgres://lily:{PASSWORD}@localhost:{port}/postgres"),
            (Store::Mongo, _) => format!("mongodb://localhost:{port}/lily"),
            (Store::Redis, false) => format!("redis://:{PASSWORD}@localhost:{port}"),
            (Store::Redis, true) => format!("rediss://:{PASSWORD}@localhost:{port}"),
        };
        let own = Own { store, port, is_tls, child: None, folder: TempDir::new().unwrap() };
        own.prepare();
        let mut server = Self { url, own: Some(own) };
        server.start().await;
        server
    }

    /// The certificate of a server with TLS.
    pub fn ca_file(&self) -> PathBuf {
        self.own.as_ref().unwrap().folder.path().join("cert.pem")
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
                if log.contains("ready to accept connections")
                    || log.contains("waiting for connections")
                {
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
            ("hba.conf", hba),
        ];
        let paths = files.map(|(name, text)| {
            let path = self.folder.path().join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
            path
        });
        if self.store != Store::Postgres {
            return;
        }
        if self.folder.path().metadata().unwrap().uid() == 0 {
            for path in paths.iter().map(PathBuf::as_path).chain([self.folder.path()]) {
                chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        let arguments = "-D data -U lily --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N";
        let output = self.program("initdb", arguments).output();
        let output = output.expect("`tests/run` installs the servers");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn command(&self) -> Command {
        let (port, folder) = (self.port, self.folder.path().display());
        let (program, plain, tls) = match self.store {
            Store::Postgres => (
                "postgres",
                format!(
                    "-D data -p {port} -h 127.0.0.1 -k {folder} -F --hba_file={folder}/hba.conf"
                ),
                "--ssl=on --ssl_cert_file=../cert.pem --ssl_key_file=../key.pem".to_owned(),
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
                format!("--port {port} --bind 127.0.0.1 --requirepass {PASSWORD}"),
                format!(
                    "--port 0 --tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem \
                     --tls-auth-clients no"
                ),
            ),
        };
        self.program(program, &if self.is_tls { format!("{plain} {tls}") } else { plain })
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
        let Some(mut child) = self.child.take() else { return };
        // PostgreSQL's own processes would outlive a kill.
        let signal = if self.store == Store::Postgres { "QUIT" } else { "KILL" };
        let kill = format!("kill -s {signal} {}", child.id());
        let _ = Command::new("sh").args(["-c", &kill]).status();
        let _ = child.wait();
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        self.stop();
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
