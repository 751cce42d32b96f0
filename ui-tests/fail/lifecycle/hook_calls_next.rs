use lily::prelude::*;

#[middleware]
struct Audit;

impl Middleware for Audit {
    async fn handle(&self, exchange: &mut Exchange, next: Next<'_>, _: ExecutionCancellation) -> Result<Response> {
        Ok(next.run(exchange).await)
    }

    async fn on_request_termination(&self, context: &mut TerminationContext<'_>, _: CleanupCancellation) -> Result<()> {
        let next = context.state_mut().remove::<Next<'static>>().unwrap();
        next.run(context).await;
        Ok(())
    }
}

fn main() {}
