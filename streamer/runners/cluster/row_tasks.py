"""The tasks of a CSV job. Each reads its bundle as a local run would, with another consumer."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from streamer.engine.accounting import Accounting
from streamer.engine.lines import Cut, cut_lines
from streamer.engine.ordered import Consumer, head_text, read_head, run_ordered
from streamer.engine.protocols import RecordParser, Source
from streamer.engine.reader import SourceCut
from streamer.engine.records import Lines
from streamer.errors import StreamerError
from streamer.job import CsvJob
from streamer.outputs.files import HandedTables
from streamer.outputs.publishers.parts import StagedPart, StagedPartFile
from streamer.outputs.publishers.single import Discard
from streamer.runners.binding import OpenTable
from streamer.runners.cluster.dask.stages import Post
from streamer.runners.cluster.keys import ClaimsOutbox, Verdicts
from streamer.runners.cluster.splits import Bundle
from streamer.runners.cluster.task import Relay, Task, open_task
from streamer.runners.rows import NoRows, RowConsumer, new_keys
from streamer.tables.keys import KeySet
from streamer.tables.parser import Rows


class Binding(NamedTuple):
    """How to read one source."""

    parser: RecordParser[Any]
    header_lines: int
    target: OpenTable | None  # None if it has no columns
    head: int  # the checksum of the text that the rest was made from

    @classmethod
    def of(cls, consumer: Consumer[Any], head: str) -> "Binding":
        target = replace(consumer.target, keys=KeySet([])) if isinstance(consumer, RowConsumer) else None
        return cls(consumer.parser, consumer.header_lines, target, xxh3_64_intdigest(head.encode()))


class Share(NamedTuple):
    """One task's part of the job."""

    job: CsvJob
    tasks: int
    bundle: Bundle
    bindings: Sequence[Binding]


class ParsedRows(NamedTuple):
    source: int
    lines: Lines
    rows: Rows | None


class Ended(NamedTuple):
    source: int
    draft: StagedPart | None = None
    padded: int = 0


async def find_heads(post: Post, job: CsvJob, bundle: Bundle) -> None:
    """Hands back the text that each source starts with."""

    async def inputs(source: Source, cuts: AsyncIterator[Cut]) -> AsyncIterator[SourceCut]:
        async for cut in cuts:
            yield source, cut
        yield source, None

    job = msgspec.structs.replace(job, connections=1)  # for less reading ahead
    async with open_task(post, job, bundle=bundle) as (_, relay, sources):
        for source in sources:
            async with aclosing(source.blocks(job.chunk_size)) as blocks:
                head = await read_head(inputs(source, cut_lines(blocks)), job.skip_lines or 0)
            text = head_text(source, head, job.encoding)
            relay.note(text, len(text))


@dataclass
class _HandingBack:
    parser: RecordParser[Any]
    header_lines: int
    relay: Relay
    source: int

    async def take(self, lines: Lines, result: Rows | None) -> None:
        self.relay.note(ParsedRows(self.source, lines, result), 2 * len(lines.data))

    async def end(self) -> None:
        self.relay.note(Ended(self.source))


async def parse_rows(post: Post, share: Share) -> None:
    """Hands back every `Batch`."""
    async with open_task(post, share.job, share.tasks, share.bundle) as task:
        await _consume(
            task, share, lambda source, b: _HandingBack(b.parser, b.header_lines, task.relay, source)
        )


@dataclass
class _Claiming:
    parser: RecordParser[Any]
    header_lines: int
    relay: Relay
    outbox: ClaimsOutbox

    async def take(self, lines: Lines, result: Rows | None) -> None:
        self.relay.keep_in_touch()
        if result:
            self.outbox.add(result.claims[0])

    async def end(self) -> None:
        pass


async def claim_keys(post: Post, share: Share, partitions: int) -> None:
    """Hands back only the bundle's checksum: it is `write_rows` that counts and rejects."""
    outbox = ClaimsOutbox(post, partitions)
    async with open_task(post, share.job, share.tasks, share.bundle) as task:
        unheard = Accounting(Discard(), None, task.relay.progress)
        unheard.chunk_numbers = task.relay.chunk_numbers
        quiet = task._replace(context=task.context._replace(accounting=unheard))
        await _consume(quiet, share, lambda _, b: _Claiming(b.parser, b.header_lines, task.relay, outbox))
        outbox.send()
        task.relay.note(task.checksum())


async def write_rows(post: Post, share: Share, staging: str | None, checksum: int | None) -> None:
    """Writes a draft of each source. `checksum` is from `claim_keys`, if that has run."""
    verdicts = None if checksum is None else Verdicts(post.received())

    def consumer_for(source: int, binding: Binding) -> Consumer[Any]:
        draft = StagedPartFile(staging, source)
        cleanup.push_async_callback(draft.close)
        target = binding.target and replace(binding.target, keys=verdicts or new_keys(binding.target.table))

        async def end(table: str) -> None:
            task.relay.note(Ended(source, await draft.finish(), target.padded if target else 0))

        sink = HandedTables(lambda table, data: draft.write(data), end=end)
        if not target:
            return NoRows(binding.parser, binding.header_lines, sink, "")
        return RowConsumer(binding.parser, binding.header_lines, target, sink, task.relay)

    async with open_task(post, share.job, share.tasks, share.bundle) as task, AsyncExitStack() as cleanup:
        await _consume(task, share, consumer_for)
        if checksum not in (None, task.checksum()):
            raise _changed(task.sources[0].name + ", or an input after it," * (len(task.sources) > 1))


async def _consume(task: Task, share: Share, consumer_for: Callable[[int, Binding], Consumer[Any]]) -> None:
    unread = zip(share.bundle, share.bindings, strict=True)

    async def begin(source: Source, head: str) -> Consumer[Any]:
        split, binding = next(unread)
        if xxh3_64_intdigest(head.encode()) != binding.head:
            raise _changed(source.name)
        return consumer_for(split.source, binding)

    await run_ordered(task.context, task.sources, begin, share.job.skip_lines or 0)


def _changed(name: str) -> StreamerError:
    return StreamerError(f"{name} changed while it was read; run the job again when it is complete")
