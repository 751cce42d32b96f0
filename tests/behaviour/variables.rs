//! Settings that come from environment variables.

use lily_tests::nested::{Catalogue, variables};
use tokio::process::Command;

/// What the program printed of the table, and what it logged.
async fn read(
    table: &str,
    file: &str,
    variables: &[(impl AsRef<str>, impl AsRef<str>)],
) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("lily.toml"), file).unwrap();
    let variables =
        variables.iter().map(|(name, value)| (format!("LILY__{}", name.as_ref()), value.as_ref()));
    let mut command = Command::new(env!("CARGO_BIN_EXE_configured"));
    let output = command.arg(table).current_dir(&folder).envs(variables).output().await.unwrap();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// The file, the variables, and a part of what must be printed.
type Row<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a str);

async fn check(rows: &[Row<'_>]) {
    for (file, variables, expected) in rows {
        let (printed, log) = read("shop", file, variables).await;
        assert!(printed.contains(expected), "{file} {variables:?}: {printed}{log}");
    }
}

/// The same for `[depot]`, where the part may also be in the log.
async fn check_depot(rows: &[Row<'_>]) {
    for (file, variables, expected) in rows {
        let (printed, log) = read("depot", &format!("[depot]\n{file}"), variables).await;
        let all = printed + &log;
        assert!(all.contains(expected), "{file} {variables:?}: {all}");
    }
}

#[tokio::test]
async fn a_list_is_read_from_commas_one_item_json_or_indexes() {
    let file = "[shop]\nadmins = ['eve', 'mal']";
    check(&[
        ("", &[("SHOP__ADMINS", "ada,bob")], r#"admins: ["ada", "bob"]"#),
        (file, &[("SHOP__ADMINS", " ada, bob,\r")], r#"admins: ["ada", "bob"]"#),
        (file, &[("SHOP__ADMINS", "ada")], r#"admins: ["ada"]"#),
        (file, &[("SHOP__ADMINS", r#"["a,b", "c"]"#)], r#"admins: ["a,b", "c"]"#),
        (file, &[("SHOP__ADMINS", "[]")], "admins: []"),
        (file, &[("SHOP__ADMINS", "[::1]:80")], r#"admins: ["[::1]:80"]"#),
        (file, &[("SHOP__ADMINS__1", "bob")], r#"admins: ["eve", "bob"]"#),
        (file, &[("SHOP__ADMINS", "a,b"), ("SHOP__ADMINS__2", "c")], r#"["a", "b", "c"]"#),
        (file, &[("SHOP__ADMINS", "a,b"), ("SHOP__ADMINS__0", "c")], r#"["c", "b"]"#),
    ])
    .await;
    let (_, log) = read("shop", "", &[("SHOP__ADMINS", r#"["ada", "bob"#)]).await;
    assert!(log.contains("`shop.admins` (from LILY__SHOP__ADMINS) is wrong"), "{log}");
}

#[tokio::test]
async fn an_empty_variable_is_unset_unless_its_field_is_text() {
    let file = "tls = false\n[request]\ntimeout = '5s'\n[shop]\nport = 80\nworkers = 3\nmotto = 'hi'\nadmins = ['eve']";
    let empty = [
        "SHOP__PORT",
        "SHOP__WORKERS",
        "SHOP__MOTTO",
        "SHOP__ADMINS",
        "SHOP__UPSTREAM",
        "SHOP__BACKEND__KIND",
        "SHOP__IDLE_TIME",
        "REQUEST__TIMEOUT",
        "LOG__ACCESS",
        "TLS__KEY",
    ]
    .map(|name| (name, ""));
    let rest = "backend: None, upstream: None, tuning: Tuning { idle_time: None } }";
    check(&[
        (
            file,
            &empty,
            &format!(r#"admins: ["eve"], motto: "", port: 80, workers: Some(3), {rest} 5s false"#),
        ),
        (
            "",
            &empty,
            &format!(r#"admins: [], motto: "", port: 0, workers: None, {rest} 30s false"#),
        ),
    ])
    .await;
}

#[tokio::test]
async fn text_becomes_what_the_type_asks_for_at_any_depth() {
    let remote = r#"Remote { timeout: 30s, pin: "007" }"#;
    let backend = [
        ("SHOP__BACKEND__KIND", "remote"),
        ("SHOP__BACKEND__TIMEOUT", "30s"),
        ("SHOP__BACKEND__PIN", "007"),
    ];
    check(&[
        ("[shop.backend]\nkind = 'remote'\ntimeout = '30s'\npin = '007'", &[], remote),
        ("", &backend, remote),
        ("[shop]\nidleTime = '1s'", &[("SHOP__IDLE_TIME", "2m")], "idle_time: Some(120s)"),
        ("", &[("SHOP__IDLE_TIME", "2m")], "idle_time: Some(120s)"),
        ("[shop]\nmotto = 7\nport = '80'", &[("LOG__ACCESS", "1")], r#"motto: "7", port: 80"#),
        ("", &[("LOG__ACCESS", "On")], "30s true"),
    ])
    .await;
}

#[tokio::test]
async fn a_wrong_value_is_named_by_its_key_and_never_shown() {
    for (name, value, key) in [
        ("SHOP__UPSTREAM", "postgres//ada:hunter2@db", "shop.upstream"),
        ("SHOP__UPSTREAM", "postgres://ada:hunter2@db:port", "shop.upstream"),
        ("SHOP__BACKEND__KIND", "hunter2", "shop.backend.kind"),
        ("SHOP__IDLE_TIME", "hunter2", "shop.idle"),
        ("SHOP__PORT", "9001", "shop.port"),
    ] {
        let (_, log) = read("shop", "", &[(name, value)]).await;
        assert!(
            log.contains(&format!("`{key}")) && log.contains(&format!("(from LILY__{name})")),
            "{log}"
        );
        assert!(!log.contains("hunter2") && !log.contains("9001"), "{log}");
    }
}

#[tokio::test]
async fn a_misspelt_key_gets_its_warning_beside_a_table_whose_name_begins_alike() {
    let (_, log) = read("shop", "[shop]\nprot = 1\n[shopper]", &[("SHOP__MOTTO", "hi")]).await;
    assert!(log.contains("nothing reads `shop.prot` (from lily.toml)"), "{log}");
    assert_eq!(log.matches("nothing reads").count(), 1, "{log}");
}

#[tokio::test]
async fn any_nested_value_comes_through_the_environment() {
    let mut random = fastrand::Rng::with_seed(13);
    for _ in 0..100 {
        let value = Catalogue::random(&mut random);
        let variables = variables("CATALOGUE", &value, &mut random);
        let (printed, log) = read("catalogue", "", &variables).await;
        assert_eq!(serde_json::from_str(&printed).ok(), Some(value), "{variables:?}: {log}");
    }
}

#[tokio::test]
async fn an_empty_variable_leaves_the_files_value_in_a_flattened_option() {
    let file = "url = 'redis://a'\npool = 5\nttl = '1s'";
    let empty = &[("DEPOT__URL", ""), ("DEPOT__POOL", ""), ("DEPOT__TTL", "")];
    check_depot(&[(file, empty, "fragment: None }), pool: Some(5), ttl: Some(1s)")]).await;
}

#[tokio::test]
async fn empty_text_in_the_file_and_a_space_in_a_variable_are_values() {
    check_depot(&[
        ("password = ''", &[], r#"password: Some("")"#),
        ("open = ''", &[], "`depot.open` (from lily.toml) is wrong"),
        ("open = ''", &[("DEPOT__OPEN", "")], "`depot.open` (from lily.toml) is wrong"),
        ("pool = ''", &[], "`depot.pool` (from lily.toml) is wrong"),
        ("separator = ','", &[("DEPOT__SEPARATOR", " ")], r#"separator: " ""#),
    ])
    .await;
}

#[tokio::test]
async fn a_variable_changes_only_what_it_names() {
    let pool = ("DEPOT__DB__POOL", "5");
    check_depot(&[
        ("", &[("DEPOT__DB", r#"{"ttl":"1s"}"#), pool], "pool: Some(5), ttl: Some(1s)"),
        ("", &[("DEPOT__DB", "x"), pool], "`depot.db` (from LILY__DEPOT__DB) is wrong"),
        ("rates = { ab = 1 }", &[("DEPOT__RATES__A_B", "2")], r#"{"a_b": 2, "ab": 1}"#),
        ("rates = { aB = 1 }", &[("DEPOT__RATES__A_B", "2")], r#"{"aB": 2}"#),
        ("rates = { a-b = 1 }", &[("DEPOT__RATES__A_B", "2")], r#"{"a-b": 2}"#),
    ])
    .await;
}

#[tokio::test]
async fn a_variable_chooses_the_variant_of_an_enum() {
    let (file, size) = ("cache = { ttl = '5s' }", ("DEPOT__CACHE__LRU__SIZE", "3"));
    check_depot(&[
        ("", &[("DEPOT__CACHE", r#"{"ttl":"1m"}"#)], "Ttl(60s)"),
        (file, &[size], "Lru { size: 3 }"),
        (file, &[(size.0, "")], "Ttl(5s)"),
        (file, &[size, ("DEPOT__CACHE__TTL", "1s")], "expected only one of its variants"),
    ])
    .await;
}

#[tokio::test]
async fn a_message_is_whole_and_names_the_right_source() {
    check_depot(&[
        ("", &[("DEPOT__CACHE", "no-ttl")], "expected one of `off`, `ttl`, `lru`"),
        ("pool = 2", &[("DEPOT__NAME", "x")], "length is lower than 2"),
        ("name = 'ab'", &[("DEPOT__NAME", "")], "`depot.name` (from LILY__DEPOT__NAME) is wrong"),
        ("", &[("DEPOT__MAX__ITEMS", "5")], "reads `depot.max` (from LILY__DEPOT__MAX__ITEMS)"),
    ])
    .await;
}
