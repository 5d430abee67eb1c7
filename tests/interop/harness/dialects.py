"""Each dialect's requests and replies. The readers accept only their own dialect's spelling."""

import base64
import json
import uuid

from .model import (
    RUNNING,
    Artifact,
    ArtifactUpdate,
    Data,
    Event,
    File,
    Json,
    Message,
    Part,
    StatusUpdate,
    Task,
    Text,
    Webhook,
)

STATES = ["submitted", "working", "input-required", "completed", "failed", "canceled"]


def present(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def encode(content: bytes | None) -> str | None:
    return content and base64.b64encode(content).decode()


def decode(text: str | None) -> bytes | None:
    return text and base64.b64decode(text, validate=True)


class A2a:
    """What 0.3 and 1.0 spell alike."""

    user: str
    roles: dict[str, str]
    states: dict[str, str]

    def write_part(self, part: Part) -> Json:
        raise NotImplementedError

    def read_part(self, part: Json) -> Part:
        raise NotImplementedError

    def write_configuration(self, wait: bool, webhook: Webhook | None) -> Json:
        raise NotImplementedError

    def write_send(
        self, parts: list[Part], to: Task | None, wait: bool, webhook: Webhook | None
    ) -> Json:
        message = present(
            messageId=uuid.uuid4().hex,
            role=self.user,
            parts=[self.write_part(part) for part in parts],
            taskId=to and to.id,
            contextId=to and to.context_id,
        )
        return {"message": message, "configuration": self.write_configuration(wait, webhook)}

    def write_cancel(self, task_id: str) -> Json:
        return {"id": task_id}

    def read_parts(self, holder: Json) -> list[Part]:
        return [self.read_part(part) for part in holder.get("parts", [])]

    def read_message(self, message: Json) -> Message:
        assert message["messageId"]
        return Message(self.roles[message["role"]], self.read_parts(message))

    def read_artifact(self, artifact: Json) -> Artifact:
        parts = self.read_parts(artifact)
        return Artifact(artifact["artifactId"], parts, artifact.get("metadata", {}))

    def read_status(self, status: Json) -> tuple[str, list[Part]]:
        says = self.read_message(status["message"]).parts if "message" in status else []
        return self.states[status["state"]], says

    def read_task(self, task: Json) -> Task:
        return Task(
            task["id"],
            task["contextId"],
            *self.read_status(task["status"]),
            [self.read_artifact(artifact) for artifact in task.get("artifacts", [])],
            [self.read_message(message) for message in task.get("history", [])],
            task.get("metadata", {}),
        )

    def read_status_update(self, event: Json) -> StatusUpdate:
        state, says = self.read_status(event["status"])
        metadata = event.get("metadata", {})
        return StatusUpdate(event["taskId"], event["contextId"], state, says, metadata)

    def read_artifact_update(self, event: Json) -> ArtifactUpdate:
        return ArtifactUpdate(
            event["taskId"],
            event["contextId"],
            self.read_artifact(event["artifact"]),
            event.get("append", False),
            event.get("lastChunk", False),
        )


class V1(A2a):
    def __init__(self) -> None:
        self.user = "ROLE_USER"
        self.roles = {"ROLE_USER": "user", "ROLE_AGENT": "agent"}
        self.states = {f"TASK_STATE_{s.upper().replace('-', '_')}": s for s in STATES}

    def write_part(self, part: Part) -> Json:
        match part:
            case Text(text):
                return {"text": text}
            case Data(value):
                return {"data": value}
            case File(name, media_type, url, content):
                return present(filename=name, mediaType=media_type, url=url, raw=encode(content))

    def read_part(self, part: Json) -> Part:
        assert "kind" not in part, part
        if "text" in part:
            return Text(part["text"])
        if "data" in part:
            return Data(part["data"])
        return File(part["filename"], part["mediaType"], part.get("url"), decode(part.get("raw")))

    def write_configuration(self, wait: bool, webhook: Webhook | None) -> Json:
        config = webhook and self.write_webhook(None, webhook)
        return present(returnImmediately=not wait, taskPushNotificationConfig=config)

    def write_webhook(self, task_id: str | None, webhook: Webhook) -> Json:
        return present(
            taskId=task_id,
            id=webhook.id,
            url=webhook.url,
            token=webhook.token,
            authentication={"scheme": "Bearer", "credentials": webhook.bearer},
        )

    def write_webhook_id(self, task_id: str, webhook_id: str) -> Json:
        return {"taskId": task_id, "id": webhook_id}

    def read_event(self, event: Json) -> Event:
        [(kind, body)] = event.items()
        return {
            "task": self.read_task,
            "message": self.read_message,
            "statusUpdate": self.read_status_update,
            "artifactUpdate": self.read_artifact_update,
        }[kind](body)


class V03(A2a):
    def __init__(self) -> None:
        self.user = "user"
        self.roles = {"user": "user", "agent": "agent"}
        self.states = {state: state for state in STATES}

    def write_part(self, part: Part) -> Json:
        match part:
            case Text(text):
                return {"kind": "text", "text": text}
            case Data(value):
                return {"kind": "data", "data": value}
            case File(name, media_type, url, content):
                file = present(name=name, mimeType=media_type, uri=url, bytes=encode(content))
                return {"kind": "file", "file": file}

    def read_part(self, part: Json) -> Part:
        if part["kind"] == "text":
            return Text(part["text"])
        if part["kind"] == "data":
            return Data(part["data"])
        file = part["file"]
        return File(file["name"], file["mimeType"], file.get("uri"), decode(file.get("bytes")))

    def write_configuration(self, wait: bool, webhook: Webhook | None) -> Json:
        config = webhook and self.write_webhook("", webhook)["pushNotificationConfig"]
        return present(blocking=wait, pushNotificationConfig=config)

    def write_webhook(self, task_id: str, webhook: Webhook) -> Json:
        config = {
            "id": webhook.id,
            "url": webhook.url,
            "token": webhook.token,
            "authentication": {"schemes": ["Bearer"], "credentials": webhook.bearer},
        }
        return {"taskId": task_id, "pushNotificationConfig": config}

    def write_webhook_id(self, task_id: str, webhook_id: str) -> Json:
        return {"id": task_id, "pushNotificationConfigId": webhook_id}

    def read_status_update(self, event: Json) -> StatusUpdate:
        update = super().read_status_update(event)
        assert event["final"] == (update.state not in RUNNING), event
        return update

    def read_event(self, event: Json) -> Event:
        return {
            "task": self.read_task,
            "message": self.read_message,
            "status-update": self.read_status_update,
            "artifact-update": self.read_artifact_update,
        }[event["kind"]](event)


class Intugle:
    def __init__(self) -> None:
        self.states = {state.replace("-", "_"): state for state in STATES}

    def write_part(self, part: Text | Data) -> Json:
        if isinstance(part, Text):
            return {"text": part.text, "media_type": "text/plain"}
        return {"text": json.dumps(part.value), "media_type": "application/json"}

    def write_send(self, parts: list[Part], to: Task | None, wait: bool, webhook: None) -> Json:
        message = present(
            message_id=uuid.uuid4().hex,
            role="user",
            parts=[self.write_part(part) for part in parts],
            task_id=to and to.id,
        )
        return {"message": message}

    def write_cancel(self, task_id: str) -> Json:
        return {"task_id": task_id}

    def read_task(self, result: Json) -> Task:
        return Task(result["task"]["id"], None, self.states[result["task"]["state"]])

    def read_part(self, part: Json) -> Part:
        if part["media_type"] == "application/json":
            return Data(part["data"] if "data" in part else json.loads(part["text"]))
        return Text(part["text"])

    def read_event(self, event: Json) -> Event:
        if event["type"] == "task.created":
            return self.read_task(event)
        if event["type"] == "artifact.updated":
            body = event["artifact"]
            parts = [self.read_part(part) for part in body["parts"]]
            artifact_id = body.get("artifact_id") or body.get("id")
            artifact = Artifact(artifact_id, parts, body.get("metadata", {}))
            return ArtifactUpdate(None, None, artifact, append=False, last_chunk=False)
        assert event["type"] == "task.updated", event
        task = event["task"]
        if task["state"] == "failed":
            says = [Text(task["error"])]
        else:
            says = [self.read_part(part) for part in event.get("message", {}).get("parts", [])]
        return StatusUpdate(task.get("id"), None, self.states[task["state"]], says, {})


DIALECTS = {"1.0": V1(), "0.3": V03(), "intugle": Intugle()}
