//! The apps without a database, on ntex's own runtime.

// The types of its nested middleware are deeper than the default allows.
#![recursion_limit = "256"]

#[macro_use]
mod serve;

use std::sync::LazyLock;

use ntex::http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue};
use ntex::web::types::{Json, Path, Query};
use ntex::web::{self, App, HttpRequest, HttpResponse, WebResponse};
use ntex_cors::Cors;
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
    let cors = || {
        Cors::new()
            .allowed_origin(ALLOWED_ORIGIN)
            .allowed_methods(["POST"])
            .allowed_headers([AUTHORIZATION, CONTENT_TYPE])
    };
    match options.app {
        launch::App::Json => {
            serve!(options, App::new().route("/json", web::get().to(async || Json(GREETING))))
        }
        launch::App::Jwt | launch::App::Rs256 | launch::App::Es256 => {
            serve!(options, App::new().route("/me", web::get().to(me)))
        }
        launch::App::Api => serve!(
            options,
            App::new()
                .route("/tenants/{tenant}/orders/{id}", web::post().to(quote))
                .middleware(SignIn(()))
                .middleware(NoReferrer(()))
                .middleware(NoSniffing(()))
                .middleware(NoFraming(()))
                .middleware(cors().finish())
        ),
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
