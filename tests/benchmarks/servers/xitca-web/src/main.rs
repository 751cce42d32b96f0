//! The main apps on xitca-web, bare or equipped with a timeout and panic catching.

mod api;
mod service;

use std::io;
use std::net::TcpListener;

use workload::greeting::GREETING;
use workload::launch::{self, Options, REQUEST_TIMEOUT, announce};
use workload::session::{self, Claims};
use xitca_web::error::Error;
use xitca_web::handler::handler_service;
use xitca_web::handler::json::Json;
use xitca_web::http::header::AUTHORIZATION;
use xitca_web::http::{StatusCode, WebResponse};
use xitca_web::middleware::CatchUnwind;
use xitca_web::route::get;
use xitca_web::service::Service;
use xitca_web::{App, WebContext};

fn main() -> io::Result<()> {
    let options = Options::from_command_line();
    let listener = TcpListener::bind(options.address())?;
    // Its connections inherit this, which every other side sets by itself.
    socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
    announce(listener.local_addr()?);
    macro_rules! serve {
        ($app:expr) => {
            match options.equipped {
                true => $app
                    .enclosed_fn(limit_time)
                    .enclosed(CatchUnwind)
                    .serve()
                    .listen(listener)?
                    .run()
                    .wait(),
                false => $app.serve().listen(listener)?.run().wait(),
            }
        };
    }
    match options.app {
        launch::App::Json => {
            serve!(App::new().at("/json", get(handler_service(async || Json(GREETING)))))
        }
        launch::App::Jwt | launch::App::Rs256 | launch::App::Es256 => {
            serve!(App::new().at("/me", get(handler_service(me))))
        }
        launch::App::Api => serve!(api::app!()),
        launch::App::ServiceSqlx | launch::App::ServiceDeadpool => {
            serve!(service::app!(options.clone()))
        }
        _ => panic!("this app is not written on xitca-web"),
    }
}

fn sign_in<C>(context: &WebContext<'_, C>) -> Result<Claims, Error> {
    let claims =
        context.req().headers().get(AUTHORIZATION).and_then(|it| session::verify(it.as_bytes()));
    claims.ok_or_else(|| StatusCode::UNAUTHORIZED.into())
}

async fn me(context: &WebContext<'_>) -> Result<Json<Claims>, Error> {
    sign_in(context).map(Json)
}

async fn limit_time<S, C>(next: &S, context: WebContext<'_, C>) -> Result<WebResponse, Error>
where
    S: for<'r> Service<WebContext<'r, C>, Response = WebResponse, Error: Into<Error>>,
{
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, next.call(context)).await;
    answer.map_err(|_| StatusCode::GATEWAY_TIMEOUT)?.map_err(Into::into)
}
