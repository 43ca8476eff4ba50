"""One connection to a broker, through paho-mqtt."""

import time
from typing import Any

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

from .config import BrokerConfig
from .topics import MqttMessage, build_status_message

_QOS_AT_LEAST_ONCE = 1
_KEEPALIVE_SECONDS = 30
_RESPONSE_TIMEOUT_SECONDS = 10.0
_OFFLINE_TIMEOUT_SECONDS = 0.5
_POLL_TIMEOUT_SECONDS = 0.05


class BrokerConnection:
    """Maintains the status topic. Its methods block, raise OSError on a failure, and belong to one thread."""

    def __init__(self, config: BrokerConfig, client_id: str) -> None:
        self._config = config
        self._connect_result: Any = None
        self._is_online = False
        self._unacknowledged_count = 0
        self._response_time = 0.0
        self._client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        self._client.on_connect = self._on_connect
        self._client.on_publish = self._on_publish

    def open(self) -> None:
        """Return when the broker has accepted the connection."""
        config = self._config
        will = build_status_message(config.prefix, is_online=False)
        self._client.will_set(will.topic, will.payload, _QOS_AT_LEAST_ONCE, will.retain)
        self._client.max_inflight_messages_set(0)  # The caller limits them.
        if config.username:
            self._client.username_pw_set(config.username, config.password)
        if config.tls_context:
            self._client.tls_set_context(config.tls_context)
        self._client.connect(config.host, config.port, _KEEPALIVE_SECONDS)
        self._response_time = time.monotonic()
        while self._connect_result is None:
            self.poll_socket()

    def publish_online_status(self) -> None:
        self._is_online = True
        self.publish_message(build_status_message(self._config.prefix, is_online=True))

    def publish_message(self, message: MqttMessage) -> MQTTMessageInfo:
        """Send `message`. The result's `is_published` is true once the broker has acknowledged it."""
        if not self._unacknowledged_count:
            self._response_time = time.monotonic()
        self._unacknowledged_count += 1
        receipt = self._client.publish(message.topic, message.payload, _QOS_AT_LEAST_ONCE, message.retain)
        self._check_result(receipt.rc)
        return receipt

    def is_waiting(self) -> bool:
        """Return whether a response of the broker is outstanding."""
        return self._connect_result is None or self._unacknowledged_count > 0

    def poll_socket(self) -> None:
        """Send and receive what is ready, after a short wait if a response is outstanding."""
        self._check_result(self._client.loop(_POLL_TIMEOUT_SECONDS if self.is_waiting() else 0.0))
        if self.is_waiting() and time.monotonic() - self._response_time > _RESPONSE_TIMEOUT_SECONDS:
            raise TimeoutError(f"no response for {_RESPONSE_TIMEOUT_SECONDS:g} s")

    def disconnect(self) -> None:
        """Publish the offline status and disconnect. A broker that does not respond is left to send the last will."""
        if self._is_online:
            self.publish_message(build_status_message(self._config.prefix, is_online=False))
        deadline = time.monotonic() + _OFFLINE_TIMEOUT_SECONDS
        while self.is_waiting() and time.monotonic() < deadline:
            self.poll_socket()
        if not self.is_waiting():
            self._client.disconnect()

    def close(self) -> None:
        """Close the socket, and break the reference cycle that would keep the client's other sockets open."""
        self._client.on_connect = None
        self._client.on_publish = None
        if socket := self._client.socket():
            socket.close()

    def _check_result(self, result: MQTTErrorCode) -> None:
        if self._connect_result is not None and self._connect_result.is_failure:
            raise ConnectionError(f"the broker refused the connection: {self._connect_result}")
        if result != MQTTErrorCode.MQTT_ERR_SUCCESS:
            raise ConnectionError("the connection was closed")

    def _on_connect(self, client: Client, userdata: Any, flags: Any, reason_code: Any, properties: Any) -> None:
        self._connect_result = reason_code

    def _on_publish(self, client: Client, userdata: Any, message_id: int, reason_code: Any, properties: Any) -> None:
        self._unacknowledged_count -= 1
        self._response_time = time.monotonic()
