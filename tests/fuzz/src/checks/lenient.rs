//! Finds the ids that the most forgiving agent could act on, sharing no code with the gateway's reader.
//!
//! Every repeat of a key counts, which covers parsers that keep the first and those that keep the last.

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::protocol::{Dialect, Operation, model::Request};

#[derive(Default, Debug)]
pub struct Named {
    pub tasks: Vec<String>,
    pub contexts: Vec<String>,
}

impl Named {
    pub fn in_json_rpc(body: &[u8], operation: Operation, dialect: Dialect) -> Self {
        let mut named = Self::default();
        members(&[root(body)], &["params"]).into_iter().for_each(|params| named.read(params, operation, dialect));
        named
    }

    pub fn in_params(params: &[u8], operation: Operation) -> Self {
        let mut named = Self::default();
        named.read(root(params), operation, Dialect::V1);
        named
    }

    fn read(&mut self, params: &RawValue, operation: Operation, dialect: Dialect) {
        use Operation::*;
        let params = [params];
        let is_flat_webhook =
            operation == CreatePush && members(&params, &["url"]).iter().any(|url| url.get() != "null");
        let id_is_webhooks = is_flat_webhook || (dialect == Dialect::V1 && matches!(operation, GetPush | DeletePush));
        if !id_is_webhooks {
            self.tasks.extend(ids(members(&params, &["id"])));
        }
        let mut holders = params.to_vec();
        if matches!(operation, Send | Stream | Extension) {
            let messages = members(&params, &["message"]);
            for list in members(&messages, &["referencetaskids"]) {
                self.tasks.extend(ids(serde_json::from_str(list.get()).unwrap_or_else(|_| vec![list])));
            }
            holders.extend(messages);
        }
        self.contexts.extend(ids(members(&holders, &["contextid"])));
        self.contexts.extend(ids(members(&params, &["sessionid"])));
        let webhook = ["pushnotificationconfig", "taskpushnotificationconfig", "pushnotification"];
        if matches!(operation, Send | Stream | CreatePush) {
            holders.extend(members(&params, &webhook));
        }
        if matches!(operation, Send | Stream) {
            holders.extend(members(&members(&params, &["configuration"]), &webhook));
        }
        self.tasks.extend(ids(members(&holders, &["taskid"])));
    }

    #[track_caller]
    pub fn assert_checked(&self, request: &Request) {
        let references = request.message.iter().flat_map(|message| &message.reference_task_ids);
        let tasks: Vec<&str> = request.ids.task.iter().chain(references).map(|id| &**id).collect();
        let is_checked = self.tasks.iter().all(|task| tasks.contains(&task.as_str()))
            && self.contexts.iter().all(|context| request.ids.context.as_deref() == Some(context));
        assert!(is_checked, "an agent could act on {self:?}, but the gateway read {request:?}");
    }
}

fn root(body: &[u8]) -> &RawValue {
    serde_json::from_slice(body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body)).unwrap()
}

/// A value that is not a string counts as it is written, since an agent might convert it.
fn ids(values: Vec<&RawValue>) -> impl Iterator<Item = String> {
    let given = values.into_iter().map(RawValue::get).filter(|value| !matches!(*value, "null" | "\"\""));
    given.map(|value| serde_json::from_str(value).unwrap_or_else(|_| value.to_owned()))
}

/// The values under any spelling of `names`, in each of `objects`.
fn members<'a>(objects: &[&'a RawValue], names: &[&str]) -> Vec<&'a RawValue> {
    let pairs = |object: &&'a RawValue| serde_json::Deserializer::from_str(object.get()).deserialize_map(Pairs);
    let is_wanted = |key: &RawValue| {
        let key = serde_json::from_str::<String>(key.get()).unwrap_or_default().replace(['_', '-'], "");
        names.contains(&key.to_uppercase().to_lowercase().as_str()) && key.chars().all(folds_to_one_letter)
    };
    objects.iter().flat_map(pairs).flatten().filter(|(key, _)| is_wanted(key)).map(|(_, value)| value).collect()
}

/// Parsers that ignore case compare letter by letter, so `ß` is not `ss` to them.
fn folds_to_one_letter(letter: char) -> bool {
    letter.to_uppercase().count() == 1
}

struct Pairs;

impl<'a> Visitor<'a> for Pairs {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect()
    }
}
