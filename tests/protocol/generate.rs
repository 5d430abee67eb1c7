//! Values of the model, full of what a careless translation would change.

use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};

use crate::{
    protocol::{Operation, json::Json, model::*},
    wire::json,
};

pub fn config() -> ProptestConfig {
    ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Which payloads to generate. Protobuf keeps neither the spelling of a value nor unknown fields.
#[derive(Clone, Copy, PartialEq)]
pub enum Payloads {
    Any,
    Protobuf,
}

fn words() -> impl Strategy<Value = String> {
    "[a-z \"\\\\/%?#:é😀]{1,8}"
}

fn string() -> impl Strategy<Value = Json> {
    words().prop_map(|text| Json::string(&text))
}

pub fn id() -> impl Strategy<Value = Id> {
    prop_oneof![words(), Just("9007199254740993".to_owned()), Just("1.10".to_owned())].prop_map(Id::from)
}

pub fn ids() -> impl Strategy<Value = Ids> {
    (id(), id()).prop_map(|(task, context)| Ids { task: Some(task), context: Some(context) })
}

fn object_of(values: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let keys = vec!["value", "kind", "taskId", "task_id", "parts", "message_id", "metadata", "role", "file", "z", "a"];
    (proptest::sample::subsequence(keys, 3).prop_shuffle(), vec(values, 1..4)).prop_map(|(keys, values)| {
        let members: Vec<_> = keys.iter().zip(values).map(|(key, value)| format!("\"{key}\":{value}")).collect();
        format!("{{{}}}", members.join(","))
    })
}

impl Payloads {
    pub fn value(self) -> BoxedStrategy<String> {
        let mut leaves = vec!["null", "true", "-7", "0.5", "{}", "[]", r#""""#, r#""ROLE_USER""#];
        if self == Self::Any {
            leaves.extend(["9007199254740993", "1.10", "1E+400", "-0", r#""\u00e9\ud800\/""#, r#"{ "a" : 1, "a":2 }"#]);
        }
        let nested = |inner: BoxedStrategy<String>| {
            prop_oneof![vec(inner.clone(), 1..3).prop_map(|items| format!("[{}]", items.join(","))), object_of(inner)]
        };
        select(leaves).prop_map(str::to_owned).prop_recursive(2, 6, 2, nested).boxed()
    }

    fn metadata(self) -> BoxedStrategy<Option<Json>> {
        option::of(object_of(self.value()).prop_map(|object| json(&object))).boxed()
    }

    fn extra(self) -> BoxedStrategy<Extra> {
        let member = self.value().prop_map(|value| (Json::string("x_vendorField"), json(&value)));
        vec(member, 0..=usize::from(self == Self::Any)).boxed()
    }

    pub fn part(self) -> BoxedStrategy<Part> {
        let content = prop_oneof![
            string().prop_map(Content::Text),
            self.value().prop_map(|value| Content::Data(json(&value))),
            string().prop_map(Content::Url),
            vec(any::<u8>(), 1..9).prop_map(|bytes| Content::Bytes(Json::string(&STANDARD.encode(bytes)))),
        ];
        let media_type = option::of(select(vec!["text/markdown", "image/png"]).prop_map(Json::string));
        (content, media_type, option::of(string()), self.metadata(), self.extra())
            .prop_map(|(content, media_type, filename, metadata, extra)| Part {
                content,
                media_type,
                filename,
                metadata,
                extra,
            })
            .boxed()
    }

    pub fn message(self, role: Role) -> BoxedStrategy<Message> {
        let extensions = option::of(Just(json(r#"["urn:x"]"#)));
        (id(), vec(self.part(), 1..4), self.metadata(), extensions, vec(id(), 0..3), self.extra())
            .prop_map(move |(id, parts, metadata, extensions, reference_task_ids, extra)| {
                let bare = Message { id: Some(id), role, parts, ..Message::default() };
                Message { metadata, extensions, reference_task_ids, extra, ..bare }
            })
            .boxed()
    }

    /// With distinct ids.
    fn artifacts(self) -> BoxedStrategy<Vec<Artifact>> {
        let fields = (id(), option::of(string()), vec(self.part(), 1..3), self.metadata(), self.extra());
        let artifact = |(place, (id, name, parts, metadata, extra))| {
            let id = format!("{id}{place}").into();
            Artifact { id, name, parts, metadata, extra, ..Artifact::default() }
        };
        vec(fields, 0..3).prop_map(move |all| all.into_iter().enumerate().map(artifact).collect()).boxed()
    }

    fn status(self) -> BoxedStrategy<Status> {
        let timestamp = option::of(Just(Json::string("2026-01-02T03:04:05.678Z")));
        (select(State::ALL.to_vec()), option::of(self.message(Role::Agent).prop_map(Box::new)), timestamp)
            .prop_map(|(state, message, timestamp)| Status { state, message, timestamp, extra: Extra::new() })
            .boxed()
    }

    pub fn task(self) -> BoxedStrategy<Task> {
        (ids(), self.status(), self.artifacts(), vec(self.message(Role::User), 0..2), self.metadata(), self.extra())
            .prop_map(|(ids, status, artifacts, history, metadata, extra)| Task {
                ids,
                status,
                artifacts,
                history,
                metadata,
                extra,
            })
            .boxed()
    }

    /// A task that opens empty, its artifacts a part at a time, and its last status.
    pub fn stream(self) -> impl Strategy<Value = Vec<Event>> {
        self.task().prop_map(|Task { ids, status, artifacts, metadata, extra, .. }| {
            let submitted = Status { state: State::Submitted, ..Status::default() };
            let mut events = vec![Event::Task(Task { ids: ids.clone(), status: submitted, ..Task::default() })];
            for whole in artifacts {
                events.extend(whole.parts.iter().enumerate().map(|(place, part)| {
                    let artifact = Artifact { parts: vec![part.clone()], ..whole.clone() };
                    let (append, last_chunk) = (place > 0, place + 1 == whole.parts.len());
                    let update = ArtifactUpdate { artifact, append, last_chunk, ..ArtifactUpdate::default() };
                    Event::Artifact(ArtifactUpdate { ids: ids.clone(), ..update })
                }));
            }
            events.push(Event::Status(StatusUpdate { ids, status, closes: false, metadata, extra }));
            events
        })
    }

    pub fn webhook(self) -> BoxedStrategy<PushConfig> {
        (option::of(id()), id(), option::of(id()), vec(id(), 0..2), option::of(id()), self.extra())
            .prop_map(|(id, url, token, schemes, credentials, extra)| PushConfig {
                id,
                task_id: None,
                url,
                token,
                schemes,
                credentials,
                extra,
            })
            .boxed()
    }

    pub fn send(self) -> impl Strategy<Value = Request> {
        let modes = option::of(Just(json(r#"["text/plain"]"#)));
        let settings = (option::of(Just(true)), modes, option::of(0..9u32), option::of(self.webhook()));
        let message = (option::of(id()), option::of(id()), self.message(Role::User));
        (message, settings, self.metadata(), self.extra()).prop_map(|(message, settings, metadata, extra)| Request {
            operation: Operation::Stream,
            ids: Ids { task: message.0, context: message.1 },
            message: Some(Box::new(message.2)),
            return_immediately: settings.0,
            accepted_output_modes: settings.1,
            history_length: settings.2,
            push: settings.3.map(Box::new),
            metadata,
            extra,
            ..Request::default()
        })
    }
}
