//! Asks the sentinels where the primary is.

use std::collections::HashMap;
use std::time::Duration;

use ::redis::{Client, ConnectionInfo, ErrorKind, RedisConnectionInfo, RedisResult};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use super::RedisConfig;
use super::dialer::Dialer;
use super::socket::Socket;

/// How long to wait for the other sentinels once one has answered.
const STRAGGLER_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Sentinels {
    primary: String,
    sentinels: Vec<(Client, Option<Socket>)>,
    /// The highest accepted configuration epoch, which each failover raises. A partitioned sentinel still reports an
    /// older primary, with a lower epoch.
    epoch: u64,
}

impl Sentinels {
    pub(super) fn new(config: &RedisConfig, dialer: &Dialer) -> RedisResult<Option<Self>> {
        let Some(primary) = config.sentinel.clone() else { return Ok(None) };
        let password = config.sentinel_password.iter().map(|password| password.expose());
        let login =
            password.fold(RedisConnectionInfo::default(), RedisConnectionInfo::set_password);
        let sentinel = |node: &ConnectionInfo| {
            Ok((dialer.client(node.clone().set_redis_settings(login.clone()))?, None))
        };
        let sentinels = dialer.nodes.iter().map(sentinel).collect::<RedisResult<_>>()?;
        Ok(Some(Self { primary, sentinels, epoch: 0 }))
    }

    pub(super) async fn primary(&mut self, dialer: &Dialer) -> RedisResult<Client> {
        let (name, count) = (&self.primary, self.sentinels.len());
        let mut asked: FuturesUnordered<_> =
            self.sentinels.iter_mut().map(|sentinel| ask(dialer, sentinel, name)).collect();
        let (mut answers, mut failure) = (Vec::new(), None);
        while answers.is_empty()
            && let Some(answer) = asked.next().await
        {
            failure = answer.map(|answer| answers.push(answer)).err();
        }
        let others = async {
            while let Some(answer) = asked.next().await {
                answers.extend(answer);
            }
        };
        let _ = timeout(STRAGGLER_TIMEOUT, others).await;
        // Accept a lower epoch if every sentinel answered, since sentinels that were set up afresh count from zero.
        let least = if answers.len() == count { 0 } else { self.epoch };
        let Some((epoch, host, port)) = answers.into_iter().max().filter(|it| it.0 >= least) else {
            return Err(failure.unwrap_or((ErrorKind::Client, "the sentinels are behind").into()));
        };
        self.epoch = epoch;
        dialer.client(dialer.node_at(&host, port))
    }
}

/// Asks one sentinel for the configuration epoch, and the primary's host and port.
async fn ask(
    dialer: &Dialer,
    (client, kept): &mut (Client, Option<Socket>),
    name: &str,
) -> RedisResult<(u64, String, u16)> {
    // Taken out, so that a socket which fails or is too slow is not used again.
    let mut socket = match kept.take() {
        Some(socket) => socket,
        None => dialer.open(client).await?,
    };
    let mut questions = ::redis::pipe();
    questions.cmd("SENTINEL").arg("MASTER").arg(name);
    questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name);
    let answers = timeout(dialer.time_limit, questions.query_async(&mut socket.connection));
    let (state, (host, port)): (HashMap<String, String>, _) =
        answers.await.map_err(std::io::Error::from)??;
    *kept = Some(socket);
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    Ok((epoch.unwrap_or_default(), host, port))
}
