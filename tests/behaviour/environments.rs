//! Layered files, profiles, values from files, and tables that are read before `build()`.

use lily::prelude::*;
use lily_tests::app;
use tokio::process::Command;

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// All that the `configured` program prints, in a folder with these files.
async fn run(table: &str, files: Pairs<'_>, variables: Pairs<'_>) -> String {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_configured"));
    let output =
        command.arg(table).current_dir(&folder).envs(variables.to_vec()).output().await.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn a_profile_overrides_the_file_key_by_key_and_must_exist() {
    let files = [
        ("lily.toml", "[shop]\nmotto = 'base'\nport = 1\nadmins = ['a', 'b']\nidleTime = '1s'"),
        (
            "lily.production.toml",
            "\u{feff}[shop]\r\nport = 2\r\nadmins = ['c']\r\nidle_time = '2s'\r\n",
        ),
        ("lily.broken.toml", "shop.port = 'high'"),
    ];
    for (profile, expected) in [
        ("", "admins: [\"a\", \"b\"], motto: \"base\", port: 1"),
        ("production\r", "admins: [\"c\"], motto: \"base\", port: 2"),
        ("production", "idle_time: Some(2s)"),
        ("broken", "`shop.port` (from lily.broken.toml) is wrong"),
        ("staging", "LILY_PROFILE is \"staging\", but there is no lily.staging.toml"),
        ("../x", "no profile's name"),
    ] {
        let printed = run("shop", &files, &[("LILY_PROFILE", profile)]).await;
        assert!(
            printed.contains(expected) && !printed.contains("nothing reads"),
            "{profile}: {printed}"
        );
    }
    let printed =
        run("shop", &files, &[("LILY_PROFILE", "production"), ("LILY__SHOP__PORT", "3")]).await;
    assert!(printed.contains("port: 3"), "{printed}");
}

#[tokio::test]
async fn any_key_can_come_from_a_file_unless_one_is_really_named_so() {
    let files = [
        ("text", "\u{feff}s3cret \r\n"),
        ("lines", "a\nb\n\n"),
        ("number", "7\n"),
        ("time", "9s"),
        ("empty", "\n"),
    ];
    let url = ("LILY__VAULT__URL", "u");
    let rows: &[(&str, Pairs<'_>, &str)] = &[
        ("vault", &[("LILY__VAULT__URL_FILE", "text")], "url: \"s3cret \""),
        (
            "vault",
            &[("lily__vault__url_file", "lines"), ("LILY__VAULT__PIN_FILE", "number")],
            "url: \"a\\nb\\n\", pin: Some(7)",
        ),
        ("vault", &[url, ("LILY__VAULT__CA_FILE", "text")], "ca: None, ca_file: Some(\"text\")"),
        (
            "vault",
            &[("LILY__VAULT__URL_FILE", "number"), ("LILY__VAULT__CA_FILE", "absent")],
            "ca: None, ca_file: Some(\"absent\")",
        ),
        ("vault", &[url, ("LILY__VAULT__CA_FILE_FILE", "number")], "ca_file: Some(\"7\")"),
        (
            "vault",
            &[url, ("LILY__VAULT__URL_FILE", "text")],
            "LILY__VAULT__URL and LILY__VAULT__URL_FILE are both set",
        ),
        (
            "vault",
            &[("LILY__VAULT__URL_FILE", "absent")],
            "cannot read the file that LILY__VAULT__URL_FILE names",
        ),
        ("vault", &[("LILY__VAULT__URL_FILE", "empty")], "it is empty"),
        (
            "vault",
            &[url, ("LILY__VAULT__PIN_FILE", "time")],
            "(from the file that LILY__VAULT__PIN_FILE names) is wrong",
        ),
        ("vault", &[url, ("LILY__VAULT__PEN_FILE", "number")], "unknown field `pen_file`"),
        ("shop", &[("LILY__SHOP__MOTTO_FILE", "text")], "motto: \"s3cret \""),
        ("shop", &[("LILY__SHOP__IDLE_TIME_FILE", "time")], "idle_time: Some(9s)"),
        ("shop", &[("LILY__SHOP__LOG_FILE", "absent")], "nothing reads `shop.log_file`"),
        ("shop", &[("LILY__REQUEST__TIMEOUT_FILE", "time")], "} 9s "),
        ("depot", &[("LILY__DEPOT__DB__POOL_FILE", "number")], "pool: Some(7)"),
        ("depot", &[("LILY__DEPOT__RATES__BIG_FILE", "3")], "{\"big_file\": 3}"),
    ];
    for (table, variables, expected) in rows {
        let printed = run(table, &files, variables).await;
        assert!(printed.contains(expected), "{variables:?}: {printed}");
    }
}

#[config("web")]
#[derive(Debug, serde::Deserialize)]
struct WebConfig {
    origins: Vec<String>,
    name: String,
}

#[tokio::test]
async fn later_files_win_and_a_table_is_read_before_the_build() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [base, site] = ["base.toml", "site.toml"].map(|name| folder.path().join(name));
    std::fs::write(&base, "request.timeout = '7s'\n[web]\nname = 'base'\norigins = []")?;
    std::fs::write(&site, "web.origins = ['https://shop.example']")?;
    let builder = app("routing").config_file(&base).config_file(&site);
    let container = Container::builder().group("routing").config_file(&base).config_file(&site);
    let early = container.config::<WebConfig>()?;
    let container = container.build().await?;
    let borrowing = app("routing").container(container.clone());
    for web in [builder.config::<WebConfig>()?, early, borrowing.config()?] {
        assert_eq!((&*web.name, &*web.origins[0]), ("base", "https://shop.example"));
    }
    let borrowing = borrowing.build().await?;
    assert!(borrowing.routes().iter().any(|route| route.timeout.as_secs() == 7));
    container.close().await?;

    let error = app("routing").config_file(&site).config::<WebConfig>().unwrap_err().to_string();
    assert!(
        error.contains("`web.name` is missing") && error.contains("environments.rs"),
        "{error}"
    );
    assert!(builder.config::<String>().unwrap_err().to_string().contains("is no table"));
    let fake = WebConfig { origins: Vec::new(), name: "fake".to_owned() };
    assert_eq!(builder.instance(Arc::new(fake)).config::<WebConfig>()?.name, "fake");
    Ok(())
}
