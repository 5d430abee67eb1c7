//! An operation's parameters. Every id that an agent might act on ends up in [`Request::ids`] or is refused.

use bytestring::ByteString;

use super::{DISAGREES, Flaw, Read, Reader, agree, boolean, metadata, object, present};
use crate::protocol::{
    Dialect, Operation,
    json::{Key, Value},
    model::{ListQuery, PushConfig, Request, State, parse_time},
    stash,
};

const MAX_REFERENCES: usize = 100;
const NOT_A_TASK_ID: &str = "is not how a task is named: give its id";
const SECOND_WEBHOOK: &str = "is a second webhook: give one";

impl Reader {
    /// Reads `params` into a request that may already hold the ids from a URL.
    pub fn request(&mut self, request: &mut Request, params: Option<Value>) -> Read<()> {
        match params {
            Some(params) if !params.is_object() => return Err(Flaw::new("params", "must be an object")),
            Some(params) if request.operation == Operation::CreatePush && params.get(Key::Url).is_some() => {
                request.tenant = params
                    .get(Key::Tenant)
                    .map(|tenant| self.id(tenant))
                    .transpose()?
                    .flatten()
                    .or(request.tenant.take());
                self.take_push(request, params)?;
            }
            Some(params) => present(params).try_for_each(|member| self.parameter(request, member))?,
            None => {}
        }
        if self.dialect == Dialect::Intugle {
            request.accepted_output_modes =
                stash::take(&mut request.metadata, stash::OUTPUT_MODES).or(request.accepted_output_modes.take());
        }
        match self.missing(request) {
            Some(field) => Err(Flaw::new(field, "is required")),
            None => Ok(()),
        }
    }

