//! Webhooks of the 1.0 and 0.3 samples. A sample calls only `http://` on loopback, and tries each notification once.

use std::{error::Error, net::SocketAddr, time::Duration};

use http::{HeaderName, Request, header};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use url::{Position, Url};

use super::{
    fault::Fault,
    rpc,
    tasks::{Event, Task, new_id},
};

const MAX_WEBHOOKS: usize = 10;

pub struct Webhook {
    config: Value,
    address: SocketAddr,
    target: String,
    headers: Vec<(HeaderName, String)>,
}

impl Webhook {
    /// `scheme` is that of the configuration's `authentication`, which the versions spell differently.
    pub fn new(config: &Value, scheme: Option<&str>) -> Result<Self, Fault> {
        let refused = || Fault::params("a sample calls only http:// URLs with a loopback address");
        let url = Url::parse(rpc::required(config, "url")?).map_err(|_| refused())?;
        let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
        let address: SocketAddr = address.parse().map_err(|_| refused())?;
        if url.scheme() != "http" || !address.ip().is_loopback() {
            return Err(refused());
        }
        let mut headers = Vec::new();
        if let Some(token) = rpc::optional(config, "token")? {
            headers.push((HeaderName::from_static("x-a2a-notification-token"), token.to_owned()));
        }
        if let (Some(scheme), Some(credentials)) = (scheme, config["authentication"]["credentials"].as_str()) {
            headers.push((header::AUTHORIZATION, format!("{scheme} {credentials}")));
        }
        Ok(Self { config: config.clone(), address, target: url[Position::BeforePath..].to_owned(), headers })
    }

    /// Returns the configuration with its id. `write` makes the body for an event.
    pub fn register(mut self, task: &Task, write: fn(&Task, Event) -> Value) -> Result<Value, Fault> {
        let id = rpc::optional(&self.config, "id")?.map_or_else(new_id, str::to_owned);
        self.config["id"] = json!(id);
        let config = self.config.clone();
        let stop = CancellationToken::new();
        let mut record = task.lock();
        record.webhooks.retain(|(known, ..)| *known != id);
        if record.webhooks.len() == MAX_WEBHOOKS {
            return Err(Fault::params("the task has too many webhooks"));
        }
        record.webhooks.push((id, config.clone(), stop.clone().drop_guard()));
        if !record.now.status.state.is_terminal() {
            let mut events = record.watch();
            let task = task.clone();
            tokio::spawn(stop.run_until_cancelled_owned(async move {
                while let Some(Ok(event)) = events.recv().await {
                    tokio::time::timeout(Duration::from_secs(10), self.post(write(&task, event))).await.ok();
                }
            }));
        }
        Ok(config)
    }

    async fn post(&self, body: Value) -> Result<(), Box<dyn Error + Send + Sync>> {
        let mut request = Request::post(&self.target)
            .header(header::HOST, self.address.to_string())
            .header(header::CONTENT_TYPE, "application/json");
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let (mut sender, connection) = http1::handshake(TokioIo::new(TcpStream::connect(self.address).await?)).await?;
        tokio::spawn(connection);
        sender.send_request(request.body(body.to_string())?).await?;
        Ok(())
    }
}

pub fn list(task: &Task) -> Vec<Value> {
    task.lock().webhooks.iter().map(|(_, config, _)| config.clone()).collect()
}

/// Without an id, the first.
pub fn get(task: &Task, id: Option<&str>) -> Result<Value, Fault> {
    list(task).into_iter().find(|config| id.is_none_or(|id| config["id"] == id)).ok_or(Fault::NoTask)
}

pub fn delete(task: &Task, id: &str) {
    task.lock().webhooks.retain(|(known, ..)| known != id);
}
