use std::sync::mpsc;
use std::time::Duration;

use lily::Settings;
use lily::prelude::*;
use lily_tests::{app, logged, ms};
use serde::Deserialize;

#[config("mail")]
#[derive(Deserialize)]
struct MailConfig {
    relay: String,
    #[serde(default)]
    port: u16,
}

#[config("unneeded")]
#[derive(Deserialize)]
struct Unneeded {
    #[expect(dead_code)]
    required: String,
}

#[controller]
struct Mail(#[expect(dead_code)] Arc<MailConfig>);

#[controller("/", group = "configuration")]
impl Mail {
    #[get("/")]
    async fn index(&self) {}
}

/// Builds a group with this `lily.toml`, and returns the app with the settings that its code saw.
async fn build(group: &str, toml: impl AsRef<[u8]>) -> Result<(App, Settings), String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("lily.toml");
    std::fs::write(&file, toml).unwrap();
    let (sender, seen) = mpsc::channel();
    let builder = app(group)
        .config_file(file)
        .settings(move |settings| sender.send(settings.clone()).unwrap());
    let app = builder.build().await.map_err(|error| error.to_string())?;
    app.close().await.unwrap();
    Ok((app, seen.recv().unwrap()))
}

#[tokio::test]
async fn the_documented_defaults_are_the_defaults() {
    let page = include_str!("../../docs/settings.md");
    let rows = page.lines().filter_map(|line| {
        let mut cells =
            line.strip_prefix("| `")?.split('|').map(|cell| cell.trim_matches([' ', '`']));
        Some((cells.next()?, cells.next()?))
            .filter(|(key, _)| key.contains('.') && !key.starts_with("tls"))
    });
    // These depend on where the app runs.
    let rows = rows.filter(|(key, _)| !["server.buffered_bodies", "shutdown.delay"].contains(key));
    let toml: Vec<_> = rows.map(|(key, default)| format!("{key} = {default}\n")).collect();
    assert_eq!(toml.len(), 31);
    let (documented, actual) = (build("routing", toml.concat()).await, build("routing", "").await);
    assert_eq!(format!("{:?}", documented.unwrap().1), format!("{:?}", actual.unwrap().1));
}

#[tokio::test]
async fn values_are_read_as_people_write_them() {
    let toml = "[request]\ntimeout = \"1m 30s\"\ncooperation = \" 250 ms \"\nbody_limit = \"1.5 kib\"\nupload_limit = 4096\n\
                [server]\nmax_in_flight = \"7\"\nbuffered_bodies = \"2MB\"\n";
    for text in [toml.to_owned(), format!("\u{feff}\r\n{}", toml.replace('\n', "\r\n"))] {
        let (_, Settings { request, server, .. }) = build("routing", text).await.unwrap();
        assert_eq!((request.timeout, request.cooperation), (Duration::from_secs(90), ms(250)));
        assert_eq!((request.body_limit, request.upload_limit), (1536, 4096));
        assert_eq!((server.max_in_flight, server.buffered_bodies), (7, 2_000_000));
    }
}

#[tokio::test]
async fn every_wrong_value_and_unknown_key_is_named_with_its_source() {
    let toml = "[request]\ntimeout = 30\ntimeot = \"1s\"\nbody_limit = \"big\"\n\
                [server]\nmax_in_flight = 0\nmax_connections = -1\nhead_limit = \"1B\"\n[log]\nfilter = \"a=loud\"\n";
    let error = build("routing", toml).await.unwrap_err();
    for (key, cause) in [
        ("request.timeout", "expected a duration such as \"30s\""),
        ("request.timeot", "is not a setting; its table has timeout, "),
        ("request.body_limit", "expected a size"),
        ("server.max_in_flight", "at least 1"),
        ("server.max_connections", "a whole number"),
        ("server.head_limit", "between 1KiB and 16MiB"),
        ("log.filter", "level"),
    ] {
        let line = error
            .lines()
            .find(|line| line.contains(&format!("`{key}`")))
            .unwrap_or_else(|| panic!("{error}"));
        assert!(line.contains(cause) && line.contains("lily.toml"), "{line}");
    }
    assert_eq!(error.lines().count(), 8, "{error}");
}

