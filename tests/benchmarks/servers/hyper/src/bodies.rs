//! The routes of the `bodies` app that need no framework.

use std::convert::Infallible;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use workload::catalog::Item;
use workload::launch::BODY_LIMIT;
use workload::search::Search;

use crate::api::bad_request;
use crate::reply::{self, Reply};

pub async fn answer(request: Request<Incoming>) -> Result<Reply, Infallible> {
    Ok(route(request).await.unwrap_or_else(reply::empty))
}

async fn route(request: Request<Incoming>) -> Result<Reply, StatusCode> {
    let (head, mut body) = request.into_parts();
    let whole = async |body| Limited::new(body, BODY_LIMIT).collect().await.map_err(bad_request);
    let search = |text: &[u8]| serde_urlencoded::from_bytes::<Search>(text).map_err(bad_request);
    Ok(match (head.method, head.uri.path()) {
        (Method::POST, "/echo") => {
            let items = serde_json::from_slice::<Vec<Item>>(&whole(body).await?.to_bytes());
            reply::json(&items.map_err(bad_request)?)
        }
        (Method::GET, "/search") => {
            reply::json(&search(head.uri.query().unwrap_or_default().as_bytes())?)
        }
        (Method::POST, "/search") => reply::json(&search(&whole(body).await?.to_bytes())?),
        (Method::POST, "/upload") => {
            let mut length = 0;
            while let Some(frame) = body.frame().await {
                length += frame.map_err(bad_request)?.data_ref().map_or(0, |chunk| chunk.len());
            }
            reply::json(&length)
        }
        _ => return Err(StatusCode::NOT_FOUND),
    })
}