    fn missing(&self, request: &Request) -> Option<&'static str> {
        use Operation::*;
        let task_field = match (request.operation, self.dialect) {
            (_, Dialect::Intugle) => "task_id",
            (CreatePush, _) | (GetPush | ListPush | DeletePush, Dialect::V1) => "taskId",
            _ => "id",
        };
        match request.operation {
            Send | Stream => request.message.is_none().then_some("message"),
            List | ExtendedCard | Extension => None,
            _ if request.ids.task.is_none() => Some(task_field),
            CreatePush if request.push.is_none() => {
                Some(if self.dialect == Dialect::V1 { "url" } else { "pushNotificationConfig" })
            }
            DeletePush if request.push_id.is_none() => {
                Some(if self.dialect == Dialect::V1 { "id" } else { "pushNotificationConfigId" })
            }
            _ => None,
        }
    }

    fn parameter(&mut self, request: &mut Request, member: Value) -> Read<()> {
        use Operation::*;
        let operation = request.operation;
        let names_push = matches!(operation, GetPush | DeletePush);
        match member.key() {
            Key::Id if names_push && self.dialect == Dialect::V1 => self.agree(&mut request.push_id, member)?,
            Key::PushNotificationConfigId if names_push => self.agree(&mut request.push_id, member)?,
            Key::Id | Key::TaskId => self.agree(&mut request.ids.task, member)?,
            Key::ContextId | Key::SessionId => self.agree(&mut request.ids.context, member)?,
            _ if is_resource_name(member) => return Err(Flaw::at(member, NOT_A_TASK_ID)),
            Key::Tenant => request.tenant = self.id(member)?.or(request.tenant.take()),
            Key::Metadata => request.metadata = metadata(member)?,
            Key::HistoryLength => request.history_length = self.history_length(member)?,
            Key::Message if operation.sends_message() || (operation == Extension && member.is_object()) => {
                self.take_message(request, member)?;
            }
            Key::Configuration if operation.sends_message() => {
                object(member, || present(member).try_for_each(|setting| self.setting(request, setting)))?;
            }
            key if is_push(key) && (operation == CreatePush || operation.sends_message()) => {
                self.take_push(request, member)?;
            }
            _ if matches!(operation, List | ListPush) => self.filter(request.list.get_or_insert_default(), member)?,
            _ => request.extra.push(member.member()),
        }
        Ok(())
    }

    fn take_message(&mut self, request: &mut Request, member: Value) -> Read<()> {
        let mut message = self.message(member)?;
        if message.reference_task_ids.len() > MAX_REFERENCES {
            return Err(Flaw::new("message.referenceTaskIds", "must name at most 100 tasks"));
        }
        agree(&mut request.ids.task, message.task_id.take()).ok_or_else(|| Flaw::new("message.taskId", DISAGREES))?;
        agree(&mut request.ids.context, message.context_id.take())
            .ok_or_else(|| Flaw::new("message.contextId", DISAGREES))?;
        request.message = Some(Box::new(message));
        Ok(())
    }

    fn setting(&mut self, request: &mut Request, member: Value) -> Read<()> {
        match member.key() {
            Key::Blocking | Key::ReturnImmediately => {
                let is_v03 = member.key() == Key::Blocking;
                request.return_immediately = Some(boolean(member)? != is_v03);
                self.marks.v03 |= is_v03;
                self.marks.v1 |= !is_v03;
            }
            Key::AcceptedOutputModes if member.is_array() => request.accepted_output_modes = Some(member.json()),
            Key::AcceptedOutputModes => return Err(Flaw::at(member, "must be a list")),
            Key::HistoryLength => request.history_length = self.history_length(member)?,
            key if is_push(key) => self.take_push(request, member)?,
            _ => request.configuration_extra.push(member.member()),
        }
        Ok(())
    }

    /// AGENTIC STAR's clients, which count as 0.3, are promised that an invalid length is ignored.
    fn history_length(&self, value: Value) -> Read<Option<u32>> {
        let length = value.scalar::<i32>().and_then(|length| u32::try_from(length).ok());
        match self.dialect {
            Dialect::V1 => length.map(Some).ok_or_else(|| Flaw::at(value, "must be a whole number, 0 or more")),
            _ => Ok(length.filter(|_| value.is_number())),
        }
    }

    fn take_push(&mut self, request: &mut Request, value: Value) -> Read<()> {
        let mut push = self.push_config(value)?;
        agree(&mut request.ids.task, push.task_id.take()).ok_or_else(|| Flaw::new("taskId", DISAGREES))?;
        // In 1.0 a webhook's members stand on `params` itself, so they get the checks that apply there.
        for member in present(value) {
            match member.key() {
                Key::ContextId | Key::SessionId => self.agree(&mut request.ids.context, member)?,
                key if is_push(key) => return Err(Flaw::at(member, SECOND_WEBHOOK)),
                _ if is_resource_name(member) => return Err(Flaw::at(member, NOT_A_TASK_ID)),
                _ => {}
            }
        }
        match request.push.replace(Box::new(push)) {
            Some(_) => Err(Flaw::at(value, SECOND_WEBHOOK)),
            None => Ok(()),
        }
    }

    pub(crate) fn push_config(&mut self, value: Value) -> Read<PushConfig> {
        object(value, || {
            let mut push = PushConfig::default();
            for member in present(value) {
                match member.key() {
                    Key::Id => push.id = self.id(member)?,
                    Key::TaskId => push.task_id = self.id(member)?,
                    Key::Url => push.url = text(member)?.unwrap_or_default(),
                    Key::Token => push.token = text(member)?,
                    Key::Authentication => self.authentication(&mut push, member)?,
                    Key::Tenant => {}
                    _ => push.extra.push(member.member()),
                }
            }
            if push.url.is_empty() { Err(Flaw::new("url", "is required")) } else { Ok(push) }
        })
    }

    fn authentication(&mut self, push: &mut PushConfig, value: Value) -> Read<()> {
        object(value, || {
            for member in present(value) {
                match member.key() {
                    Key::Scheme => push.schemes.extend(text(member)?),
                    Key::Schemes => push.schemes.extend(self.list(member, |_, item| text(item))?.into_iter().flatten()),
                    Key::Credentials => push.credentials = text(member)?,
                    _ => {}
                }
            }
            Ok(())
        })
    }

    fn filter(&mut self, query: &mut ListQuery, member: Value) -> Read<()> {
        match member.key() {
            Key::Status => {
                let state = self.state(member).ok_or_else(|| Flaw::at(member, "must be a task state"))?;
                query.state = Some(state).filter(|state| *state != State::Unknown);
            }
            Key::PageSize => {
                let size = member.scalar().filter(|size| (1..=100).contains(size));
                query.page_size = Some(size.ok_or_else(|| Flaw::at(member, "must be from 1 to 100"))?);
            }
            Key::PageToken => query.page_token = text(member)?,
            Key::StatusTimestampAfter => {
                let time = member.text().and_then(|text| parse_time(&text));
                query.updated_since = Some(time.ok_or_else(|| Flaw::at(member, "must be an ISO 8601 timestamp"))?);
            }
            Key::IncludeArtifacts => query.include_artifacts = boolean(member)?,
            _ => {}
        }
        Ok(())
    }
}

/// Drafts of the protocol named a task by its resource name.
fn is_resource_name(member: Value) -> bool {
    matches!(member.key(), Key::Name | Key::Parent) && member.text().is_some_and(|name| name.starts_with("tasks/"))
}

/// Whichever name an agent's version would take a webhook by, the gateway must see it first.
fn is_push(key: Key) -> bool {
    matches!(key, Key::PushNotificationConfig | Key::TaskPushNotificationConfig | Key::PushNotification)
}

fn text(value: Value) -> Read<Option<ByteString>> {
    let text = value.shared_text().ok_or_else(|| Flaw::at(value, "must be a string"))?;
    Ok(Some(text).filter(|text| !text.is_empty()))
}
