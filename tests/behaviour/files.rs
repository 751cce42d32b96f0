#![cfg(unix)]

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use lily::http::HeaderValue;
use lily::http::header::CONTENT_SECURITY_POLICY;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, request, until};
use tempfile::TempDir;
use tower_http::set_header::SetResponseHeaderLayer;

#[controller]
struct Reports(Arc<PathBuf>);

#[controller("/", group = "files")]
impl Reports {
    #[get("/site/api")]
    async fn api(&self, cancellation: ExecutionCancellation) -> String {
        cancellation.remaining().unwrap().as_secs().to_string()
    }

    #[get("/report")]
    async fn report(&self, cancellation: ExecutionCancellation) -> Result<Download> {
        assert!(cancellation.remaining().unwrap() > Duration::from_secs(3000));
        Ok(Download::new(self.0.join("secret.txt")).save_as("Già \"1\"\r\nx: y.csv"))
    }

    #[get("/upload")]
    async fn upload(&self, request: &Request) -> Result<Response> {
        let mut response =
            Download::new(self.0.join(request.uri().query().unwrap())).into_response()?;
        if let Some(stored_type) = request.headers().get("x-type") {
            response.headers_mut().insert("content-type", stored_type.clone());
        }
        Ok(response)
    }

    #[get("/own-page")]
    async fn own_page(&self) -> Download {
        Download::new(self.0.join("public/index.html")).allow_scripts()
    }

    #[get("/absent")]
    async fn absent(&self) -> Download {
        Download::new(self.0.join("absent"))
    }
}

fn large() -> Vec<u8> {
    (0..1_000_003_u32).map(|number| (number % 251) as u8).collect()
}

async fn start(protocol: Protocol, configure: impl FnOnce(Folder) -> Folder) -> (Served, TempDir) {
    let outside = tempfile::tempdir().unwrap();
    let at = |name: &str| outside.path().join(name);
    for (name, content) in [
        ("secret.txt", &b"secret"[..]),
        ("public/.env", b"secret"),
        ("public/.git/config", b"secret"),
        ("public/index.html", b"home"),
        ("public/docs/index.html", b"docs"),
        ("public/bare/a b%.js", b"0123456789"),
        ("public/empty.txt", b""),
        ("public/large.bin", &large()),
    ] {
        fs::create_dir_all(at(name).parent().unwrap()).unwrap();
        fs::write(at(name), content).unwrap();
    }
    for (link, target) in
        [("out", "../secret.txt"), ("up", ".."), ("env", ".env"), ("home.html", "index.html")]
    {
        symlink(target, at("public").join(link)).unwrap();
    }
    let builder = app("files").instance(Arc::new(outside.path().to_owned()));
    (
        Served::start(protocol, builder.files("/site", configure(Folder::new(at("public"))))).await,
        outside,
    )
}

const SCRIPT: &str = "/site/bare/a%20b%25.js";

#[tokio::test]
async fn a_folder_serves_its_files_and_leaves_actions_their_paths() {
    for protocol in Protocol::ALL {
        let (served, _folder) =
            start(protocol, |folder| folder.max_age(Duration::from_secs(60))).await;
        let mut client = served.client().await;
        for (path, media_type, caching, text) in [
            ("/site/", "text/html", "no-cache", "home"),
            ("/site/home.html", "text/html", "no-cache", "home"),
            ("/site/docs/?a", "text/html", "no-cache", "docs"),
            ("/site/empty.txt", "text/plain", "private, max-age=60", ""),
            (SCRIPT, "text/javascript", "private, max-age=60", "0123456789"),
        ] {
            let reply = client.call(&format!("GET {path}")).await;
            assert_eq!(
                reply.header("content-type"),
                Some(&*format!("{media_type}; charset=utf-8")),
                "{path}"
            );
            assert_eq!(reply.header("cache-control"), Some(caching));
            assert_eq!(reply.text().await, text);
        }
        assert!(client.call("GET /site/large.bin").await.read().await == (large(), true));
        let reply = client.call("HEAD /site/large.bin").await;
        assert_eq!(reply.header("content-length"), Some("1000003"));
        assert_eq!(reply.text().await, "");
        assert_eq!(client.call("GET /site/docs?a").await.header("location"), Some("./docs/?a"));
        assert_eq!(client.call("GET /site").await.header("location"), Some("./site/"));
        assert!(served.fetch("GET /site/api").await.1.parse::<u32>().unwrap() <= 30);
        client.call("POST /site/index.html").await.problem(405).await;
        served.stop().await;
    }
}

