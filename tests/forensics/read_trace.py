"""Prints a Perfetto trace as JSON, by track. Fails on one that breaks the format's rules."""

import json
import sys
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

data = Path(sys.argv[1]).read_bytes()
trace = Trace.FromString(data)
trace.DiscardUnknownFields()
assert trace.ByteSize() == len(data), "it has a field that Perfetto does not know"

paths: dict[int, str] = {}
counters = set()
for packet in trace.packet:
    assert packet.trusted_packet_sequence_id
    if packet.HasField("track_descriptor"):
        track = packet.track_descriptor
        assert track.uuid and track.uuid not in paths
        parent = paths[track.parent_uuid] + " / " if track.parent_uuid else ""
        paths[track.uuid] = parent + track.name
        if track.HasField("counter"):
            counters.add(track.uuid)

tracks: dict[str, list[dict[str, Any]]] = {}
begun: dict[int, list[dict[str, Any]]] = {uuid: [] for uuid in paths}
# As Perfetto does: by time, and an end closes the latest slice of its track.
for packet in sorted(trace.packet, key=lambda packet: packet.timestamp):
    if not packet.HasField("track_event"):
        continue
    event, at = packet.track_event, packet.timestamp // 1000 / 1e6
    assert (event.type == TrackEvent.TYPE_COUNTER) == (event.track_uuid in counters)
    if event.type == TrackEvent.TYPE_SLICE_END:
        item = begun[event.track_uuid].pop()
        item["seconds"] = at - item["at"]
        continue
    details = {it.name: it.string_value or it.double_value for it in event.debug_annotations}
    item = {"what": event.name or event.double_counter_value, "at": at, "details": details}
    tracks.setdefault(paths[event.track_uuid], []).append(item)
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        begun[event.track_uuid].append(item)
assert not any(begun.values()), "a slice never ends"
json.dump(tracks, sys.stdout)
