#![deny(warnings)]

// `tests/outside` also builds a project whose manifest renames the dependency.
extern crate lily as web;

#[web::config("mail", crate = web)]
#[derive(serde::Deserialize)]
struct MailConfig {}

#[web::service(crate = web)]
struct Mailer {
    _config: std::sync::Arc<MailConfig>,
}

#[web::controller(crate = web)]
struct Mail;

#[web::controller("/mail", crate = web)]
impl Mail {
    #[web::post("/")]
    #[web::timeout("1s")]
    async fn send(&self, _: web::Service<Mailer>) {}
}

#[web::main(crate = web)]
async fn main() -> web::Result<()> {
    let app = web::AppBuilder::from_config().tls_disabled().build().await?;
    assert_eq!(app.routes()[0].to_string(), "POST /mail -> Mail::send");
    app.close().await?;
    Ok(())
}
