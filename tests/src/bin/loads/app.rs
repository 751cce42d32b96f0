//! The app under load, with the README's allocator.

use lily::prelude::*;

#[global_allocator]
static ALLOCATOR: lily::Allocator = lily::Allocator;

#[validated]
#[derive(serde::Deserialize)]
struct Item {
    #[serde(default)]
    #[garde(length(min = 1))]
    name: String,
    #[serde(default)]
    #[garde(range(min = 1))]
    count: u32,
}

#[controller(group = "loads")]
struct Routes;

#[controller("/")]
impl Routes {
    #[get("/bytes/{length}")]
    async fn bytes(&self, length: usize) -> Bytes {
        vec![1; length].into()
    }

    #[post("/whole")]
    async fn whole(&self, body: Bytes) -> String {
        body.len().to_string()
    }

    #[post("/streamed")]
    async fn streamed(&self, mut body: BodyStream) -> Result<()> {
        while body.chunk().await?.is_some() {}
        Ok(())
    }

    #[post("/busy")]
    async fn busy(&self) {
        std::future::pending().await
    }

    #[post("/items")]
    async fn items(&self, Json(items): Json<Vec<Item>>) -> String {
        items.len().to_string()
    }

    #[get("/events")]
    #[timeout("1h")]
    async fn events(&self) -> Sse {
        Sse::new(futures_util::stream::pending())
    }

    #[get("/socket")]
    async fn socket(&self, upgrade: WebSocketUpgrade) -> Response {
        upgrade.accept(async |mut socket| {
            while let Some(message) = socket.recv().await {
                socket.send(message).await?;
            }
            Ok(())
        })
    }
}

pub(crate) async fn serve(folder: &str) -> Result<()> {
    let builder = AppBuilder::from_config().group("loads").tls_disabled().health();
    let builder = builder.files("/files", Folder::new(folder)).middleware_value(Compression::new());
    Ok(builder.build().await?.start().await?)
}