#[tokio::test]
async fn nothing_outside_the_folder_and_no_dotfile_is_served() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (served, outside) = start(protocol, |folder| folder).await;
        let absolute = outside.path().join("secret.txt").display().to_string();
        let paths = "../secret.txt %2e%2e/secret.txt ..%2fsecret.txt ..%5csecret.txt %252e%252e/secret.txt \
            docs/../../secret.txt .env %2eenv .git/config docs/..%2f.env out up/secret.txt env bare/ \
            docs%2Findex.html docs//index.html ./index.html index.html%00 index.html/x";
        for path in paths.split(' ').chain(
            [&absolute, &absolute.replace('/', "%2F"), &"x".repeat(5000)].map(String::as_str),
        ) {
            let (status, text) = served.fetch(&format!("GET /site/{path}")).await;
            assert!(
                matches!(status, 400 | 404) && !text.contains("secret"),
                "{path}: {status} {text}"
            );
        }
        assert_eq!(served.fetch("GET /site/%ff").await.0, 400);
        served.stop().await;
    }
}

#[tokio::test]
async fn a_range_gets_its_bytes() {
    let (served, _folder) = start(Protocol::Http1, |folder| folder).await;
    let mut client = served.client().await;
    for (range, content_range, text) in [
        ("bytes=2-4", Some("bytes 2-4/10"), "234"),
        ("bytes=7-", Some("bytes 7-9/10"), "789"),
        ("bytes=-2", Some("bytes 8-9/10"), "89"),
        ("bytes=8-99", Some("bytes 8-9/10"), "89"),
        ("bytes=-99", Some("bytes 0-9/10"), "0123456789"),
        ("bytes=0-1,4-5", None, "0123456789"),
        ("lines=1-2", None, "0123456789"),
    ] {
        let reply = client.get_with(SCRIPT, "range", range).await;
        assert_eq!(reply.status(), if content_range.is_some() { 206 } else { 200 }, "{range}");
        assert_eq!(reply.header("content-range"), content_range);
        assert_eq!(reply.text().await, text);
    }
    let reply = client.get_with(SCRIPT, "range", "bytes=10-").await;
    assert_eq!(reply.header("content-range"), Some("bytes */10"));
    reply.problem(416).await;
    let (bytes, _) =
        client.get_with("/site/large.bin", "range", "bytes=5-700000").await.read().await;
    assert!(bytes == large()[5..=700_000]);
    served.stop().await;
}

#[tokio::test]
async fn conditions_are_held_against_the_file_as_it_is_now() {
    let (served, outside) = start(Protocol::Http1, |folder| folder).await;
    let mut client = served.client().await;
    let first = client.call(&format!("HEAD {SCRIPT}")).await;
    let (tag, date) = (first.header("etag").unwrap(), first.header("last-modified").unwrap());
    let mut status = async |name: &str, value: &str| {
        let head =
            request(&format!("GET {SCRIPT}")).header(name, value).header("range", "bytes=0-0");
        let reply = client.send(head, "").await;
        (reply.status().as_u16(), reply.read().await).0
    };
    assert_eq!(status("if-none-match", &format!("\"other\", W/{tag}")).await, 304);
    assert_eq!(status("if-modified-since", date).await, 304);
    assert_eq!(status("if-range", tag).await, 206);
    assert_eq!(status("if-range", date).await, 206);
    assert_eq!(status("if-range", "Fri, 01 Jan 2100 00:00:00 GMT").await, 200);
    assert_eq!(status("if-match", tag).await, 206);
    fs::write(outside.path().join("public/bare/a b%.js"), "changed").unwrap();
    assert_eq!(status("if-none-match", tag).await, 206);
    assert_eq!(status("if-range", tag).await, 200);
    assert_eq!(status("if-match", tag).await, 412);
    served.stop().await;
}

