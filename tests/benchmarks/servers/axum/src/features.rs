//! The apps that each add one thing to a small answer.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::from_fn;
use axum::routing::get;
use axum::{Json, Router};
use tower::ServiceBuilder;
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_http::services::ServeDir;
use workload::greeting::GREETING;
use workload::headers::NO_FRAMING;
use workload::{catalog, session};

use crate::api::stamp;
use crate::json;

pub fn middleware() -> Router {
    let one = from_fn(|request, next| stamp(&NO_FRAMING, request, next));
    let two = ServiceBuilder::new().layer(one.clone()).layer(one);
    json::router().layer((two.clone(), two.clone(), two.clone(), two.clone(), two))
}

/// A shared service whose async cleanup is spawned when its request lets go of it.
struct Lease(Option<Arc<u64>>);

impl<S: Sync> FromRequestParts<S> for Lease {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(Some(Arc::default())))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let service = self.0.take();
        tokio::spawn(async move { drop(std::hint::black_box(service)) });
    }
}

pub fn scoped() -> Router {
    type Five = (Lease, Lease, Lease, Lease, Lease);
    Router::new().route("/json", get(async |_: Five, _: Five| Json(GREETING)))
}

pub fn routes() -> Router {
    let find = async |Path(id): Path<u64>| Json(id);
    (0..1000).fold(Router::new(), |router, n| {
        router.route(&format!("/area{}/things{}/{{id}}", n / 20, n % 20), get(find))
    })
}

pub fn compression() -> Router {
    let catalog = async || ([(CONTENT_TYPE, "text/plain")], catalog::TEXT.as_str());
    Router::new().route("/catalog", get(catalog)).layer(compressor())
}

pub fn scripts(folder: &std::path::Path) -> Router {
    Router::new().nest_service("/files", ServeDir::new(folder)).layer(compressor())
}

/// At Lily's level, so that both send as many bytes.
fn compressor() -> CompressionLayer {
    CompressionLayer::new().quality(CompressionLevel::Precise(4))
}

pub fn jwt() -> Router {
    Router::new().route("/me", get(async |SignedIn(claims)| Json(claims)))
}

pub struct SignedIn(session::Claims);

impl<S: Sync> FromRequestParts<S> for SignedIn {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let claims = |headers: &HeaderMap| session::verify(headers.get(AUTHORIZATION)?.as_bytes());
        claims(&parts.headers).map(Self).ok_or(StatusCode::UNAUTHORIZED)
    }
}
