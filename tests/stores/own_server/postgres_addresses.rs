//! Connection strings, and which server they lead to.

use lily_tests::stores::{PASSWORD, Proxy, Server, Store, free_port};
use lily_tests::{ms, until};

use crate::common::{never, postgres, text, try_postgres, within};

const HAS_TLS: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

async fn refusal(url: &str) -> String {
    try_postgres(url, |_| {}).await.unwrap_err().to_string()
}

#[tokio::test]
#[ignore = "needs PostgreSQL's program"]
async fn it_takes_what_psql_takes() {
    let server = Server::own(Store::Postgres, true).await;
    let (port, folder, root) = (server.port(), server.folder().display(), server.ca_file());
    let root = root.display();
    let socket = format!("host={folder} port={port} user=lily dbname=postgres sslmode=require");
    let role = r#"CREATE ROLE "me@corp" LOGIN PASSWORD 'two '' words'"#;
    postgres(&socket, 1).await.execute(&never(), role, &[]).await.unwrap();

    let login = format!("lily:{PASSWORD}");
    for (url, user, has_tls) in [
        (socket, "lily", false),
        (
            format!("postgresql:///postgres?host={folder}&port={port}&user=me@corp"),
            "me@corp",
            false,
        ),
        (
            format!(
                "postgres://localhost:{port}/postgres?user=me@corp&password=two%20'%20words&sslrootcert={root}"
            ),
            "me@corp",
            true,
        ),
        (
            format!(
                r" host = localhost port={port} user=me@corp password='two \' words' dbname=postgres sslrootcert='{root}' "
            ),
            "me@corp",
            true,
        ),
        (
            format!(
                "postgres://{login}@127.0.0.1:{port}/postgres?sslmode=verify-ca&sslrootcert={root}"
            ),
            "lily",
            true,
        ),
        (
            format!(
                "postgres://{login}@localhost:{port}/postgres?ssl=true&sslrootcert={root}&hostaddr=127.0.0.1\
                 &channel_binding=require&connect_timeout=10&gssencmode=disable&keepalives_count=3&sslsni=1"
            ),
            "lily",
            true,
        ),
    ] {
        let db = try_postgres(&url, |_| {}).await.expect(&url);
        assert_eq!(text(&db, "current_user").await, user);
        assert_eq!(text(&db, HAS_TLS).await, has_tls.to_string(), "{url}");
    }
    let error = refusal(&format!("host=localhost port={port} user= password={PASSWORD}")).await;
    assert!(error.contains("`user` has no value"), "{error}");
    let by_address = format!("postgres://{login}@127.0.0.1:{port}/postgres");
    for (options, why) in [
        (format!("sslmode=verify-full&sslrootcert={root}"), "not valid for name"),
        ("sslmode=verify-ca".to_owned(), "needs `sslrootcert`"),
        ("sslmode=always".to_owned(), "`sslmode` must be one of"),
        ("sslcrl=list.pem".to_owned(), "`sslcrl`"),
    ] {
        let error = refusal(&format!("{by_address}?{options}")).await;
        assert!(error.contains(why) && !error.contains(PASSWORD), "{error}");
    }
}

/// PostgreSQL does this itself from version 17.
#[tokio::test]
#[ignore = "needs PostgreSQL's program"]
async fn direct_tls_reaches_a_server_behind_a_tls_terminator() {
    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::{ServerConfig, crypto::aws_lc_rs};

    let (server, (certificate, key)) =
        (Server::own(Store::Postgres, false).await, lily_tests::certificate());
    let chain = vec![PemObject::from_pem_slice(certificate.as_bytes()).unwrap()];
    let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut tls =
        tls.with_single_cert(chain, PemObject::from_pem_slice(key.as_bytes()).unwrap()).unwrap();
    tls.alpn_protocols = vec![b"postgresql".to_vec()];
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = server.url_at(listener.local_addr().unwrap().port());
    let terminate = async {
        let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(tls));
        let mut client = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
        assert_eq!(client.get_ref().1.alpn_protocol(), Some(&b"postgresql"[..]));
        let mut backend =
            tokio::net::TcpStream::connect(("127.0.0.1", server.port())).await.unwrap();
        tokio::io::copy_bidirectional(&mut client, &mut backend).await
    };
    let url = format!(
        "{url}?sslmode=require&sslnegotiation=direct&sslrootcert={}",
        server.ca_file().display()
    );
    tokio::select! {
        ended = terminate => panic!("{ended:?}"),
        one = async { text(&postgres(&url, 1).await, "1").await } => assert_eq!(one, "1"),
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's program"]
async fn plain_text_goes_only_to_a_private_address_and_never_with_a_ca_file() {
    let server = Server::own(Store::Postgres, false).await;
    let error = try_postgres(&server.url, |config| config.ca_file = Some(server.ca_file())).await;
    assert!(error.unwrap_err().to_string().contains("declines TLS"));
    // It leads to this machine, and is neither a loopback address nor a private one.
    let other = server.url.replace("localhost", "0.0.0.0");
    assert!(refusal(&other).await.contains("sslmode=disable"));
    assert_eq!(
        text(&postgres(&format!("{other}?sslmode=disable"), 1).await, HAS_TLS).await,
        "false"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL's program"]
async fn it_fails_over_between_hosts() {
    let (mut first, second) =
        (Server::own(Store::Postgres, false).await, Server::own(Store::Postgres, false).await);
    let silent = Proxy::start(first.port()).await;
    silent.silence();
    let url = |ports: &[u16], options: &str| {
        let hosts: Vec<_> = ports.iter().map(|port| format!("localhost:{port}")).collect();
        format!("postgres://lily@{}/postgres?{options}", hosts.join(","))
    };
    let is_at = async |db: &lily::postgres::Postgres, server: &Server| {
        let row = db.query_one(&never(), "SELECT inet_server_port()", &[]).await;
        row.is_ok_and(|row| row.get::<_, i32>(0) == i32::from(server.port()))
    };
    let three = url(&[silent.port, free_port(), second.port()], "");
    let db = try_postgres(&three, |config| config.connect_timeout = ms(2000)).await.unwrap();
    assert!(is_at(&db, &second).await);
    within(2, "more connections", crate::common::fill_pool(&db, 4)).await.unwrap();

    // Calls that give up sooner than a silence shows must not each use up an idle connection.
    let proxy = Proxy::start(first.port()).await;
    let two = url(&[proxy.port, second.port()], "");
    let db = try_postgres(&two, |config| config.connect_timeout = ms(1000)).await.unwrap();
    crate::common::fill_pool(&db, 16).await.unwrap();
    proxy.silence();
    let is_over = async || tokio::time::timeout(ms(500), is_at(&db, &second)).await == Ok(true);
    within(5, "the second", until("the second", is_over)).await;

    let both = [first.port(), second.port()];
    let db = postgres(&url(&both, "target_session_attrs=read-write"), 1).await;
    assert!(is_at(&db, &first).await);
    let observer = first.observer().await;
    for demote in ["ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"]
    {
        observer.batch_execute(demote).await.unwrap();
    }
    until("the second", async || {
        let _ = db.execute(&never(), "CREATE TABLE IF NOT EXISTS notes ()", &[]).await;
        is_at(&db, &second).await
    })
    .await;

    let db = postgres(&url(&both, ""), 1).await;
    assert!(is_at(&db, &first).await);
    first.stop();
    until("the second", async || is_at(&db, &second).await).await;
}