#[tokio::test]
async fn the_fallback_is_for_pages_only() {
    let (served, _folder) = start(Protocol::Http1, |folder| folder.fallback("index.html")).await;
    let mut client = served.client().await;
    assert_eq!(
        client.get_with("/site/orders/7", "accept", "text/html,*/*").await.text().await,
        "home"
    );
    client.get_with("/site/old.js", "accept", "*/*").await.problem(404).await;
    client.get_with("/elsewhere", "accept", "text/html").await.problem(404).await;
    served.stop().await;
}

#[tokio::test]
async fn a_download_has_its_own_deadline_and_its_name_stays_data() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (served, _folder) = start(protocol, |folder| folder).await;
        let mut client = served.client().await;
        let reply = client.get_with("/report", "range", "bytes=1-").await;
        let name = "attachment; filename=\"Gi_ _1___x_ y.csv\"; filename*=UTF-8''Gi%C3%A0%20%221%22%0D%0Ax%3A%20y.csv";
        assert_eq!(reply.header("content-disposition"), Some(name));
        assert_eq!(reply.header("content-type"), Some("text/csv; charset=utf-8"));
        assert_eq!(reply.text().await, "ecret");
        client.call("GET /absent").await.problem(404).await;
        served.stop().await;
    }
}

#[tokio::test]
async fn a_file_that_shrinks_while_it_is_sent_is_visibly_cut() {
    let (served, outside) = start(Protocol::Http2, |folder| folder).await;
    let mut client = served.client().await;
    let reply = client.call("GET /site/large.bin").await;
    fs::write(outside.path().join("public/large.bin"), "").unwrap();
    assert!(!reply.read().await.1);
    served.stop().await;
}

#[tokio::test]
async fn a_file_is_cut_if_it_is_overwritten_while_it_is_sent_and_whole_after_any_other_change() {
    let (served, outside) = start(Protocol::Http2, |folder| folder).await;
    let (mut client, path) = (served.client().await, outside.path().join("public/large.bin"));
    for change in ["overwrite", "append", "remove"] {
        fs::write(&path, large()).unwrap();
        let reply = client.call("GET /site/large.bin").await;
        let mut options = fs::File::options();
        match change {
            "overwrite" => {
                options.write(true).open(&path).unwrap().write_all(&vec![7; large().len()])
            }
            "append" => options.append(true).open(&path).unwrap().write_all(b"more"),
            _ => fs::remove_file(&path),
        }
        .unwrap();
        let (bytes, is_whole) = reply.read().await;
        assert_eq!((is_whole, bytes == large()), (change != "overwrite", change != "overwrite"));
    }
    served.stop().await;
}

#[guard]
struct Nobody;

impl Guard for Nobody {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Err(Error::unauthorized("No."))
    }
}

#[tokio::test]
async fn only_a_public_folder_skips_the_apps_guards() {
    let builder = app("routing").guard::<Nobody>().files("/own", Folder::new("."));
    let served =
        Served::start(Protocol::Http2, builder.files("/all", Folder::new(".").public())).await;
    let mut client = served.client().await;
    for (line, status) in
        [("GET /own/Cargo.toml", 401), ("GET /all/Cargo.toml", 200), ("GET /files/a", 401)]
    {
        assert_eq!(client.call(line).await.status(), status, "{line}");
    }
    served.stop().await;
}

#[tokio::test]
async fn a_folder_that_cannot_be_served_fails_the_build() {
    for (prefix, folder, cause) in [
        ("/site", Folder::new("absent"), "`absent` is not a folder"),
        ("/site", Folder::new(".").fallback("absent.html"), "`absent.html` is not a file"),
        ("site", Folder::new("."), "is no prefix"),
    ] {
        let error = app("routing").files(prefix, folder).build().await.unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("files.rs:"), "{error}");
    }
}

