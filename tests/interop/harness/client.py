"""One client of one agent, with the same methods whatever its SDK and dialect."""

from collections.abc import Iterator
from dataclasses import dataclass

from .cast import Kind
from .dialects import DIALECTS, V03, V1, Intugle, present
from .driver import Driver
from .model import Event, Json, Message, Part, Task, Text, Webhook, apply, fold


@dataclass(frozen=True)
class Client:
    kind: Kind
    driver: Driver
    url: str
    token: str

    @property
    def dialect(self) -> V1 | V03 | Intugle:
        return DIALECTS[self.kind.dialect]

    def raw_stream(self, op: str, params: Json) -> Iterator[Json]:
        return self.driver.call(
            op=op, url=self.url, token=self.token, binding=self.kind.binding, params=params
        )

    def raw(self, op: str, params: Json | None = None) -> Json:
        [result] = self.raw_stream(op, params or {})
        return result

    def request(
        self,
        text: str,
        *more: Part,
        to: Task | None = None,
        wait: bool = True,
        webhook: Webhook | None = None,
    ) -> Json:
        return self.dialect.write_send([Text(text), *more], to, wait, webhook)

    def send(self, text: str, *more: Part, **options: object) -> Task | Message:
        """A blocking call, or the folded stream of the client that has none."""
        if self.kind.dialect == "intugle":
            return fold(self.stream(text, *more, **options))
        return self.dialect.read_event(self.raw("send", self.request(text, *more, **options)))

    def stream(self, text: str, *more: Part, **options: object) -> Iterator[Event]:
        events = self.raw_stream("stream", self.request(text, *more, **options))
        return map(self.dialect.read_event, events)

    def start(self, text: str) -> tuple[Task, Iterator[Event]]:
        """The task as soon as it is working, and the rest of its stream."""
        events, task = self.stream(text), None
        for event in events:
            task = apply(task, event)
            if task.state == "working":
                return task, events
        raise AssertionError(f"the stream ended with no work begun: {task}")

    def subscribe(self, task_id: str) -> Iterator[Event]:
        return map(self.dialect.read_event, self.raw_stream("subscribe", {"id": task_id}))

    def get(self, task_id: str, history_length: int | None = None) -> Task:
        params = present(id=task_id, historyLength=history_length)
        return self.dialect.read_task(self.raw("get", params))

    def cancel(self, task_id: str) -> Task:
        return self.dialect.read_task(self.raw("cancel", self.dialect.write_cancel(task_id)))

    def list_tasks(self, **params: object) -> tuple[list[Task], str]:
        """One page, and the token of the next."""
        page = self.raw("list", params)
        tasks = [self.dialect.read_task(task) for task in page.get("tasks", [])]
        return tasks, page.get("nextPageToken", "")
