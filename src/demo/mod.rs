//! `demo`: the real gateway on loopback, in front of a sample agent for each dialect.

pub mod samples;

use std::{fmt::Write as _, io::Write as _, net::SocketAddr, path::Path, time::Duration};

use tokio::net::TcpListener;

use crate::{
    app::{self, App, starter},
    auth,
    net::BoxError,
    protocol::Scope,
};
use samples::Sample;

/// What the two vendors' samples take as their own token.
const SAMPLE_TOKEN: &str = "sample-token";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only this sample agent, with no gateway. star and intugle take the bearer token "sample-token"
    #[arg(long, value_name = "NAME", value_parser = Sample::ALL.map(Sample::name))]
    sample: Option<String>,
    /// Where the gateway, or the one sample, listens [default: 127.0.0.1:8443, or any free port]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

pub(crate) async fn run(options: Options) -> Result<(), BoxError> {
    if let Some(sample) = Sample::ALL.into_iter().find(|sample| options.sample.as_deref() == Some(sample.name())) {
        let listener = TcpListener::bind(options.listen.unwrap_or(loopback(0))).await?;
        writeln!(
            std::io::stdout(),
            "The {} sample is at http://{}{}",
            sample.dialect(),
            listener.local_addr()?,
            sample.path()
        )?;
        return Ok(samples::serve(sample, listener, SAMPLE_TOKEN.to_owned()).await?);
    }
    let folder = tempfile::Builder::new().prefix("a2a-gateway-demo-").tempdir()?;
    starter::write_credentials(folder.path())?;
    starter::create(&folder.path().join("sample.token"), SAMPLE_TOKEN, 0o600)?;
    let path = folder.path().join("gateway.toml");
    starter::create(&path, &start_samples(options.listen.unwrap_or_else(|| preferably(8443))).await?, 0o600)?;

    let (source, config) = app::load(&path)?;
    let scopes = [Scope::All.name().to_owned()];
    let token = auth::mint(&config.auth.issuers[0], "demo", &scopes, Default::default(), Duration::from_hours(24))?;
    let app = App::start(source, config).await?;
    write!(std::io::stdout(), "{}", guide(&app, folder.path(), &token))?;
    app.run().await;
    Ok(())
}

fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn preferably(port: u16) -> SocketAddr {
    loopback(if std::net::TcpListener::bind(loopback(port)).is_ok() { port } else { 0 })
}

/// Starts the samples, and gives the configuration of a gateway in front of them.
async fn start_samples(listen: SocketAddr) -> Result<String, BoxError> {
    let mut config = format!(
        "[server]\nlisten = \"{listen}\"\ntls = {{ cert = \"{}\", key = \"{}\" }}\ndrain = \"2s\"\n\n[admin]\nlisten = \"{}\"\n\n\
         [[auth.issuers]]\nissuer = \"demo\"\naudience = \"agents\"\nsecret = {{ file = \"{}\" }}\n\n\
         [groups.everyone]\nmembers = {:?}\n",
        starter::CERT,
        starter::KEY,
        preferably(9090),
        starter::SECRET,
        Sample::ALL.map(Sample::name),
    );
    for sample in Sample::ALL {
        let listener = TcpListener::bind(loopback(0)).await?;
        let name = sample.name();
        let url = format!("http://{}{}", listener.local_addr()?, sample.path());
        write!(config, "\n[agents.{name}]\nurl = \"{url}\"\ndialect = \"{}\"\n", sample.dialect())?;
        if sample.needs_token() {
            writeln!(config, "credential = {{ bearer = {{ file = \"sample.token\" }} }}")?;
        }
        tokio::spawn(samples::serve(sample, listener, SAMPLE_TOKEN.to_owned()));
    }
    Ok(config)
}

fn guide(app: &App, folder: &Path, token: &str) -> String {
    let url = format!("https://{}", app.address);
    let admin = format!("http://{}", app.admin_address);
    let certificate = folder.join(starter::CERT).display().to_string().replace('\'', "'\\''");
    let call = |agent: &str, token: Option<&str>, body: &str| {
        let authorization = token.map(|token| format!("\n  -H 'Authorization: Bearer {token}' \\")).unwrap_or_default();
        format!(
            "curl -sN --cacert '{certificate}' {url}/agents/{agent} \\{authorization}\n  -H 'Content-Type: application/json' \\\n  -d '{body}'"
        )
    };
    let request = |method: &str, message: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{"message":{message}}}}}"#)
    };
    let v03 = request(
        "message/stream",
        r#"{"messageId":"m1","role":"user","parts":[{"kind":"text","text":"Show revenue by month"}]}"#,
    );
    let intugle = request(
        "message/send",
        r#"{"message_id":"m2","role":"user","parts":[{"text":"Hello","media_type":"text/plain"}]}"#,
    );
    let v1 = request(
        "SendMessage",
        r#"{"messageId":"m3","role":"ROLE_USER","parts":[{"text":"echo Hello from everyone"}]}"#,
    );
    let steps = [
        ("A camelCase (A2A 0.3) client streams from the Intugle agent", call("intugle", Some(token), &v03)),
        ("An Intugle client streams from the A2A 1.0 agent", call("modern", Some(token), &intugle)),
        ("An A2A 1.0 client asks all four at once, and gets one task", call("everyone", Some(token), &v1)),
        ("Without a token: 401", call("modern", None, &v1).replacen("-sN", "-si", 1)),
        ("The counters", format!("curl -s {admin}/metrics | grep -E '^a2a_gateway_(requests|rejections)_total'")),
    ];
    let agents = Sample::ALL.map(|sample| format!("{} ({})", sample.name(), sample.dialect())).join(", ");
    let steps: String = steps.iter().map(|(title, command)| format!("# {title}\n{command}\n\n")).collect();
    format!(
        "a2a-gateway is at {url}, and its status page at {admin}\n\
         Behind it are sample agents with scripted answers: {agents}, and the group everyone.\n\
         Its configuration is {}. Paste these into another terminal:\n\n{steps}\
         The samples also know the words reply, ask, chunks, slow, wait, file, fail and crash. Ctrl-C stops the demo.\n\n",
        folder.join("gateway.toml").display(),
    )
}
