"""The id in a decoder's message, and the choice among the messages of one burst."""

from collections import defaultdict
from typing import Any, NamedTuple

from .. import keys
from ..limits import MAX_NAME_LENGTH

Message = dict[str, Any]

MAX_MESSAGE_LENGTH = 2**16  # As JSON.
MODEL_KEY = "model"
_ID_KEY = "id"
_CHANNEL_KEY = "channel"
_INTEGRITY_CHECK_KEY = "mic"
_INTEGRITY_CHECK_STRENGTHS = {"CRC": 3, "DIGEST": 3, "CHECKSUM": 2, "PARITY": 1}


class Decoding(NamedTuple):
    """What a burst says. `claimed_id` is None if its message has no id."""

    claimed_id: str | None
    fields: Message

    def to_metadata(self) -> dict[str, Any]:
        """Return the entries to add to the burst's metadata, without those that are empty."""
        entries = {keys.CLAIMED_ID: self.claimed_id, keys.DECODED: self.fields}
        return {key: value for key, value in entries.items() if value}


def format_id(value: Any) -> str | None:
    """Return a number or a string as text. Return None for any other type, and for empty or overlong text."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | str):
        return None
    text = str(value).strip()
    return text if 0 < len(text) <= MAX_NAME_LENGTH else None


def format_device_id(message: Message) -> str | None:
    """Return `model/id/channel`, without the parts that `message` lacks, or None if it has no `id`."""
    if format_id(message.get(_ID_KEY)) is None:
        return None
    parts = [format_id(message.get(key)) for key in (MODEL_KEY, _ID_KEY, _CHANNEL_KEY)]
    return format_id("/".join(part for part in parts if part))


def select_decoding(messages: list[Message]) -> Decoding | None:
    """Return the decoding of a burst for which rtl_433 printed `messages`, or None if there is none or they conflict.

    Among several models, the choice does not depend on the order or the number of their messages, which vary with
    the reception. Among the repeats of one model, the most frequent is selected.
    """
    messages_by_model = defaultdict(list)
    for message in messages:
        messages_by_model[str(message[MODEL_KEY])].append(message)
    if not messages_by_model:
        return None
    selected, *others = sorted(messages_by_model.values(), key=_rank_model)
    device_ids = {format_device_id(message) for message in selected} - {None}
    if len(device_ids) > 1 or any(_is_another_transmission(other, selected) for other in others):
        return None
    device_id = next(iter(device_ids), None)
    repeats = [_remove_time(message) for message in selected if format_device_id(message) == device_id]
    return Decoding(device_id, max(repeats, key=repeats.count))


def _get_check_strength(messages: list[Message]) -> int:
    return max(_INTEGRITY_CHECK_STRENGTHS.get(str(message.get(_INTEGRITY_CHECK_KEY)), 0) for message in messages)


def _has_id(messages: list[Message]) -> bool:
    return any(format_device_id(message) for message in messages)


def _rank_model(messages: list[Message]) -> tuple[bool, int, str]:
    """Return a sort key: models with an id first, then those with the stronger integrity check, then by name."""
    return not _has_id(messages), -_get_check_strength(messages), str(messages[0][MODEL_KEY])


def _is_another_transmission(messages: list[Message], selected: list[Message]) -> bool:
    """Return whether `messages` have an id and a checksum, and share no pulse train with the `selected` ones."""
    if not _has_id(messages) or _get_check_strength(messages) < _INTEGRITY_CHECK_STRENGTHS["CHECKSUM"]:
        return False
    selected_times = [message.get(keys.TIME) for message in selected]
    return all(message.get(keys.TIME) not in selected_times for message in messages)


def _remove_time(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != keys.TIME}
