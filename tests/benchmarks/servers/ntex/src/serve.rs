//! Serves an app on ntex, bare or equipped with a timeout and panic catching.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use ntex::http::header::AUTHORIZATION;
use ntex::web::error::{ErrorGatewayTimeout, ErrorInternalServerError, ErrorUnauthorized};
use ntex::web::{DefaultError, Error, HttpRequest, WebRequest};
use workload::launch::REQUEST_TIMEOUT;
use workload::session::{self, Claims};

pub type Request = WebRequest<DefaultError>;

/// Defines a middleware from the body of its `call`.
macro_rules! middleware {
    ($name:ident, |$request:ident, $next:ident| $body:expr) => {
        #[derive(Clone)]
        pub struct $name<S = ()>(pub S);

        impl<S, C> ntex::service::Middleware<S, C> for $name {
            type Service = $name<S>;

            fn create(&self, service: S, _: C) -> $name<S> {
                $name(service)
            }
        }

        impl<S> ntex::service::Service<crate::serve::Request> for $name<S>
        where
            S: ntex::service::Service<
                    crate::serve::Request,
                    Response = ntex::web::WebResponse,
                    Error = ntex::web::Error,
                >,
        {
            type Response = ntex::web::WebResponse;
            type Error = ntex::web::Error;

            async fn ready(
                &self,
                context: ntex::service::ServiceCtx<'_, Self>,
            ) -> Result<(), Self::Error> {
                context.ready(&self.0).await
            }

            async fn call(
                &self,
                $request: crate::serve::Request,
                context: ntex::service::ServiceCtx<'_, Self>,
            ) -> Result<Self::Response, Self::Error> {
                let $next = |request| context.call(&self.0, request);
                $body
            }
        }
    };
}

middleware!(Equipment, |request, next| {
    let answer =
        ntex::time::timeout(REQUEST_TIMEOUT, AssertUnwindSafe(next(request)).catch_unwind()).await;
    answer.map_err(|()| ErrorGatewayTimeout(""))?.map_err(|_| ErrorInternalServerError(""))?
});

macro_rules! serve {
    ($options:expr, $app:expr) => {{
        let listener = std::net::TcpListener::bind($options.address())?;
        workload::launch::announce(listener.local_addr()?);
        match $options.equipped {
            true => {
                ntex::web::server(async move || $app.middleware(serve::Equipment(())))
                    .listen(listener)?
                    .run()
                    .await
            }
            false => ntex::web::server(async move || $app).listen(listener)?.run().await,
        }
    }};
}

pub fn sign_in(request: &HttpRequest) -> Result<Claims, Error> {
    let claims = request.headers().get(AUTHORIZATION).and_then(|it| session::verify(it.as_bytes()));
    claims.ok_or_else(|| ErrorUnauthorized("").into())
}
