//! Requests as each dialect's clients write them.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    V1,
    V03,
    /// 0.3 as AGENTIC STAR's clients abbreviate it.
    Star,
    Intugle,
}

impl Dialect {
    pub const ALL: [Self; 4] = [Self::V1, Self::V03, Self::Star, Self::Intugle];

    pub fn headers(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::V1 => &[("a2a-version", "1.0")],
            Self::V03 => &[],
            Self::Star => &[("a2a-version", "0.3")],
            Self::Intugle => &[("accept", "text/event-stream")],
        }
    }

    pub fn call(self, method: &str, params: Value) -> Rpc {
        Rpc { dialect: self, body: json!({"jsonrpc": "2.0", "id": "r1", "method": method, "params": params}) }
    }

    /// Blocking, except in Intugle's dialect, which always streams.
    pub fn send(self, text: &str) -> Rpc {
        self.call(self.pick("SendMessage", "message/send", "message/send"), self.message(text))
    }

    pub fn stream(self, text: &str) -> Rpc {
        self.call(self.pick("SendStreamingMessage", "message/stream", "message/send"), self.message(text))
    }

    pub fn cancel(self, task: &str) -> Rpc {
        self.call(
            self.pick("CancelTask", "tasks/cancel", "task/cancel"),
            json!({self.pick("id", "id", "task_id"): task}),
        )
    }

    pub fn get(self, task: &str) -> Rpc {
        assert_ne!(self, Self::Intugle, "it has no get");
        self.call(if self == Self::V1 { "GetTask" } else { "tasks/get" }, json!({"id": task}))
    }

    pub fn subscribe(self, task: &str) -> Rpc {
        assert_ne!(self, Self::Intugle, "it has no subscribe");
        self.call(if self == Self::V1 { "SubscribeToTask" } else { "tasks/resubscribe" }, json!({"id": task}))
    }

    pub fn create_webhook(self, task: &str, config: Value) -> Rpc {
        match self {
            Self::V1 => self.call("CreateTaskPushNotificationConfig", config).set("taskId", task),
            _ => {
                self.call("tasks/pushNotificationConfig/set", json!({"taskId": task, "pushNotificationConfig": config}))
            }
        }
    }

    pub fn get_webhook(self, task: &str, id: &str) -> Rpc {
        self.about_webhook(["GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"], task, id)
    }

    pub fn delete_webhook(self, task: &str, id: &str) -> Rpc {
        self.about_webhook(["DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"], task, id)
    }

    pub fn list_webhooks(self, task: &str) -> Rpc {
        match self {
            Self::V1 => self.call("ListTaskPushNotificationConfigs", json!({"taskId": task})),
            _ => self.call("tasks/pushNotificationConfig/list", json!({"id": task})),
        }
    }

    fn about_webhook(self, [v1, v03]: [&str; 2], task: &str, id: &str) -> Rpc {
        match self {
            Self::V1 => self.call(v1, json!({"taskId": task, "id": id})),
            _ => self.call(v03, json!({"id": task, "pushNotificationConfigId": id})),
        }
    }

    pub fn pick<T>(self, v1: T, v03: T, intugle: T) -> T {
        match self {
            Self::V1 => v1,
            Self::V03 | Self::Star => v03,
            Self::Intugle => intugle,
        }
    }

    fn message(self, text: &str) -> Value {
        let id = uuid::Uuid::new_v4().to_string();
        let message = match self {
            Self::V1 => json!({"messageId": id, "role": "ROLE_USER", "parts": [{"text": text}]}),
            Self::V03 => {
                json!({"kind": "message", "messageId": id, "role": "user", "parts": [{"kind": "text", "text": text}]})
            }
            Self::Star => json!({"parts": [{"kind": "text", "text": text}]}),
            Self::Intugle => {
                json!({"message_id": id, "role": "user", "parts": [{"text": text, "media_type": "text/plain"}]})
            }
        };
        json!({"message": message})
    }
}

#[derive(Clone, Debug)]
pub struct Rpc {
    pub dialect: Dialect,
    pub body: Value,
}

impl Rpc {
    /// Sets a field below `params`, such as "configuration.historyLength".
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.body["params"], |object, key| &mut object[key]) = value.into();
        self
    }

    pub fn id(mut self, id: impl Into<Value>) -> Self {
        self.body["id"] = id.into();
        self
    }

    pub fn part(mut self, part: Value) -> Self {
        self.body["params"]["message"]["parts"].as_array_mut().unwrap().push(part);
        self
    }

    pub fn task(self, id: &str) -> Self {
        let path = self.dialect.pick("message.taskId", "message.taskId", "message.task_id");
        self.set(path, id)
    }

    pub fn context(self, id: &str) -> Self {
        let path = self.dialect.pick("message.contextId", "message.contextId", "message.context_id");
        self.set(path, id)
    }

    pub fn webhook(self, config: Value) -> Self {
        match self.dialect {
            Dialect::V1 => self.set("configuration.taskPushNotificationConfig", config),
            _ => self.set("configuration.pushNotificationConfig", config),
        }
    }

    pub fn without_waiting(self) -> Self {
        match self.dialect {
            Dialect::V1 => self.set("configuration.returnImmediately", true),
            _ => self.set("configuration.blocking", false),
        }
    }
}
