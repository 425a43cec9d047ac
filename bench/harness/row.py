"""One comparison: its sample sets and its verdict. Lower measurements are better."""

import math
from dataclasses import dataclass, field, replace

from bench.harness.sample_set import SampleSet

# A peer is not sampled while its best sample exceeds the leading peer's median by this factor.
# Otherwise peers that cannot be the fastest would take most of a run.
PRUNE_FACTOR = 1.5
# The same factor for a peer that has only one sample.
SINGLE_SAMPLE_PRUNE_FACTOR = 3


@dataclass
class Row:
    name: str
    title: str
    unit: str
    subject: SampleSet
    # With peers, the minimum `ratio`. Without, the upper limit on the subject's median.
    target: float
    peers: list[SampleSet] = field(default_factory=list)
    group: str = "main"
    # References, which do not affect the verdict.
    go: SampleSet | None = None
    lower_bound: SampleSet | None = None

    def sample_peers(self) -> None:
        for peer in self.peers:
            if not self._is_pruned(peer):
                peer.take_sample()
        for reference in filter(None, (self.go, self.lower_bound)):
            reference.take_sample()

    def complete_samples(self, rounds: int) -> None:
        """Sample each peer that a ratio is reported for until it has `rounds` samples."""
        while incomplete := [
            peer
            for peer in (self.fastest_peer, self.like_for_like_peer)
            if peer and len(peer.samples) < rounds
        ]:
            incomplete[0].take_sample()

    def _is_pruned(self, peer: SampleSet) -> bool:
        leader = self.like_for_like_peer if peer.like_for_like else self.fastest_peer
        if not peer.samples or leader is None:
            return False
        factor = SINGLE_SAMPLE_PRUNE_FACTOR if len(peer.samples) == 1 else PRUNE_FACTOR
        return min(peer.samples) > factor * (leader.median or math.inf)

    @property
    def ranked_peers(self) -> list[SampleSet]:
        """The peers that have a median, fastest first."""
        measured_peers = [peer for peer in self.peers if peer.median is not None]
        return sorted(measured_peers, key=lambda peer: peer.median or 0)

    @property
    def fastest_peer(self) -> SampleSet | None:
        return next(iter(self.ranked_peers), None)

    @property
    def like_for_like_peer(self) -> SampleSet | None:
        return next((peer for peer in self.ranked_peers if peer.like_for_like), None)

    def compute_ratio(self, peer: SampleSet | None) -> float | None:
        if peer is None or peer.median is None or not self.subject.median:
            return None
        return peer.median / self.subject.median

    @property
    def ratio(self) -> float | None:
        return self.compute_ratio(self.fastest_peer)

    @property
    def ratio_at_lower_bound(self) -> float | None:
        """The `ratio` of a runtime with no overhead."""
        return replace(self, subject=self.lower_bound).ratio if self.lower_bound else None

    @property
    def verdict(self) -> str:
        if self.subject.median is None:
            return "failed"
        if not self.peers:
            return "met" if self.subject.median < self.target else "missed"
        if self.ratio is None:
            return "no peer"
        return "met" if self.ratio >= self.target else "missed"
