"""Follows task-changes, and prints each step of each attempt once."""

import argparse
import contextlib
import sys
import uuid

from confluent_kafka import Consumer
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from muster.v1.records_pb2 import TaskChange


def decode(value: bytes) -> TaskChange:
    # In protobuf a change starts with the tag of its id, never with a brace.
    if value.startswith(b"{"):
        return json_format.Parse(value, TaskChange(), ignore_unknown_fields=True)
    return TaskChange.FromString(value)


class Follower:
    """A program that must act only once, even across restarts, keeps this state with its results."""

    def __init__(self) -> None:
        self.latest: dict[tuple[str, str, int], TaskChange] = {}
        self.seen: set[str] = set()

    def news(self, change: TaskChange) -> str | None:
        task = change.task
        attempt = (task.backend, task.task_uuid, task.retry_id)
        known = self.latest.get(attempt, TaskChange())
        # After Muster's database is restored, a change comes again with its id and a higher revision.
        if change.revision <= known.revision or change.id in self.seen:
            return None
        self.latest[attempt] = change
        self.seen.add(change.id)

        line = f"{task.backend}/{task.task_uuid} retry {task.retry_id}: {task.status} ({task.cause})"
        if change.kind == "correction":
            # Undo here whatever was done about the change whose id is change.supersedes.
            return f"{line}, correcting {change.previous_status}"
        return line if task.status != known.task.status else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brokers", help="HOST:PORT,...")
    parser.add_argument("--topic", default="muster.task-changes")
    args = parser.parse_args()

    # The state is in memory, so each run reads from the start and commits nothing.
    settings = {
        "bootstrap.servers": args.brokers,
        "group.id": f"follow-tasks-{uuid.uuid4()}",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
    follower = Follower()
    with contextlib.closing(Consumer(settings)) as consumer, contextlib.suppress(KeyboardInterrupt):
        consumer.subscribe([args.topic])
        while True:
            if (record := consumer.poll(0.5)) is None:
                continue
            if record.error():
                print(record.error(), file=sys.stderr)
                continue
            try:
                if line := follower.news(decode(record.value() or b"")):
                    print(line, flush=True)
            except (DecodeError, json_format.ParseError, UnicodeDecodeError) as error:
                print(f"skipped offset {record.offset()}: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
