//! Serves an app on ntex, bare or equipped with a timeout and panic catching.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use ntex::http::header::AUTHORIZATION;
use ntex::web::error::{ErrorGatewayTimeout, ErrorInternalServerError, ErrorUnauthorized};
use ntex::web::{HttpRequest, InternalError, WebError, WebRequest};
use workload::launch::REQUEST_TIMEOUT;
use workload::session::{self, Claims};

pub type Request = WebRequest<()>;
pub type Refusal = InternalError<&'static str>;

/// Defines a middleware from the body of its `call`.
macro_rules! middleware {
    ($name:ident, |$request:ident, $next:ident| $body:expr) => {
        #[derive(Clone)]
        pub struct $name<S = ()> {
            pub service: S,
        }

        impl<S> ntex::service::Middleware<S, ()> for $name {
            type Service = $name<S>;

            fn create(&self, (): &(), service: S) -> $name<S> {
                $name { service }
            }
        }

        impl<S> ntex::service::Service<(), crate::serve::Request> for $name<S>
        where
            S: ntex::service::Service<
                    (),
                    crate::serve::Request,
                    Res = ntex::web::WebResponse,
                    Error = ntex::web::WebError,
                >,
        {
            type Res = ntex::web::WebResponse;
            type Error = ntex::web::WebError;

            ntex::forward!((), service);

            async fn call(
                &self,
                $request: crate::serve::Request,
                context: ntex::service::Ctx<'_, Self, ()>,
            ) -> Result<Self::Res, Self::Error> {
                let $next = |request| context.call(&self.service, request);
                $body
            }
        }
    };
}

middleware!(Equipment, |request, next| {
    let answer =
        ntex::time::timeout(REQUEST_TIMEOUT, AssertUnwindSafe(next(request)).catch_unwind()).await;
    answer
        .map_err(|()| WebError::from_err(ErrorGatewayTimeout("")))?
        .map_err(|_| WebError::from_err(ErrorInternalServerError("")))?
});

/// Serves what `$routes` makes of an empty app. The first middleware is the outermost.
macro_rules! serve {
    ($options:expr, |$app:ident| $routes:expr) => {{
        let listener = std::net::TcpListener::bind($options.address())?;
        workload::launch::announce(listener.local_addr()?);
        let config = ntex::SharedCfg::default();
        if $options.equipped {
            let app = async move |_: &()| {
                let $app = App::default().middleware(serve::Equipment { service: () });
                $routes
            };
            ntex::web::server(app).listen(listener, config)?.run().await
        } else {
            let app = async move |_: &()| {
                let $app = App::default();
                $routes
            };
            ntex::web::server(app).listen(listener, config)?.run().await
        }
    }};
}

pub fn sign_in(request: &HttpRequest) -> Result<Claims, Refusal> {
    let claims = request.headers().get(AUTHORIZATION).and_then(|it| session::verify(it.as_bytes()));
    claims.ok_or_else(|| ErrorUnauthorized(""))
}
