//! Serves cards, and the keys that sign them.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};

use super::{Body, Exchange, Gateway, Route, read, respond};
use crate::{
    agent::{Answer, Call, Pending, Profile},
    protocol::{
        Dialect, Error, Reason,
        card::{Card, Front},
        json::Json,
        model::Outcome,
    },
    store::digest,
    telemetry::metrics::Activity,
};

impl Route {
    /// Its entry in the list of agents.
    pub(super) fn listing(&self, profile: Arc<Profile>) -> String {
        let served = self.cards.of(profile);
        served.listing.get_or_init(|| served.profile.card.listing_json(&self.backend.name, &self.front)).clone()
    }

    /// What the gateway can do for this agent. It can always stream, by polling if it must.
    fn front_of(&self, profile: &Profile) -> Front {
        let push = profile.notifications().is_some();
        Front { streaming: true, push, extended: profile.has_extended_card(), ..self.front.clone() }
    }

    /// The extended card is rewritten as the public one is.
    pub(super) fn extended_card(self: Arc<Self>, call: Call) -> Pending {
        Box::pin(async move {
            let profile = call.profile.clone();
            let dialect = call.client_dialect().unwrap_or(Dialect::V1);
            let answer = self.backend.agent.clone().perform(call).await?;
            let Some(Outcome::Raw(card)) = answer.outcome() else {
                return Err(Error::invalid_reply("it is not a card"));
            };
            let card = Card::read(card.as_str().as_bytes(), &self.backend.name).map_err(Error::invalid_reply)?;
            let card =
                Json::parse(card.write(dialect, &self.front_of(&profile)).into()).map_err(Error::invalid_reply)?;
            Ok(Answer::of(Outcome::Raw(card)))
        })
    }
}

impl Gateway {
    pub(super) async fn card(
        &self,
        exchange: &mut Exchange,
        route: &Arc<Route>,
        pinned: Option<Dialect>,
    ) -> Result<Response<Body>, Error> {
        let stated = read::version(&exchange.head).and_then(|version| Dialect::from_version(&version));
        let dialect = pinned.or(stated).unwrap_or(Dialect::V03);
        let record = &mut exchange.record;
        record.metrics = route.metrics.clone();
        record.activity = Activity::Card;
        record.dialect = Some(dialect);
        let served = route.cards.of(route.backend.about.discover().await?);
        let is_private = served.profile.is_private;
        if is_private {
            let grant = self.authenticate(exchange).await?;
            self.admit(exchange, &grant, Some(route)).await?;
        }
        let (card, tag) = served.cards[dialect as usize].get_or_init(|| {
            let front = route.front_of(&served.profile);
            // Signatures differ each time they are made, so the tag is of the card without them, and so is weak.
            let unsigned = served.profile.card.write(dialect, &Front { signer: None, ..front.clone() });
            let keys = front.signer.as_ref().map(|signer| signer.jwks());
            let hash = u128::from_le_bytes(digest(&[&unsigned, keys.as_deref().unwrap_or_default()]));
            let tag = format!("{}\"{hash:032x}\"", if keys.is_some() { "W/" } else { "" });
            let card = if keys.is_some() { served.profile.card.write(dialect, &front) } else { unsigned };
            (card.into(), tag.try_into().unwrap_or(HeaderValue::from_static("\"\"")))
        });
        let opaque = |tag: &str| tag.trim().trim_start_matches("W/").to_owned();
        let lists =
            exchange.head.headers.get_all(header::IF_NONE_MATCH).into_iter().filter_map(|list| list.to_str().ok());
        let is_current = lists
            .flat_map(|list| list.split(','))
            .any(|known| known.trim() == "*" || opaque(known) == opaque(tag.to_str().unwrap_or("")));

        let mut response = respond::json(if is_current { Bytes::new() } else { card.clone() });
        if is_current {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
        }
        let headers = response.headers_mut();
        headers.insert(header::ETAG, tag.clone());
        headers.insert(header::VARY, HeaderValue::from_static("A2A-Version"));
        headers.insert(
            header::CACHE_CONTROL,
            HeaderValue::from_static(if is_private { "private, max-age=60" } else { "public, max-age=60" }),
        );
        Ok(response)
    }

    pub(super) fn signing_keys(&self, exchange: &mut Exchange) -> Result<Response<Body>, Error> {
        exchange.record.activity = Activity::Card;
        let signer = self.signer.as_ref().ok_or_else(|| Error::new(Reason::NotFound, "Cards are not signed here"))?;
        Ok(respond::json(signer.jwks().into()))
    }
}
