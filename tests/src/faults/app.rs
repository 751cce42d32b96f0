//! An app that does what each request's plan says, and records it.

use std::future::pending;

use futures_util::{StreamExt, stream};
use lily::prelude::*;

use super::plan::{Action, Cleanup, Conduct, Ending, Helper, Plan};
use super::record::{Event as Did, Recorder, Resource, Script, Work};
use crate::ms;

/// More than the sockets between the app and a stalled client hold.
pub(super) const LARGEST_BODY: usize = 16 << 20;
pub(super) static ZEROS: std::sync::LazyLock<Bytes> =
    std::sync::LazyLock::new(|| vec![0; LARGEST_BODY].into());

pub(super) fn builder(recorder: Arc<Recorder>) -> AppBuilder {
    AppBuilder::new("127.0.0.1:0").group("faults").instance(recorder).middleware::<Outermost>()
}

#[service(group = "faults")]
struct Pool(Arc<Recorder>);

#[service(background, group = "faults")]
struct Worker(Arc<Pool>);

impl BackgroundService for Worker {
    async fn run(&self, cancellation: ExecutionCancellation) -> Result<()> {
        cancellation.cancelled().await;
        self.0.0.record(None, Did::BackgroundSignalled);
        Ok(())
    }
}

impl ServiceTrait for Worker {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.0.record(None, Did::SingletonDisposed("Worker"));
        Ok(())
    }
}

impl ServiceTrait for Pool {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.record(None, Did::SingletonDisposed("Pool"));
        Ok(())
    }
}

type Shared = Arc<Script>;

async fn clean_up(script: &Script, conduct: Cleanup) -> Result<()> {
    script.pause().await;
    match conduct {
        Cleanup::Succeed => Ok(()),
        Cleanup::Fail => Err(Error::internal("on purpose")),
        Cleanup::Panic => script.panic(None),
        Cleanup::Overrun => pending().await,
    }
}

macro_rules! resources {
    ($($lifetime:ident $name:ident($($dependency:ident),*);)*) => {$(
        struct $name(Shared);

        #[service($lifetime)]
        impl $name {
            async fn new(script: Local<Shared> $(, _: Arc<$dependency>)*) -> Self {
                script.pause().await;
                script.record(Did::Created(Resource::$name));
                Self(Arc::clone(&script))
            }
        }

        impl ServiceTrait for $name {
            async fn initialize(&self) -> Result<()> {
                self.0.pause().await;
                Ok(())
            }

            async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
                self.0.record(Did::Disposing(Resource::$name));
                let _end = self.0.on_drop(|_| Did::DisposeEnded(Resource::$name));
                clean_up(&self.0, self.0.plan.disposal).await
            }
        }
    )*};
}

resources! {
    scoped Connection(Pool);
    transient Ticket();
    scoped Session(Connection, Ticket);
}

macro_rules! layers {
    ($($name:ident = $index:literal),*) => {$(
        #[middleware(sets = Shared)]
        struct $name(Arc<Recorder>, Scoped<Connection>);

        impl Middleware for $name {
            async fn handle(&self, exchange: &mut Exchange, next: Next<'_>, _: ExecutionCancellation) -> Result<Response> {
                let script = script_of(exchange.request_mut(), &self.0)?;
                let _work = script.begin(Work::Layer($index));
                let result = layer($index, &script, &self.1, exchange, next).await;
                script.record(Did::Returned(Work::Layer($index), result.as_ref().map_or(403, |response| response.status().as_u16())));
                result
            }

            async fn on_request_termination(&self, context: &mut TerminationContext<'_>, _: CleanupCancellation) -> Result<()> {
                let script = context.request().local().get::<Shared>().unwrap();
                script.record(Did::Hook { layer: $index, found: context.state_mut().remove() });
                let _end = script.on_drop(|_| Did::HookEnded($index));
                clean_up(script, script.plan.layers[$index].hook).await
            }
        }
    )*};
}

layers!(Outermost = 0, Second = 1, Third = 2, Innermost = 3);

fn script_of(request: &mut Request, recorder: &Arc<Recorder>) -> Result<Shared> {
    if let Some(script) = request.local().get::<Shared>() {
        return Ok(Arc::clone(script));
    }
    let seed = request.param("seed").unwrap_or_default().parse()?;
    let plan = Plan::draw(seed, request.uri().path().starts_with("/long"));
    let script = Arc::new(Script {
        plan,
        recorder: Arc::clone(recorder),
        cancellation: request.cancellation().clone(),
    });
    request.local_mut().insert(Arc::clone(&script));
    Ok(script)
}

