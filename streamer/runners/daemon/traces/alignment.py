"""Estimating the clock skew between log files, from the traces that they share.

It is done for a *backlog*: files with much still unread. A *key* is the hash of a trace id. A file's *sample* is its
lowest keys (a bottom-k sketch), each with the time of its last line there. When a later file has a sampled key too,
the difference of the two times is a *gap*. Files whose gaps agree form a *group*, and each is given the *shift* that
takes its clock back to the group's slowest. All times are in microseconds.

For example, if b.log has the same traces as a.log but stamps them an hour later, its shift is minus one hour.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from heapq import nsmallest
from statistics import median_low

from streamer.engine.clock import ProgressClock
from streamer.engine.grouping.fragments import LastTimes
from streamer.names import without_codec_suffix
from streamer.sources.tail.followed import FollowedFile

_SAMPLED_IDS = 64  # the size of a file's sample
_MOST_HOLDERS = 8  # how many files one sampled key is remembered for
_MOST_OFFSET = 26 * 3600 * 10**6  # the largest skew that is believed: that between UTC-12 and UTC+14
_LEAST_AGREEING = 3  # how many gaps must agree, unless the sample is smaller
# A file's start and end are judged by the median of so many times, so that one wrong date is ignored.
_EDGE_TIMES = 15

# How far each member's clock is ahead of a point that the group has in common.
_Group = dict[FollowedFile, int]


class Alignment:
    """Compares the clocks of files. Show it each file whole with `add`, the smallest first, and then call `shifts`."""

    def __init__(self, wait: int) -> None:
        # Each file's clock at its first and last lines, unshifted.
        self.starts: dict[FollowedFile, int] = {}
        self.ends: dict[FollowedFile, int] = {}
        self._wait = wait  # --wait
        # For each sampled key, the files that have it, and when.
        self._holders: dict[int, list[tuple[FollowedFile, float]]] = defaultdict(list)
        self._sample_sizes: dict[FollowedFile, int] = {}
        # For two files, in the order that they were shown, how far the second is ahead on each shared key.
        self._gaps: dict[tuple[FollowedFile, FollowedFile], list[float]] = defaultdict(list)
        # The file that is being shown, a copy of its clock, and its sample so far.
        self._current: FollowedFile | None = None
        self._clock = ProgressClock()
        self._sample: dict[int, float] = {}

    def add(self, followed: FollowedFile, last_times: LastTimes) -> None:
        """Takes note of the ids in a file's next chunk."""
        if followed is not self._current:
            self._end_file()
            self._current = followed
            self._clock = followed.checkpoint.copy().clock
        # `times` has the times of evenly spaced lines, and is not what this module calls a sample.
        keys, times = last_times.keys, last_times.samples
        shift = self._clock.shift
        bounds = self._clock.advance(times, self._wait)
        if not keys:
            return
        index_of = dict(zip(keys, range(len(keys)), strict=True))

        def time_of(key: int) -> float:
            """Gives when a key was last seen, within what the file's clock allows for that line."""
            index = index_of[key]
            earliest, latest = bounds[last_times.positions[index]]
            return min(max(last_times.ends[index] + shift, earliest), latest)

        for key in self._holders.keys() & keys:
            for holder, holders_time in self._holders[key]:
                self._gaps[holder, followed].append(time_of(key) - holders_time)
        candidates = self._sample | {key: time_of(key) for key in nsmallest(_SAMPLED_IDS, keys)}
        self._sample = dict(nsmallest(_SAMPLED_IDS, candidates.items()))
        # In a sparse log the median of the first times is far from its start, so it may be at most --wait later.
        self.starts.setdefault(followed, min(median_low(times[:_EDGE_TIMES]), times[0] + self._wait))
        self.ends[followed] = max(times[-1], median_low(times[-_EDGE_TIMES:]))

    def shifts(self) -> dict[FollowedFile, int]:
        """Gives what to add to each file's shift. It is never positive, so it cannot close an open trace early."""
        self._end_file()
        groups = self._find_groups()
        shifts = {}
        for group in groups:
            slowest = min(group.values())
            for followed, ahead in group.items():
                shifts[followed] = slowest - ahead
        return shifts | _shifts_by_family(shifts, groups)

    def _find_groups(self) -> list[_Group]:
        """Joins the files into groups, beginning with the pairs that share the most keys."""
        group_of = {followed: {followed: 0} for followed in self.starts}
        for (first, second), gaps in sorted(self._gaps.items(), key=lambda item: -len(item[1])):
            gap = self._agreed_gap(gaps, self._sample_sizes[first])
            kept, merged = group_of[first], group_of[second]
            if gap is None or kept is merged:
                continue
            offset = kept[first] + gap - merged[second]  # from the one group's common point to the other's
            if len(merged) > len(kept):  # Moving the smaller group is less work.
                kept, merged = merged, kept
                offset = -offset
            for member, ahead in merged.items():
                kept[member] = ahead + offset
                group_of[member] = kept
        distinct_groups = {id(group): group for group in group_of.values()}
        return list(distinct_groups.values())

    def _agreed_gap(self, gaps: list[float], sample_size: int) -> int | None:
        """Gives how far one clock is ahead of another, or None if their gaps do not show it.

        A gap of up to half of --wait counts as 0.
        """
        median = round(median_low(gaps))
        agreeing = sum(1 for gap in gaps if abs(gap - median) <= self._wait)
        needed = max(min(_LEAST_AGREEING, sample_size), len(gaps) / 2)
        if agreeing < needed or abs(median) > _MOST_OFFSET:
            return None
        return median if abs(median) > self._wait // 2 else 0

    def _end_file(self) -> None:
        """Keeps the sample of the file that has just been shown, for later files to be compared with."""
        if self._current:
            self._sample_sizes[self._current] = len(self._sample)
            for key, time in self._sample.items():
                holders = self._holders[key]
                if len(holders) < _MOST_HOLDERS:
                    holders.append((self._current, time))
        self._current = None
        self._sample = {}


def _shifts_by_family(shifts: dict[FollowedFile, int], groups: Iterable[_Group]) -> dict[FollowedFile, int]:
    """Gives each group in which no file is shifted the median shift of the files that are named like its members.

    So if api-09.log and api-10.log are shifted, api-11.log is too, even if it shares no trace with a slower clock.
    """
    unshifted_groups = []
    family_shifts = defaultdict(list)
    for group in groups:
        if any(shifts[followed] for followed in group):
            for followed in group:
                family_shifts[_family(followed)].append(shifts[followed])
        else:
            unshifted_groups.append(group)

    borrowed: dict[FollowedFile, int] = {}
    for group in unshifted_groups:
        families = set(map(_family, group))
        relatives_shifts = [shift for family in families for shift in family_shifts.get(family, ())]
        # If any relative is unshifted, the name does not tell which clock this group has.
        if relatives_shifts and all(relatives_shifts):
            borrowed |= dict.fromkeys(group, median_low(relatives_shifts))
    return borrowed


def _family(followed: FollowedFile) -> str:
    """Gives a file's name without its digits, separators and any suffix of compression."""
    return re.sub(r"[\d._-]+", "", without_codec_suffix(followed.name))
