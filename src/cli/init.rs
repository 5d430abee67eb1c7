//! `init`: a working configuration from the cards of agents that are running.

use std::{collections::HashSet, fmt::Write, net::SocketAddr, path::Path};

use futures_util::future::join_all;
use url::Url;

use super::print;
use crate::{
    app::starter::{self, CERT, KEY, SECRET},
    config::Name,
    net::{self, BoxError, Endpoint, Trust},
    protocol::{Binding, Dialect, card::Card, dialect::agentic_star},
    upstream::card_locations,
};

const CONFIG: &str = "gateway.toml";

fn preamble(Options { listen, admin_listen, .. }: &Options) -> String {
    let port = listen.port();
    format!(
        r#"# `a2a-gateway check --connect` tests this file, and `a2a-gateway schema` describes every key.
# A running gateway takes up changes by itself.

[server]
listen = "{listen}"
# What cards tell clients to call. Change it to the name that they reach the gateway by.
public_url = "https://localhost:{port}"
# Self-signed, for localhost. Replace it with one for public_url.
tls = {{ cert = "{CERT}", key = "{KEY}" }}

[admin]
listen = "{admin_listen}" # /metrics, /healthz, /readyz and the status page

# `a2a-gateway token --subject NAME` makes this issuer's tokens.
[[auth.issuers]]
issuer = "a2a-gateway"
audience = "agents"
secret = {{ file = "{SECRET}" }}

# Your identity provider's keys are found by OpenID discovery:
# [[auth.issuers]]
# issuer = "https://login.example.com"
# audience = "agents"

[limits]
rate = "100/s" # for each caller
burst = 200
body = "8MiB"
"#
    )
}

#[derive(clap::Args)]
pub struct Options {
    /// Each agent's base URL, or its card's. Without a name, it is named after its card
    #[arg(value_name = "[NAME=]URL", required = true)]
    agents: Vec<String>,
    /// Where the gateway is to listen
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8443")]
    listen: SocketAddr,
    /// Where metrics, health and the status page are to be served
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9090")]
    admin_listen: SocketAddr,
}

struct Found {
    name: Option<String>,
    card_url: Url,
    card: Card,
}

pub async fn run(options: Options) -> Result<(), BoxError> {
    if let Some(file) = [CONFIG, CERT, KEY, SECRET].into_iter().find(|file| Path::new(file).symlink_metadata().is_ok())
    {
        return Err(format!("{file} is already here, and init overwrites nothing").into());
    }
    let found = join_all(
        options.agents.iter().map(async |argument| find(argument).await.map_err(|why| format!("{argument}: {why}"))),
    );
    let found = found.await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut taken = HashSet::new();
    if let Some(name) = found.iter().filter_map(|found| found.name.clone()).find(|name| !taken.insert(name.clone())) {
        return Err(format!("the name {name} is given twice").into());
    }
    let mut config = preamble(&options);
    let mut names = Vec::new();
    for found in &found {
        let name = found.name.clone().unwrap_or_else(|| unused_name(&found.card.name, &mut taken));
        describe(&mut config, &name, found)?;
        names.push(name);
    }
    starter::write_credentials(Path::new(""))?;
    starter::create(Path::new(CONFIG), &config, 0o644)?;
    let message = r#"{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"parts":[{"kind":"text","text":"Hello"}]}}}"#;
    print(format!(
        "Wrote {CONFIG}, {CERT}, {KEY} and {SECRET}, for: {}\n\nNext:\n  a2a-gateway serve\n\nand in another terminal:\n  \
         TOKEN=$(a2a-gateway token --subject me)\n  curl --cacert {CERT} https://localhost:{}/agents/{} \\\n    \
         -H \"Authorization: Bearer $TOKEN\" -H 'Content-Type: application/json' \\\n    -d '{message}'",
        names.join(", "),
        options.listen.port(),
        names[0],
    ))
}

