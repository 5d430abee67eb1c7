"""What the tests compare: the meaning of a reply, in no dialect. States are spelled as in 0.3."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

Json = dict[str, Any]
RUNNING = {"submitted", "working"}


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class File:
    name: str
    media_type: str
    url: str | None = None
    content: bytes | None = None


@dataclass(frozen=True)
class Data:
    value: Any


Part = Text | File | Data


@dataclass(frozen=True)
class Message:
    role: str
    parts: list[Part]


@dataclass(frozen=True)
class Artifact:
    id: str | None
    parts: list[Part]
    metadata: Json

    @property
    def text(self) -> str:
        assert all(isinstance(part, Text) for part in self.parts), self.parts
        return "".join(part.text for part in self.parts)


@dataclass(frozen=True)
class Task:
    id: str
    context_id: str | None
    state: str
    says: list[Part] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    history: list[Message] = field(default_factory=list)
    metadata: Json = field(default_factory=dict)

    @property
    def outcome(self) -> tuple[str, list[str]]:
        """The state, and the text of each artifact."""
        return self.state, [artifact.text for artifact in self.artifacts]


@dataclass(frozen=True)
class StatusUpdate:
    task_id: str | None
    context_id: str | None
    state: str
    says: list[Part]
    metadata: Json


@dataclass(frozen=True)
class ArtifactUpdate:
    task_id: str | None
    context_id: str | None
    artifact: Artifact
    append: bool
    last_chunk: bool


Event = Task | Message | StatusUpdate | ArtifactUpdate


@dataclass(frozen=True)
class Webhook:
    id: str
    url: str
    token: str
    bearer: str


def apply(task: Task | None, event: Event) -> Task:
    """The task after one more event."""
    assert not isinstance(event, Message), f"a message in a task's stream: {event}"
    if isinstance(event, Task):
        return event
    task = task or Task(event.task_id, event.context_id, "submitted")
    assert event.task_id in (task.id, None), f"{event} belongs to another task than {task.id}"
    assert event.context_id == task.context_id, f"{event} is not in context {task.context_id}"
    if isinstance(event, StatusUpdate):
        metadata = task.metadata | event.metadata
        return replace(task, state=event.state, says=event.says, metadata=metadata)
    artifacts = {artifact.id: artifact for artifact in task.artifacts}
    artifact = event.artifact
    if event.append:
        assert artifact.id in artifacts, f"{event} appends to an artifact that never began"
        artifact = replace(
            artifacts[artifact.id], parts=artifacts[artifact.id].parts + artifact.parts
        )
    artifacts[artifact.id] = artifact
    return replace(task, artifacts=list(artifacts.values()))


def fold(events: Iterable[Event]) -> Task:
    """The task that a stream describes, once the stream's order has been checked."""
    events = list(events)
    assert events, "an empty stream"
    task = None
    for index, event in enumerate(events):
        assert index == 0 or not isinstance(event, Task), f"a second task event: {events}"
        settles = isinstance(event, StatusUpdate) and event.state not in RUNNING
        assert not settles or index == len(events) - 1, f"an event after the last: {events}"
        task = apply(task, event)
    return task
