use futures_util::stream;
use lily::prelude::*;
use lily_tests::{Protocol, Reply, Served, app, request};

const BODY: &str = "preamble\r\n--edge\r\n\
    Content-Disposition: form-data; name=\"title\"\r\n\r\nGià\r\n--edg\r\n--edge\r\n\
    content-disposition: form-data; name=\"skipped\"\r\n\r\nunread\r\n--edge\r\n\
    Content-Disposition: form-data; name=\"file\"; filename=\"../../a b.txt\"\r\n\
    Content-Type: text/plain\r\n\r\n\r\n-\r\n--edge--";
const PARTS: &str = "title - - Già\r\n--edg|file a b.txt text/plain \r\n-|";

/// Hands the body on in two chunks, split where the `split` header says.
#[middleware]
struct Split;

impl Middleware for Split {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        let request = exchange.request_mut();
        let offset = request.headers()["split"].to_str()?.parse()?;
        let mut rest = request.bytes().await?;
        request.replace_body(stream::iter([rest.split_to(offset), rest].map(Ok::<_, Error>)));
        Ok(next.run(exchange).await)
    }
}

#[controller]
struct Uploads;

#[controller("/", group = "multipart")]
impl Uploads {
    #[post("/whole")]
    async fn whole(&self, mut form: Multipart) -> Result<String> {
        let mut parts = String::new();
        while let Some(part) = form.next_part().await? {
            if part.name() != Some("skipped") {
                let head = [part.name(), part.file_name(), part.content_type()];
                let head = head.map(|text| text.unwrap_or("-")).join(" ");
                parts += &format!("{head} {}|", part.text().await?);
            }
        }
        Ok(parts)
    }

    #[post("/split")]
    #[middleware(Split)]
    async fn split(&self, form: Multipart) -> Result<String> {
        self.whole(form).await
    }

    #[post("/lenient")]
    async fn lenient(&self, mut form: Multipart) -> Result<Bytes> {
        let mut part = form.next_part().await?.ok_or("no part")?;
        while let Ok(Some(_)) = part.chunk().await {}
        part.bytes().await
    }

    #[post("/streamed")]
    async fn streamed(&self, mut form: Multipart) -> Result<String> {
        let mut length = 0;
        while let Some(mut part) = form.next_part().await? {
            while let Some(chunk) = part.chunk().await? {
                length += chunk.len();
            }
        }
        Ok(length.to_string())
    }
}

fn upload(path: &str) -> lily::http::request::Builder {
    request(&format!("POST {path}"))
        .header("content-type", "Multipart/Form-Data; Boundary=\"edge\"")
}

fn parts(count: usize, content: &str) -> String {
    let part = format!("--edge\r\ncontent-disposition: form-data; name=a\r\n\r\n{content}\r\n");
    part.repeat(count) + "--edge--\r\n"
}

#[tokio::test]
async fn an_upload_gives_the_same_parts_wherever_it_is_split_and_400_wherever_it_is_cut() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let served = Served::start(protocol, app("multipart")).await;
        let mut client = served.client().await;
        for offset in 0..BODY.len() {
            let reply = client.send(upload("/split").header("split", offset), BODY).await;
            assert_eq!(reply.text().await, PARTS, "split at {offset}");
            client.send(upload("/whole"), &BODY.as_bytes()[..offset]).await.problem(400).await;
        }
        client.send(request("POST /whole"), BODY).await.problem(415).await;
        served.stop().await;
    }
}

#[tokio::test]
async fn a_part_that_was_cut_never_ends_cleanly() {
    let served = Served::start(Protocol::Http1, app("multipart")).await;
    let cut = "--edge\r\ncontent-disposition: form-data; name=a\r\n\r\nthe first half";
    served.client().await.send(upload("/lenient"), cut).await.problem(400).await;
    served.stop().await;
}

#[tokio::test]
async fn a_file_name_has_no_folders_however_its_backslashes_are_sent() {
    let served = Served::start(Protocol::Http1, app("multipart")).await;
    let mut client = served.client().await;
    for (sent, name) in [
        (r"C:\Users\ada\à.txt", "à.txt"),
        (r"C:\\ada\\a.txt", "a.txt"),
        (r#"a\"b"#, "a\"b"),
        (r"a\..", "-"),
    ] {
        let head = format!("content-disposition: form-data; name=\"f\"; filename=\"{sent}\"");
        let body = format!("--edge\r\n{head}\r\n\r\nx\r\n--edge--");
        assert_eq!(
            client.send(upload("/whole"), body).await.text().await,
            format!("f {name} - x|")
        );
    }
    served.stop().await;
}

#[tokio::test]
async fn an_upload_is_held_to_its_limits() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let limits = |s: &mut lily::Settings| {
            (s.request.body_limit, s.request.upload_limit) = (100_000, 8_000_000)
        };
        let served = Served::start(protocol, app("multipart").settings(limits)).await;
        let send = async |path, body: String| -> (Reply, _) {
            let mut client = served.client().await;
            (client.send(upload(path), body).await, client)
        };
        let large = "x".repeat(60_000);
        assert_eq!(send("/streamed", parts(100, &large)).await.0.text().await, "6000000");
        assert_eq!(send("/streamed", parts(1000, "x")).await.0.text().await, "1000");
        send("/whole", parts(2, &large)).await.0.problem(413).await;
        send("/streamed", parts(150, &large)).await.0.problem(413).await;
        let problem = send("/streamed", parts(100_000, "")).await.0.problem(413).await;
        assert_eq!(problem["detail"], "The form has more than 1000 parts.");
        served.stop().await;
    }
}

#[tokio::test]
async fn the_parser_has_no_size_limit_below_the_upload_limit() {
    let limit = |s: &mut lily::Settings| s.request.upload_limit = 30_000_000;
    let served = Served::start(Protocol::Http1, app("multipart").settings(limit)).await;
    let mut client = served.client().await;
    let reply = client.send(upload("/streamed"), parts(2, &"x".repeat(10_000_000))).await;
    assert_eq!(reply.text().await, "20000000");
    served.stop().await;
}

#[tokio::test]
async fn an_endless_preamble_or_part_head_is_refused_before_the_body_ends() {
    let served = Served::start(Protocol::Http1, app("multipart")).await;
    for start in ["", "--edge\r\nx: "] {
        let mut raw = served.raw().await;
        raw.send("POST /streamed HTTP/1.1\r\nhost: a\r\ncontent-length: 9000000\r\n").await;
        raw.send(format!("content-type: multipart/form-data; boundary=edge\r\n\r\n{start}")).await;
        assert!(raw.send("x".repeat(300_000)).await.until("\r\n").await.contains(" 400 "));
    }
    served.stop().await;
}
