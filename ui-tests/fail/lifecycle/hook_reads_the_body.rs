use lily::prelude::*;

#[middleware]
struct Audit;

impl Middleware for Audit {
    async fn handle(&self, exchange: &mut Exchange, next: Next<'_>, _: ExecutionCancellation) -> Result<Response> {
        Ok(next.run(exchange).await)
    }

    async fn on_request_termination(&self, context: &mut TerminationContext<'_>, _: CleanupCancellation) -> Result<()> {
        context.request().bytes().await.map(drop)
    }
}

fn main() {}
