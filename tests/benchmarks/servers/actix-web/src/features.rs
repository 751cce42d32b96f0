//! The apps that each add one thing to a small answer.

use std::future::{Ready, ready};
use std::rc::Rc;

use actix_web::dev::Payload;
use actix_web::error::ErrorUnauthorized;
use actix_web::http::header::AUTHORIZATION;
use actix_web::middleware::{Compress, from_fn};
use actix_web::web::{self, Json, Path, ServiceConfig};
use actix_web::{Error, FromRequest, HttpRequest, Result, rt};
use workload::greeting::GREETING;
use workload::headers::NO_FRAMING;
use workload::{catalog, session};

use crate::api::stamp;

pub fn middleware(config: &mut ServiceConfig) {
    macro_rules! stamped {
        ($($_each:literal)*) => {
            web::resource("/json").get(async || Json(GREETING))
                $(.wrap(from_fn(|request, next| { let _ = $_each; stamp(&NO_FRAMING, request, next) })))*
        };
    }
    config.service(stamped!(0 1 2 3 4 5 6 7 8 9));
}

/// A shared service whose async cleanup is spawned when its request lets go of it.
struct Lease(Option<Rc<u64>>);

impl FromRequest for Lease {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(_: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Ok(Self(Some(Rc::default()))))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let service = self.0.take();
        rt::spawn(async move { drop(std::hint::black_box(service)) });
    }
}

pub fn scoped(config: &mut ServiceConfig) {
    type Five = (Lease, Lease, Lease, Lease, Lease);
    config.route("/json", web::get().to(async |_: Five, _: Five| Json(GREETING)));
}

pub fn routes(config: &mut ServiceConfig) {
    for area in 0..50 {
        let find = || web::get().to(async |id: Path<u64>| Json(*id));
        let scope = web::scope(&format!("/area{area}"));
        config.service(
            (0..20).fold(scope, |scope, n| scope.route(&format!("/things{n}/{{id}}"), find())),
        );
    }
}

pub fn compression(config: &mut ServiceConfig) {
    config.service(
        web::resource("/catalog").get(async || catalog::TEXT.as_str()).wrap(Compress::default()),
    );
}

pub fn jwt(config: &mut ServiceConfig) {
    let me = async |request: HttpRequest| {
        let claims = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| session::verify(value.as_bytes()));
        claims.map(Json).ok_or_else(|| ErrorUnauthorized(""))
    };
    config.route("/me", web::get().to(me));
}
