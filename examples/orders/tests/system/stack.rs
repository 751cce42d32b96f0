use std::process::Stdio;

use lily_tests::stores::{Server, Store};
use lily_tests::{Client, Process, Protocol, request};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_orders");
pub(crate) const TENANTS: [&str; 2] = ["acme", "rival"];
const PASSWORD: &str = "open sesame";

/// The three servers, with a clerk for each tenant who has the tenant's name.
pub(crate) struct Stack {
    pub(crate) postgres: Server,
    pub(crate) mongo: Server,
    pub(crate) redis: Server,
}

impl Stack {
    pub(crate) async fn start() -> Self {
        Self::after("").await
    }

    /// The same, on a PostgreSQL that has first run `script`.
    pub(crate) async fn after(script: &str) -> Self {
        let own = |store| Server::own(store, false);
        let (postgres, mongo, redis) =
            tokio::join!(own(Store::Postgres), own(Store::Mongo), own(Store::Redis));
        postgres.observer().await.batch_execute(script).await.unwrap();
        let stack = Self { postgres, mongo, redis };
        for tenant in TENANTS {
            let mut command = stack.command();
            let command = command.args(["add-user", tenant, tenant, "clerk"]).stdin(Stdio::piped());
            let mut child = command.spawn().unwrap();
            child
                .stdin
                .take()
                .unwrap()
                .write_all(format!("{PASSWORD}\r\n").as_bytes())
                .await
                .unwrap();
            assert!(child.wait().await.unwrap().success());
        }
        stack
    }

    pub(crate) fn command(&self) -> Command {
        let secret = self.redis.folder().join("jwt");
        std::fs::write(&secret, "a secret that serves only these tests\n").unwrap();
        let mut command = Process::command(PROGRAM);
        command.envs([
            ("LILY__POSTGRES__URL", &*self.postgres.url),
            ("LILY__MONGODB__URL", &self.mongo.url),
            ("LILY__REDIS__URL", &self.redis.url),
            ("LILY__JWT__SECRET_FILE", secret.to_str().unwrap()),
            ("LILY__LOG__ACCESS", "false"),
        ]);
        command
    }

    pub(crate) async fn replica(&self, port: u16, settings: &[(&str, &str)]) -> Process {
        let mut command = self.command();
        command.env("LILY__SERVER__ADDRESS", format!("127.0.0.1:{port}"));
        command.envs(settings.iter().map(|(key, value)| (format!("LILY__{key}"), value)));
        let mut replica = Process::spawn(&mut command);
        replica.address().await;
        replica
    }
}

pub(crate) async fn connect(port: u16) -> Option<Client> {
    Client::try_connect(([127, 0, 0, 1], port).into(), Protocol::Http1, 0).await.ok()
}

pub(crate) async fn status_of(port: u16, line: &str) -> Option<u16> {
    let mut client = connect(port).await?;
    Some(client.start(request(line), "").await.await.ok()?.status().as_u16())
}

pub(crate) async fn sign_in(port: u16, name: &str) -> String {
    let mut client = connect(port).await.unwrap();
    let head = request("POST /sessions").header("content-type", "application/json");
    let reply = client.send(head, json!({ "name": name, "password": PASSWORD }).to_string()).await;
    reply.json().await["token"].as_str().unwrap().to_owned()
}