#[tokio::test]
async fn a_file_that_cannot_be_read_is_named_with_its_cause() {
    for (bytes, cause) in [
        (&b"[request\n"[..], "line 1"),
        (b"\xff\xfe[\0", "UTF-8"),
        (b"request = 5", "expected a table"),
    ] {
        let error = build("routing", bytes).await.unwrap_err();
        assert!(error.contains("lily.toml") && error.contains(cause), "{error}");
    }
    let builder = AppBuilder::from_config().group("routing").config_file("absent.toml");
    let error = builder.build().await.unwrap_err().to_string();
    assert!(error.contains("cannot read absent.toml") && !error.contains("TLS"), "{error}");
}

#[tokio::test]
async fn a_syntax_error_does_not_quote_its_line() {
    let error = build("routing", "[mail]\npassword = hunter2\n").await.unwrap_err();
    assert!(error.contains("line 2, column 12") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn settings_from_code_are_checked_too() {
    let error =
        app("routing").settings(|s| s.request.timeout = Duration::ZERO).build().await.unwrap_err();
    assert!(error.to_string().contains("`request.timeout` (from code)"), "{error}");
    let error = app("routing")
        .settings(|s| s.shutdown.delay = s.shutdown.timeout)
        .build()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("must be shorter than `shutdown.timeout`"), "{error}");

    let unlimited =
        |s: &mut Settings| (s.request.timeout, s.shutdown.timeout) = (Duration::MAX, Duration::MAX);
    let served =
        lily_tests::Served::start(lily_tests::Protocol::Http1, app("routing").settings(unlimited))
            .await;
    assert_eq!(served.fetch("GET /files").await.0, 200);
    served.stop().await;
}

#[tokio::test]
async fn an_applications_table_is_injected_or_fails_the_build() {
    let (app, _) =
        build("configuration", "[mail]\nrelay = \"smtp\"\n[mial]\nport = 1").await.unwrap();
    let config = app.container().get::<MailConfig>().unwrap();
    assert_eq!((config.relay.as_str(), config.port), ("smtp", 0));
    assert!(logged("`mial`")[0].contains("nothing reads"));

    let error = build("configuration", "").await.unwrap_err();
    assert!(
        error.contains("`mail.relay` is missing") && error.contains("LILY__MAIL__RELAY"),
        "{error}"
    );
    let error =
        build("configuration", "[mail]\nrelay = \"smtp\"\nport = \"secret\"").await.unwrap_err();
    assert!(error.contains("`mail.port` (from ") && !error.contains("secret"), "{error}");
}

#[config("sweep")]
#[derive(serde::Deserialize)]
struct SweepConfig {
    every: std::time::Duration,
    retries: Vec<Option<std::time::Duration>>,
}

#[controller]
struct Sweeps(Arc<SweepConfig>);

#[controller(group = "own-durations")]
impl Sweeps {
    #[get("/")]
    async fn show(&self) -> String {
        format!("{:?} {:?}", self.0.every, self.0.retries)
    }
}

#[tokio::test]
async fn an_own_table_takes_durations_as_text_and_warns_of_a_key_that_nothing_reads() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let builder = |text: &str| {
        std::fs::write(file.path(), text).unwrap();
        lily_tests::app("own-durations").config_file(file.path())
    };
    let text = "[sweep]\nevery = '1min 500ms'\nretries = ['1s', '2s']\nevry = 1";
    let served = lily_tests::Served::start(lily_tests::Protocol::Http1, builder(text)).await;
    assert_eq!(served.fetch("GET /").await.1, "60.5s [Some(1s), Some(2s)]");
    assert_eq!(lily_tests::logged("nothing reads `sweep.evry`").len(), 1);
    let error =
        builder("[sweep]\nevery = 'soon'\nretries = []").build().await.unwrap_err().to_string();
    assert!(error.contains("`sweep.every`") && error.contains("a duration such as"), "{error}");
}
