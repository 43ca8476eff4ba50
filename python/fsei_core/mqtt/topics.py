"""The topics and payloads of verdicts, events and readings. docs/mqtt.md lists them."""

import json
from typing import Any, NamedTuple
from urllib.parse import quote

from .. import keys
from ..errors import FseiError
from ..io.jsonl import format_json_line

_RESERVED_CHARACTERS = "%/+#$"
_MAX_TOPIC_BYTES = 65_535


class MqttMessage(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


def escape_topic_level(text: str) -> str:
    """Return `text` as exactly one topic level. `urllib.parse.unquote` is the inverse.

    Brokers disconnect a client whose topic has a control character or a Unicode noncharacter.
    """
    return "".join(
        character
        if character.isprintable() and character not in _RESERVED_CHARACTERS
        else quote(character, safe="", errors="surrogatepass")
        for character in text
    )


def build_status_message(prefix: str, is_online: bool) -> MqttMessage:
    return _build_message(f"{prefix}/status", "online" if is_online else "offline", retain=True)


def build_event_messages(prefix: str, event: dict[str, Any]) -> list[MqttMessage]:
    return [_build_message(f"{prefix}/events", format_json_line(event))]


def build_verdict_messages(prefix: str, verdict: dict[str, Any], retain: bool) -> list[MqttMessage]:
    """Return the verdict's message and, with `claimed_emitter`, its readings. `retain` applies to the readings."""
    messages = [_build_message(f"{prefix}/verdicts", format_json_line(verdict))]
    name = verdict.get("claimed_emitter")
    readings = verdict.get(keys.DECODED)
    if not name or not isinstance(readings, dict):
        return messages
    # These keys take precedence, so that a decoded field cannot pass for the result of the verification.
    readings = readings | {keys.TIME: verdict.get(keys.TIME), "verified": bool(verdict.get("verified"))}
    readings_json = format_json_line(readings)
    emitter_topic = f"{prefix}/emitters/{escape_topic_level(str(name))}"
    messages.append(_build_message(emitter_topic, readings_json, retain))
    for field, value in json.loads(readings_json).items():
        if value is not None:
            text = value if isinstance(value, str) else json.dumps(value)
            messages.append(_build_message(f"{emitter_topic}/{escape_topic_level(field)}", text, retain))
    return messages


def _build_message(topic: str, text: str, retain: bool = False) -> MqttMessage:
    if len(topic.encode()) > _MAX_TOPIC_BYTES:
        raise FseiError(f"the topic {topic!r:.60} is longer than {_MAX_TOPIC_BYTES:,} bytes")
    return MqttMessage(topic, text.encode(errors="backslashreplace"), retain)
