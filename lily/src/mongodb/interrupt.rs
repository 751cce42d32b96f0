//! Stops an operation on the server, without dropping its future.
//!
//! `maxTimeMS` would need the application to pass it on each call, and the driver's inserts, updates and
//! deletes do not take it. So the session of each command in flight is noted, and killed.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use ::mongodb::Client;
use ::mongodb::bson::{Bson, doc};
use ::mongodb::event::EventHandler;
use ::mongodb::event::command::CommandEvent;
use ::mongodb::options::{ClientOptions, SelectionCriteria, ServerAddress};

use crate::CancellationToken;
use crate::sync::{BoxFuture, lock};

/// A kill can overtake its command, and an operation can send another.
const KILL_INTERVAL: Duration = Duration::from_millis(100);

/// A command that was sent and is not yet answered.
#[derive(Clone)]
struct Command {
    request: i32,
    server: ServerAddress,
    session: Bson,
}

tokio::task_local! {
    /// The driver reports each command from the task that sends it.
    static IN_FLIGHT: Arc<Mutex<Vec<Command>>>;
}

pub(super) struct Interrupter {
    options: ClientOptions,
    /// A client of its own, because the operations to kill may hold every connection of theirs.
    client: OnceLock<::mongodb::error::Result<Client>>,
}

impl Interrupter {
    /// Makes the client that gets `options` report its commands.
    pub(super) fn watching(options: &mut ClientOptions) -> Self {
        let mut own = options.clone();
        own.min_pool_size = None;
        options.command_event_handler = Some(EventHandler::callback(|event| {
            let _ = IN_FLIGHT.try_with(|commands| note(event, &mut lock(commands)));
        }));
        Self { options: own, client: OnceLock::new() }
    }

    /// Runs `operation` to its end, and from the moment that it is `unwanted`, kills what it sends.
    pub(super) async fn run<T>(
        self: Arc<Self>,
        operation: BoxFuture<'static, T>,
        unwanted: CancellationToken,
    ) -> T {
        let in_flight = Arc::default();
        let mut operation = std::pin::pin!(IN_FLIGHT.scope(Arc::clone(&in_flight), operation));
        let mut output = tokio::select! {
            biased;
            output = &mut operation => Some(output),
            () = unwanted.cancelled() => None,
        };
        loop {
            if let Some(output) = output {
                return output;
            }
            // The operation is not polled meanwhile, so it cannot pass its session on to another.
            let commands = lock(&in_flight).clone();
            for command in commands {
                if let Err(error) = Box::pin(self.kill(command)).await {
                    tracing::warn!(error = error.to_string(), "cannot kill a MongoDB operation");
                }
            }
            output = tokio::time::timeout(KILL_INTERVAL, &mut operation).await.ok();
        }
    }

    async fn kill(&self, Command { server, session, .. }: Command) -> ::mongodb::error::Result<()> {
        let client = self.client.get_or_init(|| Client::with_options(self.options.clone()));
        let same_server =
            SelectionCriteria::Predicate(Arc::new(move |other| *other.address() == server));
        let admin = client.clone()?.database("admin");
        let kill = admin.run_command(doc! { "killSessions": [session] });
        kill.selection_criteria(same_server).await.map(drop)
    }

    pub(super) async fn close(&self) {
        if let Some(Ok(client)) = self.client.get() {
            client.clone().shutdown().await;
        }
    }
}

fn note(event: CommandEvent, commands: &mut Vec<Command>) {
    let answered = match event {
        CommandEvent::Started(mut started) => {
            let (request, server) = (started.request_id, started.connection.address);
            let session = started.command.remove("lsid");
            return commands.extend(session.map(|session| Command { request, server, session }));
        }
        CommandEvent::Succeeded(succeeded) => succeeded.request_id,
        CommandEvent::Failed(failed) => failed.request_id,
        _ => return,
    };
    commands.retain(|command| command.request != answered);
}
