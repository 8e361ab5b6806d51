"""Upgrade a format 1 state directory.

Checkpoints and journals are converted when read, and never rewritten. The only write is the
atomic replacement of the manifest, so a crash cannot leave a partial migration.
"""

from typing import Any

from msgspec import json, msgpack

_NEW_KEYS = {
    "selects_among": "selection_symbols",
    "arrived": "received_at", "sent": "confirmed_seq", "receipts": "message_ids",
    "memory": "pipeline_state", "guard": "timestamp_filter", "marks": "offsets",
    "slack": "tolerance", "front": "watermark", "seen": "watermark_wall_time",
    "usual_step": "mean_gap", "longest_leap": "max_jump", "alone": "is_unconfirmed",
    "suspects": "quarantined", "doubt": "contradiction_count", "withdrawn": "retracted",
    "witnesses": "confirmation_count", "all_witnesses": "total_confirmation_count",
}  # fmt: skip


def _rename_keys(fields: dict[str, Any]) -> dict[str, Any]:
    """Rename one level only, since nested keys may be symbols or feature names."""
    return {_NEW_KEYS.get(key, key): value for key, value in fields.items()}


def upgrade_manifest(manifest: dict[str, Any], next_index: int) -> dict[str, Any]:
    changes = {"version": 2, "source": _rename_keys(manifest["plan"])}
    return manifest | changes | {"first_format_2_index": next_index}


def upgrade_entry(line: bytes) -> bytes:
    return json.encode(_rename_keys(json.decode(line)))


def upgrade_checkpoint(data: bytes) -> bytes:
    checkpoint = _rename_keys(msgpack.decode(data, type=dict[str, Any]))
    state = _rename_keys(msgpack.decode(checkpoint["pipeline_state"], type=dict[str, Any]))
    if "timestamp_filter" in state:
        fields = state["timestamp_filter"] = _rename_keys(state["timestamp_filter"])
        fields["quarantined"] = [_rename_keys(entry) for entry in fields["quarantined"]]
    state["reorder_buffer" if "offsets" in state else "merge_buffer"] = state.pop("waiting")
    return msgpack.encode(checkpoint | {"pipeline_state": msgpack.encode(state)})
