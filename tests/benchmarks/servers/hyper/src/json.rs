//! The `json` app.

use std::convert::Infallible;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use workload::greeting::GREETING;

use crate::reply::{self, Reply};

pub async fn answer(request: Request<Incoming>) -> Result<Reply, Infallible> {
    Ok(match (request.method(), request.uri().path()) {
        (&Method::GET, "/json") => reply::json(&GREETING),
        _ => reply::empty(StatusCode::NOT_FOUND),
    })
}