async fn find(argument: &str) -> Result<Found, BoxError> {
    let (name, url) = match argument.split_once('=').filter(|(name, _)| !name.contains([':', '/'])) {
        Some((name, url)) => (
            Some(toml::Value::from(name).try_into::<Name>().map_err(|error| error.message().to_owned())?.to_string()),
            url,
        ),
        None => (None, argument),
    };
    let url = Url::parse(&if url.contains("://") { url.to_owned() } else { format!("http://{url}") })?;
    let candidates = if url.path().ends_with(".json") { vec![url] } else { card_locations(&url) };
    let mut first_failure = None;
    for card_url in candidates {
        let request = http::Request::get("/").header("a2a-version", Dialect::V1.name()).body(Default::default())?;
        let response = net::fetch(Endpoint::new(&card_url, &Trust::default()), &card_url, request).await?;
        let card = match response.status() {
            http::StatusCode::OK => Card::read(response.body(), "agent"),
            status => Err(format!("it answered {status}")),
        };
        match card {
            Ok(card) => return Ok(Found { name, card_url, card }),
            Err(why) => first_failure = first_failure.or(Some(format!("no card at {card_url}: {why}"))),
        }
    }
    Err(first_failure.unwrap_or_default().into())
}

fn unused_name(title: &str, taken: &mut HashSet<String>) -> String {
    let words = title.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut base = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    base.truncate(40);
    let base = Some(base.trim_end_matches('-')).filter(|base| !base.is_empty()).unwrap_or("agent");
    let mut names = std::iter::once(base.to_owned()).chain((2..).map(|number| format!("{base}-{number}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

/// The endpoint's path comes from the card, and its origin from the argument: cards often name an address that
/// only the agent itself can reach.
fn describe(config: &mut String, name: &str, Found { card, card_url, .. }: &Found) -> Result<(), BoxError> {
    let rank = |binding| {
        [Some(Binding::JsonRpc), Some(Binding::Rest), Some(Binding::Grpc), None]
            .iter()
            .position(|known| *known == binding)
    };
    let interface =
        card.interfaces.iter().min_by_key(|interface| (rank(interface.binding), interface.dialect != card.dialect));
    let (binding, dialect) = interface.map_or((None, card.dialect), |interface| (interface.binding, interface.dialect));
    let mut url = card_url.clone();
    let beside_card =
        card_url.path().split("/.well-known/").next().filter(|_| card_url.path().contains("/.well-known/"));
    let stated = interface.and_then(|interface| Url::parse(&interface.url).ok()).filter(|url| url.has_host());
    url.set_path(stated.as_ref().map_or(beside_card.unwrap_or("/"), Url::path));
    url.set_query(stated.as_ref().and_then(Url::query));
    if binding == Some(Binding::Grpc) {
        let port = interface.and_then(|interface| interface.url.trim_end_matches('/').rsplit(':').next()?.parse().ok());
        url.set_port(port.or(url.port())).map_err(|()| "the URL cannot have a port")?;
        url.set_path("/");
    }
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let title: String = card.name.chars().filter(|letter| !letter.is_control()).take(100).collect();
    let key = if name.contains('.') { quoted(name) } else { name.to_owned() };
    write!(config, "\n# {title}\n[agents.{key}]\nurl = {}\n", quoted(url.as_str()))?;
    if dialect == Dialect::V03 && url.path().trim_end_matches('/') == agentic_star::DESCRIPTION.clients.endpoint_path {
        writeln!(config, "dialect = \"agentic-star\" # by its path; if it is another agent, remove this line")?;
    } else {
        writeln!(config, "# dialect = \"{}\" # read from its card, unless it is stated", dialect.name())?;
    }
    if let Some(binding) = binding.filter(|binding| *binding != Binding::JsonRpc) {
        writeln!(config, "binding = \"{}\"", binding.name())?;
    }
    if !card_locations(&url).contains(card_url) {
        writeln!(config, "card_url = {}", quoted(card_url.as_str()))?;
    }
    let variable = name.to_ascii_uppercase().replace(['-', '.'], "_");
    Ok(writeln!(config, "# credential = {{ bearer = {{ env = \"{variable}_TOKEN\" }} }} # if it needs a token")?)
}
