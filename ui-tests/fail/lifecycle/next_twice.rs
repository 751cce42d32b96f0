use lily::prelude::*;

#[middleware]
struct Audit;

impl Middleware for Audit {
    async fn handle(&self, exchange: &mut Exchange, next: Next<'_>, _: ExecutionCancellation) -> Result<Response> {
        next.run(exchange).await;
        Ok(next.run(exchange).await)
    }

    async fn on_request_termination(&self, context: &mut TerminationContext<'_>, _: CleanupCancellation) -> Result<()> {
        context.state_mut().remove::<u8>();
        Ok(())
    }
}

fn main() {}
