//! From a URL to what it names. Nothing redirects, and a trailing slash never matters.

use std::{collections::HashMap, sync::Arc};

use http::{Method, header, request::Parts};
use indexmap::IndexMap;

use super::Route;
use crate::protocol::{
    Binding, Dialect, Error, Reason,
    binding::grpc,
    dialect::{DESCRIPTIONS, ResourcePath},
};

#[derive(Default)]
pub struct Routes {
    pub by_name: IndexMap<Arc<str>, Arc<Route>, foldhash::fast::RandomState>,
    /// By lower-case host name.
    pub by_host: HashMap<String, Arc<Route>>,
    pub default: Option<Arc<Route>>,
    /// The path of the public URL. A balancer in front may or may not have taken it off.
    pub prefix: String,
}

pub enum Target<'a> {
    /// Without a route, the call's `tenant` names it.
    Call(Option<&'a Arc<Route>>, Entrance<'a>),
    /// With the dialect whose `pinned_path` it is below.
    Card(&'a Arc<Route>, Option<Dialect>),
    Resource(&'a Arc<Route>, Resource<'a>),
    Directory,
    SigningKeys,
    Hook(&'a str),
}

/// The binding that a URL belongs to, with what the URL says of the call.
#[derive(Clone, Copy)]
pub enum Entrance<'a> {
    JsonRpc { pinned: Option<Dialect> },
    Rest(&'a str),
    Grpc(&'a str),
}

impl Entrance<'_> {
    pub fn binding(self) -> Binding {
        match self {
            Self::JsonRpc { .. } => Binding::JsonRpc,
            Self::Rest(_) => Binding::Rest,
            Self::Grpc(_) => Binding::Grpc,
        }
    }
}

pub enum Resource<'a> {
    File(&'a str),
    InContext { path: &'static ResourcePath, context: &'a str, id: &'a str },
}

/// What follows `prefix`, if that is whole segments of `path`.
fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn no_agent() -> Error {
    Error::new(Reason::AgentNotFound, "There is no such agent; GET /agents lists them")
}

/// The binding whose form of error a path should get, even if it names nothing.
pub fn binding_of(path: &str) -> Binding {
    match () {
        () if path.contains(grpc::SERVICE_PATH) => Binding::Grpc,
        () if path.contains("/rest/") && !path.ends_with("/agents/rest/") => Binding::Rest,
        () => Binding::JsonRpc,
    }
}

impl Routes {
    pub fn resolve<'a>(&'a self, head: &Parts, path: &'a str) -> Result<Target<'a>, Error> {
        let path = path.trim_end_matches('/');
        let (target, method) = match below(path, &self.prefix).filter(|_| !self.prefix.is_empty()) {
            Some(rest) => self.target(head, rest).or_else(|error| self.target(head, path).map_err(|_| error))?,
            None => self.target(head, path)?,
        };
        let is_head_of_get = method == Some(Method::GET) && head.method == Method::HEAD;
        match method.filter(|method| *method != head.method && !is_head_of_get) {
            Some(method) => Err(Error::only_method(method)),
            None => Ok(target),
        }
    }

    /// The target, and the one method that it takes.
    fn target<'a>(&'a self, head: &Parts, path: &'a str) -> Result<(Target<'a>, Option<Method>), Error> {
        if let Some(named) = path.strip_prefix("/agents/") {
            let (name, rest) = named.split_at(named.find('/').unwrap_or(named.len()));
            return below_base(self.by_name.get(name).ok_or_else(no_agent)?, rest);
        }
        Ok(match path {
            "/agents" => (Target::Directory, Some(Method::GET)),
            "/.well-known/jwks.json" => (Target::SigningKeys, Some(Method::GET)),
            _ => match (path.strip_prefix("/hooks/"), path.strip_prefix(grpc::SERVICE_PATH)) {
                (Some(secret), _) => (Target::Hook(secret), Some(Method::POST)),
                (_, Some(method)) => (Target::Call(None, Entrance::Grpc(method)), None),
                _ => return below_base(self.of_tenant(head, None)?, path),
            },
        })
    }

    /// The agent at the root: the one named, else the host's, else the default.
    pub fn of_tenant(&self, head: &Parts, tenant: Option<&str>) -> Result<&Arc<Route>, Error> {
        let of_host = || {
            let authority = head.uri.host().or_else(|| head.headers.get(header::HOST)?.to_str().ok())?;
            self.by_host.get(&authority.split(':').next()?.trim_end_matches('.').to_ascii_lowercase())
        };
        match tenant {
            Some(name) => self.by_name.get(name),
            None if self.by_host.is_empty() => self.default.as_ref(),
            None => of_host().or(self.default.as_ref()),
        }
        .ok_or_else(no_agent)
    }
}

fn below_base<'a>(route: &'a Arc<Route>, path: &'a str) -> Result<(Target<'a>, Option<Method>), Error> {
    let below_pinned =
        DESCRIPTIONS.iter().find_map(|dialect| Some((dialect.spelling, below(path, dialect.clients.pinned_path?)?)));
    let pinned = below_pinned.map(|(dialect, _)| dialect);
    let endpoint = below_pinned.map_or(path, |(_, rest)| rest);
    let is_endpoint = |path: &str| DESCRIPTIONS.iter().any(|dialect| dialect.clients.endpoint_path == path);
    if is_endpoint(endpoint) {
        return Ok((Target::Call(Some(route), Entrance::JsonRpc { pinned }), Some(Method::POST)));
    }
    if let Some((base, "agent-card.json" | "agent.json")) = endpoint.split_once("/.well-known/")
        && is_endpoint(base)
    {
        return Ok((Target::Card(route, pinned), Some(Method::GET)));
    }
    if let Some(entrance) =
        below(path, "/rest").map(Entrance::Rest).or(path.strip_prefix(grpc::SERVICE_PATH).map(Entrance::Grpc))
    {
        return Ok((Target::Call(Some(route), entrance), None));
    }
    let file = path.strip_prefix("/files/").filter(|id| !id.contains('/')).map(Resource::File);
    let mut resource_paths = DESCRIPTIONS.iter().filter_map(|dialect| dialect.agents.context_resources.as_ref());
    let in_context = resource_paths
        .find_map(|form| form.read(path).map(|(context, id)| Resource::InContext { path: form, context, id }));
    let resource = file.or(in_context).ok_or_else(|| Error::new(Reason::NotFound, "Nothing is served at this path"))?;
    Ok((Target::Resource(route, resource), Some(Method::GET)))
}
