//! The finalize phase: adds cookies, CORS headers and the request's id after all middleware, also to error responses.

use super::Owner;
use crate::pipeline::Exchange;
use crate::web::response::Response;

impl<T> Owner<'_, T> {
    #[inline(always)]
    pub(super) fn finalize(
        &self,
        response: &mut Response,
        exchange: &mut Exchange,
        was_refused: bool,
    ) {
        #[cfg(feature = "cookies")]
        if let Err(error) = exchange.request.write_cookies(response.headers_mut()) {
            *response = self.route.render(error, &exchange.request);
        }
        if let Some(cors) = &self.route.cors {
            cors.decorate(&mut exchange.request, was_refused, response.headers_mut());
        }
        if let Some(observation) = &mut exchange.observation {
            observation.stamp(response);
        }
        if let Some(conventions) = self.route.conventions {
            conventions.finish(&exchange.request, response);
        }
    }
}
