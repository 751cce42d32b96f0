//! Redis Cluster. The driver routes each command, and follows failovers and resharding.

use ::redis::aio::{ConnectionLike, MultiplexedConnection};
use ::redis::cluster::{ClusterClient, ClusterClientBuilder};
use ::redis::cluster_async::{ClusterConnection, Connect};
use ::redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, IntoConnectionInfo, Pipeline, RedisFuture, RedisResult,
    Value,
};

use super::dialer::Dialer;
use super::socket::{Request, Socket, error_codes, is_broken, not_connected};
use crate::outbound::limits;

/// The replies on which the driver sends a whole pipeline again.
const RETRIED: [&str; 7] =
    ["ASK", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "READONLY", "TRYAGAIN"];

pub(super) struct Cluster {
    pub(super) shared: ClusterConnection<Node<true>>,
    /// It never sends a command again, since another node would lack a `WATCH`.
    own: ClusterClient,
}

impl Cluster {
    pub(super) async fn connect(dialer: &Dialer) -> RedisResult<Self> {
        let builder = || {
            let builder = ClusterClientBuilder::new(dialer.nodes.iter().cloned())
                .connection_timeout(dialer.patience)
                .tcp_settings(dialer.nodes[0].tcp_settings().clone())
                .min_retry_wait(50)
                .max_retry_wait(1000);
            dialer.certificates.clone().into_iter().fold(builder, ClusterClientBuilder::certs)
        };
        let shared = builder().build()?.get_async_generic_connection().await?;
        Ok(Self { shared, own: builder().retries(0).build()? })
    }

    pub(super) async fn open_own(&self) -> RedisResult<ClusterConnection<Node<false>>> {
        self.own.get_async_generic_connection().await
    }
}

/// The driver's socket to one node. By itself the driver sends a command again if its socket breaks, and so
/// could count one `INCR` twice. Through this it does so only with a command that has not run.
#[derive(Clone)]
pub(super) struct Node<const IS_SHARED: bool>(Socket);

impl<const IS_SHARED: bool> Node<IS_SHARED> {
    async fn send<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        if self.0.lost.is_cancelled() {
            return Err(not_connected("the connection to a node is lost"));
        }
        let reply = self.0.send(request).await.map_err(|error| match is_broken(&error) {
            true => {
                (ErrorKind::Client, "the connection was lost, and the command may have run").into()
            }
            false => error,
        })?;
        let values = R::values(&reply);
        if error_codes(values).any(|code| RETRIED.contains(&code))
            && error_codes(values).count() < values.len()
        {
            return Err(
                (ErrorKind::Client, "the slot moved, and only part of the pipeline ran").into()
            );
        }
        Ok(reply)
    }
}

impl<const IS_SHARED: bool> Connect for Node<IS_SHARED> {
    fn connect_with_config<'a, T>(node: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        Box::pin(async move {
            let socket =
                Socket::new(MultiplexedConnection::connect_with_config(node, config).await?);
            // The driver passes no settings on. A socket of one's own may block, and cannot be pinged.
            Ok(Self(if IS_SHARED {
                socket.with_heartbeat(limits::connect_timeout())
            } else {
                socket
            }))
        })
    }
}

impl<const IS_SHARED: bool> ConnectionLike for Node<IS_SHARED> {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(self.send(command))
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(self.send((pipeline, offset, count)))
    }

    fn get_db(&self) -> i64 {
        self.0.connection.get_db()
    }
}
