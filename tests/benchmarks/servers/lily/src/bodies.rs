//! The `bodies` app.

use futures_util::TryStreamExt;
use lily::hub::Hub;
use lily::prelude::*;
use workload::catalog::Item;
use workload::launch::SLOW;
use workload::news;
use workload::search::Search;

#[controller]
struct Bodies(#[init] Hub);

#[controller(group = "bodies")]
impl Bodies {
    #[post("/echo")]
    async fn echo(&self, items: Json<Vec<Item>>) -> Json<Vec<Item>> {
        items
    }

    #[get("/search")]
    async fn query(&self, Query(search): Query<Search>) -> Json<Search> {
        Json(search)
    }

    #[post("/search")]
    async fn form(&self, Form(search): Form<Search>) -> Json<Search> {
        Json(search)
    }

    #[post("/upload")]
    async fn upload(&self, body: BodyStream) -> Result<Json<usize>> {
        body.try_fold(0, async |length, chunk| Ok(length + chunk.len())).await.map(Json)
    }

    #[get("/slow")]
    async fn slow(&self) {
        lily::tokio::time::sleep(SLOW).await;
    }

    #[get("/news")]
    #[timeout("1h")]
    async fn follow(&self) -> Sse {
        self.0.subscribe(()).into_sse()
    }

    #[post("/news")]
    async fn publish(&self) {
        self.0.publish(&(), &Event::data(news::HEADLINE));
    }

    #[get("/socket")]
    async fn echo_messages(&self, upgrade: WebSocketUpgrade) -> Response {
        upgrade.accept(async |mut socket| {
            while let Some(message) = socket.recv().await {
                socket.send(message).await?;
            }
            Ok(())
        })
    }
}
