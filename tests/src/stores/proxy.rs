//! A TCP proxy that fails on request.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

/// It stops, with all its connections, when it is dropped.
pub struct Proxy {
    /// Where it listens, on loopback.
    pub port: u16,
    state: Arc<Mutex<State>>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    target: u16,
    /// A connection from an earlier era is silent for good.
    era: usize,
    is_silent: bool,
    /// A connection goes silent as its client sends this.
    trigger: Option<&'static str>,
    triggered: usize,
    /// The bytes that may still pass, in either direction, before a connection is cut.
    budget: Option<usize>,
    /// Counts the times that a client spoke after the server had.
    round_trips: usize,
}

impl Proxy {
    /// Listens, and passes connections on to `target`.
    pub async fn start(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = Arc::new(Mutex::new(State { target, ..State::default() }));
        let (port, shared) = (listener.local_addr().unwrap().port(), Arc::clone(&state));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, Arc::clone(&shared)));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, state, task }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.state.lock().unwrap())
    }

    /// Passes nothing on any more, and closes nothing. Those connections never speak again.
    pub fn silence(&self) {
        self.change(|state| (state.is_silent, state.era) = (true, state.era + 1));
    }

    /// Silences each connection whose client sends `text`, before that reaches the server.
    pub fn silence_at(&self, text: &'static str) {
        self.change(|state| state.trigger = Some(text));
    }

    /// How many connections that has silenced.
    pub fn silenced(&self) -> usize {
        self.change(|state| state.triggered)
    }

    /// Closes the connection that carries the byte after the next `bytes`.
    pub fn cut_after(&self, bytes: usize) {
        self.change(|state| state.budget = Some(bytes));
    }

    /// Serves new connections again.
    pub fn heal(&self) {
        self.change(|state| (state.is_silent, state.trigger, state.budget) = (false, None, None));
    }

    /// Sends new connections to another port, as a changed DNS record does.
    pub fn point_at(&self, target: u16) {
        self.change(|state| state.target = target);
    }

    /// How often clients have spoken after the server, on all connections.
    pub fn round_trips(&self) -> usize {
        self.change(|state| state.round_trips)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Relay {
    state: Arc<Mutex<State>>,
    /// Its era, or `None` once it is silent.
    era: Mutex<Option<usize>>,
    client_spoke_last: Mutex<bool>,
}

async fn relay(mut client: TcpStream, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let (target, era) = {
        let state = state.lock().unwrap();
        (state.target, (!state.is_silent).then_some(state.era))
    };
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let relay = Relay { state, era: Mutex::new(era), client_spoke_last: Mutex::new(false) };
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        ended = relay.copy(from_client, to_server, true) => ended,
        ended = relay.copy(from_server, to_client, false) => ended,
    }
}

impl Relay {
    async fn copy(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        is_client: bool,
    ) -> std::io::Result<()> {
        let mut buffer = vec![0; 16 * 1024];
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let Some(passed) = self.admit(&buffer[..length], is_client) else {
                return std::future::pending().await;
            };
            to.write_all(&buffer[..passed]).await?;
            if passed < length || length == 0 {
                return Ok(());
            }
        }
    }

    /// How many of the bytes pass, or `None` if the connection is silent.
    fn admit(&self, bytes: &[u8], is_client: bool) -> Option<usize> {
        let (mut state, mut era) = (self.state.lock().unwrap(), self.era.lock().unwrap());
        era.filter(|era| *era == state.era)?;
        let has = |text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        if is_client && state.trigger.is_some_and(has) {
            (*era, state.triggered) = (None, state.triggered + 1);
            return None;
        }
        let spoke_last = std::mem::replace(&mut *self.client_spoke_last.lock().unwrap(), is_client);
        state.round_trips += usize::from(is_client && !spoke_last);
        let passed = state.budget.unwrap_or(usize::MAX).min(bytes.len());
        state.budget = state.budget.and_then(|budget| budget.checked_sub(bytes.len()));
        Some(passed)
    }
}
