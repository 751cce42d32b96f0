//! The typed multipart form.

use std::path::Path;

use lily::prelude::*;
use lily::testing::{TestApp, TestRequest};
use lily_tests::{Journal, journaled};
use serde_json::Value;

#[validated]
#[derive(serde::Deserialize)]
struct Album {
    #[garde(length(min = 2))]
    title: String,
    cover: UploadedFile,
    back: Option<UploadedFile>,
    #[serde(default)]
    photos: Vec<UploadedFile>,
    is_public: bool,
}

#[controller]
struct Albums(Arc<Journal>);

#[controller("/", group = "uploads")]
impl Albums {
    #[post("/{end}")]
    async fn add(&self, end: String, MultipartForm(album): MultipartForm<Album>) -> Result<String> {
        self.0.record(album.cover.path().parent().unwrap().display());
        assert_ne!(end, "panic", "on purpose");
        let files = [&album.cover].into_iter().chain(&album.back).chain(&album.photos);
        let files = files.map(|file| {
            let content = std::fs::read_to_string(file.path()).unwrap();
            format!("{:?} {} {content}", file.file_name(), file.size())
        });
        Ok(format!("{} {}: {}", album.title, album.is_public, files.collect::<Vec<_>>().join(", ")))
    }
}

/// Each part is the end of its `Content-Disposition`, and its content.
fn form(request: TestRequest, parts: &[(&str, &str)]) -> TestRequest {
    let part = |(head, content): &(_, _)| {
        format!("--b\r\ncontent-disposition: form-data; {head}\r\n\r\n{content}\r\n")
    };
    let body = parts.iter().map(part).collect::<String>() + "--b--\r\n";
    request.header("content-type", "multipart/form-data; boundary=b").body(body)
}

const TITLE: (&str, &str) = ("name=\"title\"", "a&b=c%20");
const COVER: (&str, &str) = ("name=\"cover\"; filename=\"../x/cover.png\"", "front");

#[lily::test(real_time)]
async fn files_and_fields_arrive_typed_and_the_cleanup_removes_the_files() -> Result<()> {
    let (builder, journal) = journaled("uploads");
    let app = TestApp::start(builder).await?;
    let parts = [
        ("name=\"photos\"; filename=\"1\"", "one"),
        TITLE,
        COVER,
        ("name=\"back\"; filename=\"\"", ""),
        ("name=\"photos\"; filename=\"2\"", ""),
        ("name=\"is_public\"", "on"),
    ];
    let expected = "a&b=c%20 true: Some(\"cover.png\") 5 front, Some(\"1\") 3 one, Some(\"2\") 0 ";
    assert_eq!(form(app.post("/ok"), &parts).await.text().await, expected);
    assert_eq!(form(app.post("/panic"), &parts).await.status(), 500);
    app.idle().await;
    assert_eq!(journal.events().len(), 2);
    assert!(journal.events().iter().all(|folder| !Path::new(folder).exists()));
    Ok(())
}

#[lily::test(real_time)]
async fn text_is_never_a_file_and_a_file_is_never_text() -> Result<()> {
    let app = TestApp::start(journaled("uploads").0).await?;
    for (parts, field) in [
        (&[TITLE][..], "cover"),
        (&[TITLE, ("name=\"cover\"", "/etc/hostname")], "cover"),
        (&[COVER, ("name=\"title\"; filename=\"a\"", "text")], "title"),
        (&[COVER, TITLE, ("name=\"other\"; filename=\"a\"", "text")], "other"),
        (&[COVER, ("name=\"title\"", "a")], "title"),
    ] {
        let problem: Value = form(app.post("/ok"), parts).await.json().await;
        assert_eq!(
            (&problem["status"], &problem["errors"][0]["field"]),
            (&422.into(), &field.into()),
            "{problem}"
        );
    }
    assert!(serde_json::from_str::<UploadedFile>("\"/etc/hostname\"").is_err());
    Ok(())
}
