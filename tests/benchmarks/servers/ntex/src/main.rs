//! The apps without a database, on ntex's own runtime.

// The types of its nested middleware are deeper than the default allows.
#![recursion_limit = "256"]

#[macro_use]
mod serve;

use std::sync::LazyLock;

use ntex::http::Method;
use ntex::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    AUTHORIZATION, HeaderName, HeaderValue, ORIGIN, VARY,
};
use ntex::web::types::{Json, Path, Query};
use ntex::web::{self, App, HttpRequest, HttpResponse, WebResponse};
use workload::greeting::GREETING;
use workload::headers::{ALLOWED_ORIGIN, NO_FRAMING, NO_REFERRER, NO_SNIFFING, Stamp};
use workload::launch::{self, Options};
use workload::pricing::{Order, PriceList, Quote, Terms};
use workload::tokens::{TokenTable, User};

static TOKENS: LazyLock<TokenTable> = LazyLock::new(TokenTable::default);
static PRICES: LazyLock<PriceList> = LazyLock::new(PriceList::default);

#[ntex::main]
async fn main() -> std::io::Result<()> {
    let options = Options::from_command_line();
    let me = async |request: HttpRequest| serve::sign_in(&request).map(Json);
    match options.app {
        launch::App::Json => {
            serve!(options, |app| app.route("/json", web::get().to(async || Json(GREETING))))
        }
        launch::App::Jwt | launch::App::Rs256 | launch::App::Es256 => {
            serve!(options, |app| app.route("/me", web::get().to(me)))
        }
        launch::App::Api => serve!(options, |app| app
            .middleware(Cors { service: () })
            .middleware(NoFraming { service: () })
            .middleware(NoSniffing { service: () })
            .middleware(NoReferrer { service: () })
            .middleware(SignIn { service: () })
            .route("/tenants/{tenant}/orders/{id}", web::post().to(quote))),
        _ => panic!("this app is not written on ntex"),
    }
}

async fn quote(
    request: HttpRequest,
    path: Path<(String, u64)>,
    terms: Query<Terms>,
    order: Json<Order>,
) -> Json<Quote> {
    let (tenant, id) = path.into_inner();
    Json(PRICES.quote(tenant, id, terms.0, order.0, request.extensions().get::<User>().unwrap()))
}

// ntex-cors 4.1 does not forward `Service::bind`, and so panics on ntex 4.11.
middleware!(Cors, |request, next| {
    let is_allowed = request.headers().get(ORIGIN).is_some_and(|origin| origin == ALLOWED_ORIGIN);
    let mut response = if request.method() == Method::OPTIONS {
        let allowed = HttpResponse::Ok()
            .header(ACCESS_CONTROL_ALLOW_METHODS, "POST")
            .header(ACCESS_CONTROL_ALLOW_HEADERS, "authorization,content-type")
            .build();
        request.into_response(allowed)
    } else {
        next(request).await?
    };
    let headers = response.headers_mut();
    headers.insert(VARY, HeaderValue::from_static("origin"));
    if is_allowed {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static(ALLOWED_ORIGIN));
    }
    Ok(response)
});
middleware!(SignIn, |request, next| {
    let Some(user) = request.headers().get(AUTHORIZATION).and_then(|it| TOKENS.user(it.as_bytes()))
    else {
        return Ok(request.into_response(HttpResponse::Unauthorized()));
    };
    request.extensions_mut().insert(user);
    next(request).await
});
middleware!(NoFraming, |request, next| Ok(stamp(&NO_FRAMING, next(request).await?)));
middleware!(NoSniffing, |request, next| Ok(stamp(&NO_SNIFFING, next(request).await?)));
middleware!(NoReferrer, |request, next| Ok(stamp(&NO_REFERRER, next(request).await?)));

fn stamp(stamp: &Stamp, mut response: WebResponse) -> WebResponse {
    response
        .headers_mut()
        .insert(HeaderName::from_static(stamp.name), HeaderValue::from_static(stamp.value));
    response
}
