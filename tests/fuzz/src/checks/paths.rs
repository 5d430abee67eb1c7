//! REST routes, queries and the encoding of ids in paths. The input is `METHOD PATH?QUERY`, and is also tried as an id.

use bytes::Bytes;
use url::Url;

use crate::protocol::{
    Binding, Error, Operation,
    binding::{Envelope, Received, rest},
    model::Request,
    read::MAX_ID_BYTES,
};

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    check_as_id(text);
    let Some((method, target)) = text.split_once(' ') else { return };
    if let Ok(Received { request, .. }) = read(method, target, b"").1 {
        check_rewriting(&request);
    }
}

pub(super) fn read(method: &str, target: &str, body: &[u8]) -> (Envelope, Result<Received, Error>) {
    let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
    let (method, mut envelope) = (method.parse().unwrap_or_default(), Envelope::new(Binding::Rest));
    let read = rest::read_request(&method, path, query, Bytes::copy_from_slice(body), &mut envelope);
    (envelope, read)
}

fn check_as_id(id: &str) {
    let Ok(segment) = rest::encode_segment(id) else { return assert!(matches!(id, "." | "..")) };
    let fits = (1..=MAX_ID_BYTES).contains(&id.len());
    assert_eq!(rest::decode_segment(&segment).ok().as_deref(), Some(id).filter(|_| fits));
    for operation in [Operation::Get, Operation::Cancel, Operation::Subscribe].into_iter().filter(|_| fits) {
        check_rewriting(&Request::about(operation, Some(id.into())));
    }
}

/// The agent's URL survives normalising, and names the same operation and ids.
fn check_rewriting(request: &Request) {
    let Ok(prepared) = rest::write_request(request) else { return };
    let target = format!("/base{}", prepared.suffix);
    let url = Url::parse(&format!("http://agent.test{target}")).unwrap();
    assert_eq!(&url[url::Position::BeforePath..], target);
    assert_eq!(target.parse::<http::Uri>().unwrap().path(), url.path());

    let again = read(prepared.method.as_str(), &prepared.suffix, &prepared.body).1;
    let again = again.unwrap_or_else(|error| panic!("{target}: {error}")).request;
    let named = |request: &Request| (request.operation, request.tenant.clone(), request.push_id.clone());
    assert_eq!(named(&again), named(request), "{target}");
    if request.operation != Operation::ExtendedCard {
        assert_eq!(again.ids.task, request.ids.task, "{target}");
    }
}
