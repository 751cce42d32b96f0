//! The `bodies` app.

use std::path::Path;
use std::time::Duration;

use actix_files::Files;
use actix_web::web::{self, Form, Json, JsonConfig, Payload, Query, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse, Responder, Result, rt};
use actix_web_lab::sse::{Data, Event, Sse};
use actix_ws::Message;
use futures_util::{StreamExt, TryStreamExt};
use workload::catalog::Item;
use workload::launch::{BODY_LIMIT, SLOW};
use workload::news;
use workload::search::Search;

pub fn routes(config: &mut ServiceConfig, folder: &Path) {
    let search = web::resource("/search")
        .get(async |Query(search): Query<Search>| Json(search))
        .post(async |Form(search): Form<Search>| Json(search));
    let slow = async || {
        rt::time::sleep(SLOW).await;
        HttpResponse::NoContent().finish()
    };
    let publish = async || {
        news::publish();
        HttpResponse::NoContent().finish()
    };
    config
        .app_data(JsonConfig::default().limit(BODY_LIMIT))
        .route("/echo", web::post().to(async |items: Json<Vec<Item>>| items))
        .service(search)
        .route("/upload", web::post().to(upload))
        .route("/slow", web::get().to(slow))
        .service(web::resource("/news").get(follow).post(publish))
        .route("/socket", web::get().to(echo_messages))
        .service(Files::new("/files", folder));
}

async fn upload(body: Payload) -> Result<Json<usize>> {
    Ok(Json(body.try_fold(0, async |length, chunk| Ok(length + chunk.len())).await?))
}

async fn follow() -> impl Responder {
    let events = news::subscribe().map(|text| Event::Data(Data::new(text)));
    Sse::from_infallible_stream(events).with_keep_alive(Duration::from_secs(15))
}

async fn echo_messages(request: HttpRequest, body: Payload) -> Result<HttpResponse> {
    let (response, mut session, mut messages) = actix_ws::handle(&request, body)?;
    rt::spawn(async move {
        while let Some(Ok(Message::Text(text))) = messages.recv().await
            && session.text(text).await.is_ok()
        {}
    });
    Ok(response)
}