/// Writes a file as a reproducible build does: always with the same time.
fn deploy(path: &Path, start: &str, size: u64) {
    fs::write(path, start).unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.set_len(size).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(1)).unwrap();
}

async fn header_of(served: &Served, target: &str, name: &str) -> String {
    served.client().await.call(&format!("HEAD {target}")).await.header(name).unwrap().to_owned()
}

async fn status_if(served: &Served, target: &str, condition: &str, value: &str) -> u16 {
    let head = request(&format!("GET {target}")).header(condition, value);
    served.client().await.send(head.header("range", "bytes=0-0"), "").await.status().as_u16()
}

#[tokio::test]
async fn a_new_file_of_the_same_size_and_time_has_a_new_tag() {
    let (served, outside) = start(Protocol::Http1, |folder| folder).await;
    let (path, next) = (outside.path().join("public/index.html"), outside.path().join("next"));
    for size in [3, 1 << 20, 1 << 30] {
        deploy(&path, "old", size);
        let tag = header_of(&served, "/site/", "etag").await;
        assert_eq!(status_if(&served, "/site/", "if-none-match", &tag).await, 304);
        deploy(&next, "new", size);
        fs::rename(&next, &path).unwrap();
        assert_eq!(status_if(&served, "/site/", "if-none-match", &tag).await, 206, "{size}");
        assert_eq!(status_if(&served, "/site/", "if-range", &tag).await, 200, "{size}");
    }
    served.stop().await;
}

#[tokio::test]
async fn a_file_rewritten_in_place_with_its_old_time_has_a_new_tag_and_date() {
    let (served, outside) = start(Protocol::Http1, |folder| folder).await;
    let path = outside.path().join("public/index.html");
    deploy(&path, "old", 3);
    // Only a file that has been left alone for a while has its tag remembered.
    let written = std::time::Instant::now();
    until("the file to age", async || written.elapsed() > Duration::from_millis(2100)).await;
    let tag = header_of(&served, "/site/", "etag").await;
    let date = header_of(&served, "/site/", "last-modified").await;
    deploy(&path, "new", 3);
    assert_eq!(status_if(&served, "/site/", "if-modified-since", &date).await, 206);
    assert_eq!(status_if(&served, "/site/", "if-range", &date).await, 200);
    assert_eq!(status_if(&served, "/site/", "if-none-match", &tag).await, 206);
    served.stop().await;
}

#[tokio::test]
async fn a_rollback_to_an_older_file_is_a_change() {
    let (served, _folder) = start(Protocol::Http1, |folder| folder).await;
    let newer = "Fri, 01 Jan 2100 00:00:00 GMT";
    assert_eq!(status_if(&served, "/site/", "if-modified-since", newer).await, 206);
    served.stop().await;
}

#[tokio::test]
async fn replicas_with_the_same_content_give_the_same_tag() {
    let (one, _folder) = start(Protocol::Http1, |folder| folder).await;
    let (other, outside) = start(Protocol::Http1, |folder| folder).await;
    deploy(&outside.path().join("public/index.html"), "home", 4);
    for target in ["/site/", "/site/large.bin"] {
        assert_eq!(header_of(&one, target, "etag").await, header_of(&other, target, "etag").await);
    }
}

#[tokio::test]
async fn every_spelling_of_a_page_is_checked_each_time() {
    let (served, outside) =
        start(Protocol::Http1, |folder| folder.max_age(Duration::from_secs(60))).await;
    for name in ["a.htm", "b.HTML", "c.xhtml"] {
        fs::write(outside.path().join("public").join(name), "page").unwrap();
        let caching = header_of(&served, &format!("/site/{name}"), "cache-control").await;
        assert_eq!(caching, "no-cache", "{name}");
    }
    served.stop().await;
}