async fn layer(
    index: usize,
    script: &Shared,
    connection: &Scoped<Connection>,
    exchange: &mut Exchange,
    next: Next<'_>,
) -> Result<Response> {
    let (plan, work) = (script.plan.layers[index], Some(Work::Layer(index)));
    exchange.termination_state_mut().insert(index);
    if plan.uses_connection {
        connection.get(exchange.request()).await?.0.record(Did::Used(Resource::Connection));
    }
    script.pause().await;
    let response = match plan.conduct {
        Conduct::Refuse => return Err(Error::forbidden("On purpose.")),
        Conduct::PanicBefore => script.panic(work),
        Conduct::HangBefore => pending().await,
        Conduct::Abandon => tokio::select! {
            biased;
            response = next.run(exchange) => response,
            () = async { for _ in 0..script.plan.seed % 8 { tokio::task::yield_now().await } } => {
                return StatusCode::ACCEPTED.into_response();
            }
        },
        _ => next.run(exchange).await,
    };
    script.record(Did::Saw(index, response.status().as_u16()));
    match plan.conduct {
        Conduct::PanicAfter => script.panic(work),
        Conduct::HangAfter => pending().await,
        _ => Ok(response),
    }
}

#[guard]
struct Gate;

impl Guard for Gate {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        let script = request.local().get::<Shared>().unwrap();
        script.pause().await;
        if script.plan.guard_refuses { Err(Error::unauthorized("On purpose.")) } else { Ok(()) }
    }
}

#[controller]
struct Scripted {
    session: Scoped<Session>,
}

#[controller("/", group = "faults")]
#[guard(Gate)]
#[middleware(Second, Third, Innermost)]
impl Scripted {
    /// Its deadline is `request.timeout`.
    #[get("/short/{seed}")]
    #[post("/short/{seed}")]
    async fn short(&self, _seed: u64, tasks: Tasks, request: &Request) -> Result<Response> {
        self.act(&tasks, request).await
    }

    #[get("/long/{seed}")]
    #[post("/long/{seed}")]
    #[timeout("1h")]
    async fn long(&self, _seed: u64, tasks: Tasks, request: &Request) -> Result<Response> {
        self.act(&tasks, request).await
    }

    async fn act(&self, tasks: &Tasks, request: &Request) -> Result<Response> {
        let script = request.local().get::<Shared>().unwrap();
        let _work = script.begin(Work::Action);
        let session =
            if script.plan.uses_session { Some(self.session.get(request).await?) } else { None };
        let user = move || {
            session.iter().for_each(|session| session.0.record(Did::Used(Resource::Session)))
        };
        for (index, &helper) in script.plan.helpers.iter().enumerate() {
            spawn(tasks, script, Work::Helper(index), helper, user.clone());
        }
        script.pause().await;
        let (status, result) = respond(script, user).await;
        script.record(Did::Returned(Work::Action, status));
        result
    }
}

fn spawn(
    tasks: &Tasks,
    script: &Shared,
    work: Work,
    helper: Helper,
    use_session: impl Fn() + Send + 'static,
) {
    let (running, script) = (script.begin(work), Arc::clone(script));
    if helper == Helper::Blocking {
        tasks.spawn_blocking(move || {
            let _running = running;
            std::thread::sleep(ms(2));
            use_session();
        });
        return;
    }
    tasks.spawn(async move {
        let _running = running;
        script.pause().await;
        match helper {
            Helper::Obedient => script.cancellation.cancelled().await,
            Helper::Deaf => pending().await,
            Helper::Panicking => script.panic(Some(work)),
            Helper::Brief | Helper::Blocking => tokio::time::sleep(ms(1)).await,
        }
        use_session();
    });
}

/// The action's result, with the status that the manual gives for it.
async fn respond(
    script: &Shared,
    use_session: impl Fn() + Send + 'static,
) -> (u16, Result<Response>) {
    let cancellation = &script.cancellation;
    match script.plan.action {
        Action::Answer(size) => (200, ZEROS.slice(..size).into_response()),
        Action::Fail => (500, Err(Error::internal("on purpose"))),
        Action::Panic => script.panic(Some(Work::Action)),
        Action::Hang => pending().await,
        Action::Obey => {
            let cancelled = cancellation.run(pending::<()>()).await.unwrap_err();
            (
                if cancelled.reason() == CancelReason::DeadlineExceeded { 504 } else { 503 },
                Err(cancelled.into()),
            )
        }
        Action::Cooperate => {
            cancellation.cancelled().await;
            (206, StatusCode::PARTIAL_CONTENT.into_response())
        }
        Action::Stream { chunks, size, ending } => {
            let (running, script) = (script.begin(Work::Stream), Arc::clone(script));
            let chunks = stream::iter(0..=chunks).filter_map(move |index| {
                let (script, _running) = (Arc::clone(&script), &running);
                use_session();
                async move {
                    script.pause().await;
                    match ending {
                        _ if index < chunks => Some(Ok(ZEROS.slice(..size))),
                        Ending::Complete => None,
                        Ending::Fail => Some(Err(Error::internal("on purpose"))),
                        Ending::Panic => script.panic(Some(Work::Stream)),
                        Ending::Hang => pending().await,
                    }
                }
            });
            (200, Streaming::new(chunks).into_response())
        }
        Action::Events { count, goes_quiet } => {
            let running = script.begin(Work::Stream);
            let silence = stream::pending().take(usize::from(goes_quiet));
            let events =
                stream::repeat(Event::data("x")).take(count).chain(silence).inspect(move |_| {
                    let _running = &running;
                    use_session();
                });
            (200, Sse::new(events).into_response())
        }
    }
}
