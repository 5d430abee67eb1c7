//! Reaches the server that takes writes, in each topology.

use std::{collections::VecDeque, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue, IntoConnectionInfo,
    RedisResult, TlsCertificates, Value,
    aio::MultiplexedConnection,
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    cluster_routing::{MultipleNodeRoutingInfo, RoutingInfo, SingleNodeRoutingInfo},
    io::tcp::TcpSettings,
};

use super::Result;
use crate::{
    net::tls::PROVIDER,
    store::{RedisLocation, StoreError, Topology},
};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
const SENTINEL_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// One server of a cluster.
#[derive(Clone)]
pub struct Node {
    host: String,
    port: u16,
}

impl Connection {
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    /// The addresses of the nodes that take writes. A single server's is `None`.
    pub async fn nodes(&mut self) -> RedisResult<Vec<Option<Node>>> {
        let Self::Cluster(cluster) = self else { return Ok(vec![None]) };
        let everywhere = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None));
        let answers = cluster.route_command(redis::cmd("PING"), everywhere).await?;
        let node = |(address, _): (String, Value)| {
            let (host, port) = address.rsplit_once(':')?;
            Some(Some(Node { host: host.to_owned(), port: port.parse().ok()? }))
        };
        let nodes = redis::from_redis_value::<Vec<_>>(answers)?.into_iter().map(node).collect::<Option<_>>();
        nodes.ok_or_else(|| (ErrorKind::Client, "a node's address cannot be read").into())
    }

    pub async fn query_at<T: FromRedisValue>(&mut self, node: &Option<Node>, command: &Cmd) -> RedisResult<T> {
        let (Self::Cluster(cluster), Some(Node { host, port })) = (&mut *self, node.clone()) else {
            return self.query(command).await;
        };
        let there = RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress { host, port });
        Ok(redis::from_redis_value(cluster.route_command(command.clone(), there).await?)?)
    }
}

pub enum Dialer {
    Single(Box<Client>),
    Sentinel(Box<Sentinels>),
    Cluster(Box<ClusterClient>),
}

impl Dialer {
    pub fn new(location: &RedisLocation) -> Result<Self> {
        // The library takes the process's provider, and panics if it cannot tell which that is.
        let _ = (**PROVIDER).clone().install_default();
        // Only the category: the details may quote a URL.
        Self::build(location).map_err(|error| {
            StoreError::Unusable(format!("a Redis URL or CA certificate is not valid ({})", error.category()))
        })
    }

    fn build(location: &RedisLocation) -> RedisResult<Self> {
        let parse = |url: &String| {
            Ok(url.as_str().into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
        };
        let nodes = location.urls.iter().map(parse).collect::<RedisResult<Vec<_>>>()?;
        let first = nodes.first().ok_or((ErrorKind::InvalidClientConfig, "no URL"))?.clone();
        let first = with_password(first, &location.password);
        let roots = (location.ca_pem.clone())
            .filter(|_| matches!(first.addr(), ConnectionAddr::TcpTls { .. }))
            .map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem) });
        Ok(match &location.topology {
            Topology::Single => Self::Single(Box::new(client(first, &roots)?)),
            Topology::Sentinel { master, password } => {
                let sentinel = |node: ConnectionInfo| {
                    // A database number is meant for the master: a sentinel has none.
                    let settings = node.redis_settings().clone().set_db(0);
                    client(with_password(node.set_redis_settings(settings), password), &roots)
                };
                let clients = nodes.into_iter().map(sentinel).collect::<RedisResult<_>>()?;
                let name = master.clone();
                Self::Sentinel(Box::new(Sentinels { clients, asked: None, name, like: first, roots, master: None }))
            }
            Topology::Cluster => {
                let mut builder =
                    ClusterClient::builder(nodes.into_iter().map(|node| with_password(node, &location.password)))
                        .tcp_settings(TcpSettings::default().set_nodelay(true))
                        .connection_timeout(CONNECT_TIMEOUT)
                        .response_timeout(RESPONSE_TIMEOUT)
                        .retries(4)
                        .min_retry_wait(20)
                        .max_retry_wait(200);
                if let Some(roots) = roots {
                    builder = builder.certs(roots);
                }
                Self::Cluster(Box::new(builder.build()?))
            }
        })
    }

    pub async fn connect(&mut self) -> RedisResult<Connection> {
        match self {
            Self::Single(client) => connect(client).await.map(Connection::Single),
            Self::Sentinel(sentinels) => sentinels.connect().await.map(Connection::Single),
            Self::Cluster(client) => client.get_async_connection().await.map(Connection::Cluster),
        }
    }

    /// Whether another server has become the master. The old one may go on taking writes that will be lost.
    pub async fn has_moved(&mut self) -> bool {
        let Self::Sentinel(sentinels) = self else { return false };
        sentinels.locate().await.is_ok_and(|master| Some(master) != sentinels.master)
    }
}

/// Asked directly, because the library's client opens a new connection to the master for every question.
pub struct Sentinels {
    /// The first is the one being asked.
    clients: VecDeque<Client>,
    asked: Option<MultiplexedConnection>,
    name: String,
    /// The master's settings, but for its address.
    like: ConnectionInfo,
    roots: Option<TlsCertificates>,
    master: Option<(String, u16)>,
}

impl Sentinels {
    async fn connect(&mut self) -> RedisResult<MultiplexedConnection> {
        // The last one asked may be cut off from the others, and naming a master that is gone.
        self.ask_next();
        let (host, port) = self.locate().await?;
        self.master = Some((host.clone(), port));
        let address = match self.like.addr() {
            ConnectionAddr::TcpTls { .. } => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            _ => ConnectionAddr::Tcp(host, port),
        };
        connect(&client(self.like.clone().set_addr(address), &self.roots)?).await
    }

    async fn locate(&mut self) -> RedisResult<(String, u16)> {
        let mut failure = (ErrorKind::Io, "no sentinel answers").into();
        for _ in 0..self.clients.len() {
            match tokio::time::timeout(SENTINEL_TIMEOUT, self.ask()).await {
                Ok(Ok(master)) => return Ok(master),
                Ok(Err(error)) => failure = error,
                Err(_) => {}
            }
            self.ask_next();
        }
        Err(failure)
    }

    async fn ask(&mut self) -> RedisResult<(String, u16)> {
        let connection = match &mut self.asked {
            Some(connection) => connection,
            none => none.insert(connect(&self.clients[0]).await?),
        };
        let master: Option<_> =
            redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(&self.name).query_async(connection).await?;
        master.ok_or_else(|| (ErrorKind::Client, "the sentinels know no master of that name").into())
    }

    fn ask_next(&mut self) {
        self.asked = None;
        self.clients.rotate_left(1);
    }
}

fn with_password(node: ConnectionInfo, password: &Option<String>) -> ConnectionInfo {
    let Some(password) = password else { return node };
    let settings = node.redis_settings().clone().set_password(password);
    node.set_redis_settings(settings)
}

fn client(node: ConnectionInfo, roots: &Option<TlsCertificates>) -> RedisResult<Client> {
    match roots {
        Some(roots) => Client::build_with_tls(node, roots.clone()),
        None => Client::open(node),
    }
}

async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&config).await
}