#[tokio::test]
async fn a_download_that_could_hold_a_script_is_sandboxed() {
    let (served, outside) = start(Protocol::Http1, |folder| folder).await;
    let mut client = served.client().await;
    for (name, stored_type, is_sandboxed) in [
        ("a.html", None, true),
        ("a.SVG", None, true),
        ("a.xml", None, true),
        ("a.xhtml", None, true),
        ("a.png", Some("text/html"), true),
        ("a.png", Some("image/png;a=b, text/html"), true),
        ("a", Some("application/pdf"), false),
        ("a.pdf", None, false),
        ("a.png", None, false),
        ("a.mp4", None, false),
    ] {
        fs::write(outside.path().join(name), "content").unwrap();
        let head = request(&format!("GET /upload?{name}"));
        let head = stored_type.into_iter().fold(head, |head, kind| head.header("x-type", kind));
        let reply = client.send(head, "").await;
        let policy = reply.header("content-security-policy");
        assert_eq!(policy, is_sandboxed.then_some("sandbox"), "{name} {stored_type:?}");
        assert_eq!(reply.header("content-disposition"), None);
        assert_eq!(reply.text().await, "content");
    }
    let own = client.call("GET /own-page").await;
    assert_eq!((own.status().as_u16(), own.header("content-security-policy")), (200, None));
    served.stop().await;
}

#[tokio::test]
async fn a_policy_for_the_whole_app_does_not_replace_the_sandbox() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.html"), "content").unwrap();
    let policy = SetResponseHeaderLayer::overriding(
        CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("script-src 'self'"),
    );
    let builder = app("files").instance(Arc::new(folder.path().to_owned())).layer(policy);
    let served = Served::start(Protocol::Http1, builder).await;
    let reply = served.client().await.call("GET /upload?a.html").await;
    let policies: Vec<_> = reply.headers().get_all(CONTENT_SECURITY_POLICY).iter().collect();
    assert_eq!(policies, ["script-src 'self'", "sandbox"]);
    served.stop().await;
}

#[tokio::test]
async fn a_download_whose_path_climbs_back_is_absent() {
    let (served, _folder) = start(Protocol::Http1, |folder| folder).await;
    assert_eq!(served.fetch("GET /upload?public/./index.html").await.0, 200);
    assert_eq!(served.fetch("GET /upload?public/docs/../../secret.txt").await.0, 404);
    served.stop().await;
}

#[tokio::test]
async fn a_file_that_is_kept_in_memory_follows_each_change_at_once() {
    let (served, outside) = start(Protocol::Http1, |folder| folder).await;
    let (mut client, at) = (served.client().await, |name: &str| outside.path().join(name));
    // Only a file that has not changed for two seconds is kept, by the system's clock.
    tokio::time::sleep(Duration::from_millis(2200)).await;
    let changes: [(_, &dyn Fn() -> std::io::Result<()>, _); 4] = [
        ("/site/index.html", &|| fs::write(at("public/index.html"), "HOME"), Some("HOME")),
        ("/site/empty.txt", &|| fs::remove_file(at("public/empty.txt")), None),
        (
            SCRIPT,
            &|| {
                fs::rename(at("public/bare"), at("bare"))
                    .and_then(|()| symlink("../bare", at("public/bare")))
            },
            None,
        ),
        (
            "/site/docs/index.html",
            &|| fs::rename(at("secret.txt"), at("public/docs/index.html")),
            Some("secret"),
        ),
    ];
    for (path, change, expected) in changes {
        let first = client.call(&format!("GET {path}")).await;
        let (tag, text) = (first.header("etag").unwrap().to_owned(), first.text().await);
        assert_eq!(client.call(&format!("GET {path}")).await.text().await, text);
        assert_eq!(client.get_with(path, "if-none-match", &tag).await.status(), 304);
        change().unwrap();
        let reply = client.get_with(path, "if-none-match", &tag).await;
        let (status, text) = (reply.status().as_u16(), reply.text().await);
        assert_eq!((status != 404).then_some(text.as_str()), expected, "{path}");
    }
}
