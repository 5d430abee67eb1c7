//! What an agent is shown to let a call in.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use base64::Engine;
use http::{HeaderName, HeaderValue, header};
use url::form_urlencoded;

use crate::{
    agent::Origin,
    config,
    net::{self, BoxError, Endpoint, Trust},
    protocol::{Error, Reason},
};

/// After a failed fetch, calls fail at once for this long rather than queue up behind more of them.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

type Header = (HeaderName, HeaderValue);

pub(super) enum Credential {
    None,
    Forward,
    Fixed(Header),
    OAuth(Arc<OAuth>),
}

impl Credential {
    pub fn new(config: Option<&config::Credential>) -> Result<Self, String> {
        Ok(match config {
            None => Self::None,
            Some(config::Credential::Forward) => Self::Forward,
            Some(config::Credential::Header(name, value)) => Self::Fixed((name.clone(), value.clone())),
            Some(config::Credential::OAuth(config)) => Self::OAuth(Arc::new(OAuth {
                endpoint: Endpoint::new(&config.token_url, &Trust::new(config.ca_file.as_ref())?),
                config: (**config).clone(),
                token: ArcSwapOption::empty(),
                last_failure: Arc::default(),
            })),
        })
    }

    pub async fn header(&self, origin: Option<&Origin>) -> Result<Option<Header>, Error> {
        Ok(match self {
            Self::None => None,
            Self::Forward => {
                let token = origin.and_then(|origin| origin.headers.get(header::AUTHORIZATION));
                token.map(|token| (header::AUTHORIZATION, token.clone()))
            }
            Self::Fixed(header) => Some(header.clone()),
            Self::OAuth(oauth) => Some((header::AUTHORIZATION, Box::pin(oauth.token()).await?)),
        })
    }

    pub fn can_renew(&self) -> bool {
        matches!(self, Self::OAuth(_))
    }

    /// Forgets a token that the agent refused, unless another call has already replaced it.
    pub fn discard(&self, refused: Option<&Header>) {
        if let (Self::OAuth(oauth), Some((_, refused))) = (self, refused) {
            oauth.token.rcu(|token| token.clone().filter(|token| token.value != refused));
        }
    }
}

pub(super) struct OAuth {
    config: config::OAuth,
    endpoint: Endpoint,
    token: ArcSwapOption<Token>,
    /// Locked for the length of a fetch, so that there is one at a time.
    last_failure: Arc<tokio::sync::Mutex<Option<(Instant, Error)>>>,
}

struct Token {
    value: HeaderValue,
    renew_at: Instant,
    expires: Instant,
}

impl OAuth {
    async fn token(self: &Arc<Self>) -> Result<HeaderValue, Error> {
        let now = Instant::now();
        let Some(token) = self.token.load_full().filter(|token| now < token.expires) else {
            return self.renew(&mut *self.last_failure.lock().await).await;
        };
        if now >= token.renew_at
            && let Ok(mut last_failure) = self.last_failure.clone().try_lock_owned()
        {
            let this = self.clone();
            tokio::spawn(async move { this.renew(&mut last_failure).await });
        }
        Ok(token.value.clone())
    }

    async fn renew(&self, last_failure: &mut Option<(Instant, Error)>) -> Result<HeaderValue, Error> {
        if let Some(token) = self.token.load_full().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.value.clone());
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(when, _)| when.elapsed() < FAILURE_PAUSE) {
            return Err(error.clone());
        }
        match self.fetch().await {
            Ok(token) => {
                let value = token.value.clone();
                self.token.store(Some(Arc::new(token)));
                Ok(value)
            }
            Err(cause) => {
                tracing::warn!(event = "oauth_failed", client_id = %self.config.client_id, %cause);
                let error = Error::new(Reason::AgentCredential, "The gateway could not get a token for the agent");
                Err(last_failure.insert((Instant::now(), error.caused_by(cause).unsent())).1.clone())
            }
        }
    }

    /// Every server must take the secret in a header, but some are set up to take it only in the form.
    async fn fetch(&self) -> Result<Token, BoxError> {
        let asked = Instant::now();
        let mut response = self.post(true).await?;
        if matches!(response.status().as_u16(), 400 | 401) {
            response = self.post(false).await?;
        }
        if !response.status().is_success() {
            return Err(format!("the token endpoint answered {}", response.status()).into());
        }
        let reply: serde_json::Value = serde_json::from_slice(response.body()).map_err(|_| "the reply is not JSON")?;
        let token = reply["access_token"].as_str().ok_or("the reply has no access_token")?;
        let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
        value.set_sensitive(true);
        let seconds = reply["expires_in"].as_u64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
        let life = Duration::from_secs(seconds.unwrap_or(300).min(86_400));
        Ok(Token { value, renew_at: asked + life * 3 / 4, expires: asked + life * 19 / 20 })
    }

    async fn post(&self, secret_in_header: bool) -> Result<http::Response<bytes::Bytes>, BoxError> {
        let config::OAuth { token_url, client_id, client_secret, scope, params, .. } = &self.config;
        let mut request = http::Request::post("/").header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut fields = vec![("grant_type", "client_credentials")];
        fields.extend(scope.as_deref().map(|scope| ("scope", scope)));
        fields.extend(params.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        if secret_in_header {
            let escape = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            let pair = format!("{}:{}", escape(client_id), escape(client_secret.expose()));
            let basic = format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(pair));
            request = request.header(header::AUTHORIZATION, basic);
        } else {
            fields.extend([("client_id", client_id.as_str()), ("client_secret", client_secret.expose())]);
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = request.header(header::ACCEPT, "application/json").body(form.into())?;
        net::fetch(self.endpoint.clone(), token_url, request).await
    }
}
