//! The status page's files, and what keeps other sites away from it.

use http::{HeaderValue, Request, Response, header, uri::Authority};
use url::Host;

/// Trusted Types make the browser refuse any string as markup, so a card's text can only ever be text.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

/// The content type and the content.
pub fn asset(path: &str) -> Option<(&'static str, &'static str)> {
    const SCRIPT: &str = "text/javascript; charset=utf-8";
    Some(match path {
        "" => ("text/html; charset=utf-8", include_str!("index.html")),
        "/icon.svg" => ("image/svg+xml", include_str!("icon.svg")),
        "/status.css" => ("text/css; charset=utf-8", include_str!("status.css")),
        "/status.js" => (SCRIPT, include_str!("status.js")),
        "/charts.js" => (SCRIPT, include_str!("charts.js")),
        "/format.js" => (SCRIPT, include_str!("format.js")),
        "/tables.js" => (SCRIPT, include_str!("tables.js")),
        _ => return None,
    })
}

/// A site that points a name of its own at this address could otherwise read the page from an operator's browser.
pub fn is_for_own_host<B>(request: &Request<B>, hosts: &[String]) -> bool {
    let stated = || Authority::try_from(request.headers().get(header::HOST)?.as_bytes()).ok();
    let Some(authority) = request.uri().authority().cloned().or_else(stated) else { return false };
    match Host::parse(authority.host()) {
        Ok(Host::Domain(name)) => name == "localhost" || hosts.iter().any(|host| host.eq_ignore_ascii_case(&name)),
        Ok(Host::Ipv4(_) | Host::Ipv6(_)) => true,
        Err(_) => false,
    }
}

pub fn locked_down<B>(mut response: Response<B>) -> Response<B> {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
