use std::net::SocketAddr;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, Command};

use crate::{Client, Protocol, eventually};

/// A program under test, with its log. It is killed if the test ends first.
pub struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStderr>>,
    log: String,
}

impl Process {
    /// A command that runs `program` on a free port.
    pub fn command(program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LILY__SERVER__ADDRESS", "127.0.0.1:0").env_remove("RUST_BACKTRACE");
        command
    }

    /// Starts the command.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        Self { child, lines, log: String::new() }
    }

    /// Reads the log up to the next line that holds `text`, and returns that line.
    pub async fn expect(&mut self, text: &str) -> String {
        loop {
            let line =
                eventually(&format!("{text:?}, after\n{}", self.log), self.lines.next_line())
                    .await
                    .unwrap();
            let line = line.unwrap_or_else(|| {
                panic!("the program ended before {text:?}, after\n{}", self.log)
            });
            self.log.extend([&line, "\n"]);
            if line.contains(text) {
                return line;
            }
        }
    }

    /// Waits for the program to log its address.
    pub async fn address(&mut self) -> SocketAddr {
        self.expect("listening on")
            .await
            .split("//")
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Starts `program`, and connects to it over HTTP/1.1.
    pub async fn serve(program: &str) -> (Self, Client, SocketAddr) {
        let mut process = Self::spawn(&mut Self::command(program));
        let address = process.address().await;
        (process, Client::connect(address, Protocol::Http1).await, address)
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// Sends it a signal, such as `"TERM"`.
    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    /// Waits for its exit status, and leaves its log in the pipe.
    pub async fn exit_unread(&mut self) -> Option<i32> {
        self.child.wait().await.unwrap().code()
    }

    /// Waits for it to end. Returns its exit status, unless a signal killed it, and its whole log.
    pub async fn exit(mut self) -> (Option<i32>, String) {
        while let Some(line) =
            eventually("the program to end", self.lines.next_line()).await.unwrap()
        {
            self.log.extend([&line, "\n"]);
        }
        (self.child.wait().await.unwrap().code(), self.log)
    }
}
