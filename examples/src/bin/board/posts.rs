//! The posts, kept in memory.

use futures_util::stream;
use lily::prelude::*;
use lily::tokio::sync::watch;

use crate::session::{Author, SignedIn};

#[service]
struct Board {
    #[init(watch::Sender::default())]
    posts: watch::Sender<Vec<String>>,
}

impl Board {
    fn post(&self, author: &Author, text: &str) {
        self.posts.send_modify(|posts| posts.push(format!("{}: {text}", author.name)));
    }
}

#[controller]
struct Posts {
    board: Arc<Board>,
}

#[controller("/posts")]
#[guard(SignedIn)]
impl Posts {
    /// At its deadline the stream ends, and the browser resumes it after the last post that it saw.
    #[get("/")]
    async fn follow(&self, LastEventId(last): LastEventId) -> Sse {
        let seen: usize = last.and_then(|id| id.parse().ok()).unwrap_or(0);
        Sse::new(stream::unfold((seen, self.board.posts.subscribe()), async |(seen, mut posts)| {
            let post = posts.wait_for(|posts| posts.len() > seen).await.ok()?[seen].clone();
            Some((Event::data(post).id((seen + 1).to_string()), (seen + 1, posts)))
        }))
    }

    /// Posts each text message.
    #[get("/live")]
    async fn live(&self, upgrade: WebSocketUpgrade, author: Local<Author>) -> Response {
        let board = Arc::clone(&self.board);
        upgrade.message_limit(1000).accept(async move |mut socket| {
            while let Some(Message::Text(text)) = socket.recv().await {
                board.post(&author, &text);
            }
            Ok(())
        })
    }

    /// Posts the size of each file.
    #[post("/files")]
    #[timeout("10min")]
    async fn weigh(&self, author: Local<Author>, mut form: Multipart) -> Result<()> {
        while let Some(mut part) = form.next_part().await? {
            let mut size = 0;
            while let Some(chunk) = part.chunk().await? {
                size += chunk.len();
            }
            if let Some(name) = part.file_name() {
                self.board.post(&author, &format!("{name} has {size} bytes"));
            }
        }
        Ok(())
    }
}
