//! A background service that sends what requests have queued, each message in a scope of its own.
//! Try `curl -d hello localhost:8080/messages`. At shutdown it is signalled only after the last
//! request, and empties the queue before it returns.

use lily::prelude::*;
use lily::tokio::sync::{Mutex, mpsc};
use lily::tracing::{error, info};

struct Message(String);

/// Stands for a connection to a mail server, opened for one message.
#[service(scoped)]
struct Delivery {
    message: Local<Message>,
}

impl Delivery {
    async fn send(&self) -> Result<()> {
        info!(text = self.message.0, "message sent");
        Ok(())
    }
}

struct Outbox {
    queue: mpsc::Sender<Message>,
    queued: Mutex<mpsc::Receiver<Message>>,
    delivery: Scoped<Delivery>,
}

#[service(background)]
impl Outbox {
    fn new(delivery: Scoped<Delivery>) -> Self {
        let (queue, queued) = mpsc::channel(1000);
        Self { queue, queued: Mutex::new(queued), delivery }
    }

    /// One message that fails is no reason to shut the app down.
    async fn deliver(&self, message: Message, cancellation: &ExecutionCancellation) {
        let job = self.delivery.with_local(message);
        if let Err(cause) = job.run(cancellation, async |delivery| delivery.send().await).await {
            error!(%cause, "message lost");
        }
    }
}

impl BackgroundService for Outbox {
    async fn run(&self, cancellation: ExecutionCancellation) -> Result<()> {
        let mut queued = self.queued.lock().await;
        while let Ok(Some(message)) = cancellation.run(queued.recv()).await {
            self.deliver(message, &cancellation).await;
        }
        while let Ok(message) = queued.try_recv() {
            self.deliver(message, &cancellation).await;
        }
        Ok(())
    }
}

#[controller]
struct Messages {
    outbox: Arc<Outbox>,
}

#[controller("/messages")]
impl Messages {
    #[post("/")]
    #[body_limit("16KiB")]
    async fn queue(&self, body: Bytes) -> Result<StatusCode> {
        let text =
            String::from_utf8(body.into()).map_err(|_| Error::bad_request("Send UTF-8 text."))?;
        self.outbox
            .queue
            .try_send(Message(text))
            .map_err(|_| Error::unavailable("The queue is full."))?;
        Ok(StatusCode::ACCEPTED)
    }
}

#[lily::main]
async fn main() -> Result<()> {
    AppBuilder::from_config().tls_disabled().build().await?.start().await?;
    Ok(())
}
