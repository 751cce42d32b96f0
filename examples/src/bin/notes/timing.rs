use std::time::Instant;

use lily::prelude::*;

/// Tells a browser's developer tools how long the app took.
#[middleware]
pub(crate) struct Timing;

impl Middleware for Timing {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        let start = Instant::now();
        let mut response = next.run(exchange).await;
        let timing = format!("app;dur={:.3}", start.elapsed().as_secs_f64() * 1000.0);
        response.headers_mut().insert("server-timing", timing.try_into()?);
        Ok(response)
    }
}
