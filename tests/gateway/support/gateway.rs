//! The gateway as a child process in a folder of its own.

use std::{
    net::SocketAddr,
    path::PathBuf,
    process::{ExitStatus, Output, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::process::Pid;
pub use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    process::{Child, Command},
};

use super::{AUDIENCE, Certificate, Client, ISSUER, SAMPLE_TOKEN, SECRET, eventually, soon, token};

pub const BINARY: &str = env!("CARGO_BIN_EXE_a2a-gateway");

/// A configuration and its files.
///
/// The TOML is merged over a base that has free ports, no TLS, and the issuer "test" whose tokens [`token`] makes.
/// Tables merge, and `[[auth.issuers]]` adds to the list.
pub struct Setup {
    folder: TempDir,
    config: toml::Table,
    env: Vec<(String, String)>,
    certificate: Option<Certificate>,
    read_log: bool,
    file_limit: Option<u32>,
}

impl Setup {
    pub fn new(toml: impl AsRef<str>) -> Self {
        let base = format!(
            r#"
            server = {{ listen = "127.0.0.1:0", tls = false, workers = 2 }}
            admin.listen = "127.0.0.1:0"
            [[auth.issuers]]
            name = "test"
            issuer = "{ISSUER}"
            audience = "{AUDIENCE}"
            secret = {{ file = "secret" }}
            "#
        );
        let folder = tempfile::tempdir().unwrap();
        let setup = Self {
            folder,
            config: base.parse().unwrap(),
            env: Vec::new(),
            certificate: None,
            read_log: true,
            file_limit: None,
        };
        setup.file("secret", SECRET).file("sample-token", SAMPLE_TOKEN).toml(toml)
    }

    pub fn toml(mut self, toml: impl AsRef<str>) -> Self {
        self.merge(toml.as_ref());
        self
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Serves TLS from `cert.pem` and `key.pem`, which the gateway's clients then trust.
    pub fn tls(mut self) -> Self {
        let certificate = Certificate::new();
        self = self.file("cert.pem", &certificate.pem).file("key.pem", &certificate.key_pem);
        self.certificate = Some(certificate);
        self.toml(r#"server.tls = { cert = "cert.pem", key = "key.pem" }"#)
    }

    /// Nobody reads standard output, so its pipe fills.
    pub fn unread_log(mut self) -> Self {
        self.read_log = false;
        self
    }

    /// Runs it under `ulimit -n`. A write past a limit on file sizes then fails, rather than ending it.
    pub fn file_limit(self, descriptors: u32) -> Self {
        Self { file_limit: Some(descriptors), ..self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a command such as `["check"]` to its end, with `--config` added.
    pub async fn run(&self, arguments: &[&str]) -> Output {
        self.save();
        self.run_on("gateway.toml", arguments).await
    }

    /// The same with another file of the folder, used as it is.
    pub async fn run_on(&self, config: &str, arguments: &[&str]) -> Output {
        soon("the command's end", self.command(config, arguments).output()).await.unwrap()
    }

    pub async fn start(self) -> Gateway {
        let process = self.spawn().await;
        Gateway { address: process.address, admin_address: process.admin_address, setup: self, process }
    }

    /// Starts `serve`, and does not wait for it.
    pub fn launch(&self) -> Child {
        self.save();
        self.command("gateway.toml", &["serve"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn merge(&mut self, toml: &str) {
        merge(&mut self.config, toml.parse().unwrap_or_else(|error| panic!("{error}")));
    }

    fn save(&self) {
        replace_file(self.path("gateway.toml"), self.config.to_string().as_bytes());
    }

    fn command(&self, config: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(if self.file_limit.is_some() { "/bin/sh" } else { BINARY });
        if let Some(limit) = self.file_limit {
            command.args(["-c", r#"trap "" XFSZ && ulimit -n "$0" && exec "$@""#, &limit.to_string(), BINARY]);
        }
        command.args(arguments).arg("--config").arg(self.path(config));
        command.env_clear().envs(self.env.iter().cloned()).kill_on_drop(true);
        command
    }

    async fn spawn(&self) -> Process {
        self.try_spawn().await.unwrap_or_else(|stderr| panic!("the gateway ended: {stderr}\n{}", self.config))
    }

    /// An error is what a gateway that would not start has said.
    async fn try_spawn(&self) -> Result<Process, String> {
        let mut child = self.launch();
        let stdout = if self.read_log { collect(child.stdout.take().unwrap()) } else { Lines::default() };
        let stderr = collect(child.stderr.take().unwrap());
        let listening = || json_lines(&stderr).into_iter().find(|line| line["event"] == "listening");
        eventually("the gateway listens", async || listening().is_some() || child.try_wait().unwrap().is_some()).await;
        if listening().is_none() {
            eventually("its standard error closes", async || Arc::strong_count(&stderr) == 1).await;
            return Err(stderr.lock().join("\n"));
        }
        let address = |key: &str| listening().unwrap()[key].as_str().unwrap().parse().unwrap();
        Ok(Process { child, address: address("address"), admin_address: address("admin"), stdout, stderr })
    }
}

fn merge(base: &mut toml::Table, more: toml::Table) {
    for (key, value) in more {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(more)) => merge(base, more),
            (Some(toml::Value::Array(base)), toml::Value::Array(more)) if key == "issuers" => base.extend(more),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// By renaming, so that a reload never sees half a file.
fn replace_file(path: PathBuf, content: &[u8]) {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, content).unwrap();
    std::fs::rename(draft, path).unwrap();
}

type Lines = Arc<Mutex<Vec<String>>>;

fn collect(pipe: impl AsyncRead + Unpin + Send + 'static) -> Lines {
    let lines = Lines::default();
    let sink = lines.clone();
    tokio::spawn(async move {
        let mut reader = BufReader::new(pipe).lines();
        while let Ok(Some(line)) = reader.next_line().await {
            sink.lock().push(line);
        }
    });
    lines
}

fn json_lines(lines: &Lines) -> Vec<Value> {
    lines.lock().iter().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

struct Process {
    child: Child,
    address: SocketAddr,
    admin_address: SocketAddr,
    stdout: Lines,
    stderr: Lines,
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the gateway's standard error:\n{}", self.stderr.lock().join("\n"));
        }
    }
}

/// Killed when dropped.
pub struct Gateway {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    process: Process,
    pub setup: Setup,
}

impl Gateway {
    pub async fn start(toml: impl AsRef<str>) -> Self {
        Setup::new(toml).start().await
    }

    pub fn url(&self) -> String {
        self.anonymous().origin()
    }

    pub fn certificate(&self) -> &Certificate {
        self.setup.certificate.as_ref().expect("TLS is off")
    }

    pub fn anonymous(&self) -> Client {
        Client::new(self.address, self.setup.certificate.as_ref())
    }

    /// Alice, with `a2a:all`.
    pub fn client(&self) -> Client {
        self.caller("alice", "a2a:all")
    }

    pub fn caller(&self, subject: &str, scope: &str) -> Client {
        self.anonymous().bearer(token(subject, scope))
    }

    pub fn admin(&self) -> Client {
        Client::new(self.admin_address, None)
    }

    /// The sum of the series of `a2a_gateway_<name>` that have all of `labels`; 0 if there is none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.admin().get("/metrics").send().await.text;
        let name = format!("a2a_gateway_{name}");
        let series = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(&name));
        let has = |line: &str, (key, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| line.contains(&format!("{before}{key}=\"{value}\"")))
        };
        let matching = series.filter(|line| labels.iter().all(|label| has(line, label)));
        matching.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub async fn await_metric(&self, name: &str, labels: &[(&str, &str)], expected: f64) {
        let what = format!("{name} {labels:?} is {expected}");
        eventually(&what, async || self.metric(name, labels).await == expected).await;
    }

    pub fn access_log(&self) -> Vec<Value> {
        self.process.stdout.lock().iter().map(|line| serde_json::from_str(line).expect(line)).collect()
    }

    pub fn stderr(&self) -> String {
        self.process.stderr.lock().join("\n")
    }

    /// How many lines of standard error have this `event`.
    pub fn logged(&self, event: &str) -> usize {
        json_lines(&self.process.stderr).iter().filter(|line| line["event"] == event).count()
    }

    /// Sends `SIGHUP` and waits for the reload.
    pub async fn reload(&self) {
        let before = self.logged("reloaded");
        self.signal(Signal::HUP);
        eventually("a reload", async || self.logged("reloaded") > before).await;
    }

    pub fn is_running(&mut self) -> bool {
        self.process.child.try_wait().unwrap().is_none()
    }

    /// Merges `toml` into the configuration file. Sends no signal.
    pub fn reconfigure(&mut self, toml: impl AsRef<str>) {
        self.setup.merge(toml.as_ref());
        self.setup.save();
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        replace_file(self.setup.path(name), content.as_ref());
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id().expect("the gateway has ended")
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_raw(self.pid().try_into().unwrap()).unwrap(), signal).unwrap();
    }

    pub async fn exited(&mut self) -> ExitStatus {
        soon("the gateway's end", self.process.child.wait()).await.unwrap()
    }

    /// `kill -9`, if it still runs.
    pub async fn kill(&mut self) {
        self.process.child.start_kill().ok();
        self.exited().await;
    }

    /// Kills it and starts it again, with the same folder and public port.
    pub async fn restart(&mut self) {
        self.try_restart().await.unwrap();
    }

    /// An error is what a gateway that would not start has said.
    pub async fn try_restart(&mut self) -> Result<(), String> {
        self.kill().await;
        self.setup.merge(&format!("server.listen = \"{}\"", self.address));
        self.process = self.setup.try_spawn().await?;
        self.admin_address = self.process.admin_address;
        Ok(())
    }
}
