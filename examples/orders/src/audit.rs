//! Who tried to change what, and how it ended.

use lily::mongodb::bson::oid::ObjectId;
use lily::mongodb::bson::{DateTime, Document, doc};
use lily::mongodb::{Database, Mongo};
use lily::prelude::*;

use crate::auth::User;

/// Where the trail is kept.
#[async_trait]
pub trait AuditTrail: Send + Sync {
    /// Writes an entry with no outcome yet.
    async fn open(
        &self,
        id: ObjectId,
        user: &User,
        action: String,
        token: &CancellationToken,
    ) -> Result<()>;

    /// Gives an entry its outcome, unless it has one.
    async fn close(&self, id: ObjectId, outcome: String, token: &CancellationToken) -> Result<()>;
}

/// Lets nothing happen that is not in the trail.
#[middleware]
pub(crate) struct Audit {
    trail: Arc<dyn AuditTrail>,
}

impl Middleware for Audit {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        cancellation: ExecutionCancellation,
    ) -> Result<Response> {
        let id = ObjectId::new();
        exchange.termination_state_mut().insert(id);
        let request = exchange.request();
        let user = request.local().get().ok_or_else(|| Error::internal("no one is signed in"))?;
        let action = format!("{} {}", request.method(), request.uri().path());
        if let Err(error) = self.trail.open(id, user, action, &cancellation.bridge()).await {
            // The entry may have been written all the same.
            self.close_later(exchange, id, "not attempted".to_owned());
            return Err(error);
        }
        let response = next.run(exchange).await;
        self.close_later(exchange, id, response.status().as_str().to_owned());
        Ok(response)
    }

    async fn on_request_termination(
        &self,
        context: &mut TerminationContext<'_>,
        cleanup: CleanupCancellation,
    ) -> Result<()> {
        let Some(id) = context.state_mut().remove() else { return Ok(()) };
        self.trail
            .close(id, format!("interrupted: {:?}", context.reason()), &cleanup.bridge())
            .await
    }
}

impl Audit {
    /// In a helper, so that a slow trail cannot cost the client an order that is already stored.
    fn close_later(&self, exchange: &mut Exchange, id: ObjectId, outcome: String) {
        let trail = Arc::clone(&self.trail);
        exchange.request_mut().tasks().spawn(async move {
            // Not the request's token, which may have fired: a 504 belongs in the trail too.
            if let Err(error) = trail.close(id, outcome, &CancellationToken::new()).await {
                lily::tracing::error!(error = error.to_string(), "an audit entry has no outcome");
            }
        });
    }
}

#[service(provides = dyn AuditTrail)]
struct MongoTrail {
    mongo: Arc<Mongo>,
}

#[async_trait]
impl AuditTrail for MongoTrail {
    async fn open(
        &self,
        id: ObjectId,
        user: &User,
        action: String,
        token: &CancellationToken,
    ) -> Result<()> {
        let User { name, tenant, .. } = user;
        let entry = doc! { "_id": id, "at": DateTime::now(), "tenant": tenant, "user": name, "action": action };
        let insert =
            |db: Database| async move { Ok(db.collection("audit").insert_one(entry).await?) };
        self.mongo.run(token, insert).await.map(drop)
    }

    async fn close(&self, id: ObjectId, outcome: String, token: &CancellationToken) -> Result<()> {
        let (open, close) =
            (doc! { "_id": id, "outcome": null }, doc! { "$set": { "outcome": outcome } });
        let update = |db: Database| async move {
            Ok(db.collection::<Document>("audit").update_one(open, close).await?)
        };
        self.mongo.run(token, update).await.map(drop)
    }
}
