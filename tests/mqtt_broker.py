"""A real Mosquitto broker on loopback. Import the fixture `start_broker` into a test module to use it."""

import getpass
import os
import queue
import shutil
import socket
import subprocess
import threading

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

TIMEOUT_SECONDS = 60
HOST = "127.0.0.1"
USERNAME = "radio"
PASSWORD = "correct-horse"


def find_program(name):
    """Return the path of `name`. Debian installs the broker in /usr/sbin, which is not on every user's PATH."""
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"]))
    if path is None:
        pytest.skip(f"{name} is not installed; `make test` installs it")
    return path


def find_free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def create_certificate(directory, name, address=HOST):
    """Return the paths of a new self-signed certificate for the IP `address`, and of its key."""
    certificate_path = directory / f"{name}.crt"
    key_path = directory / f"{name}.key"
    command = [find_program("openssl"), "req", "-x509", "-nodes", "-newkey", "ec"]
    command += ["-pkeyopt", "ec_paramgen_curve:prime256v1", "-subj", f"/CN={name}"]
    command += ["-addext", f"subjectAltName=IP:{address}", "-keyout", key_path, "-out", certificate_path]
    subprocess.run(command, check=True, capture_output=True)
    return certificate_path, key_path


class Subscriber:
    """Receives every topic, from the end of the constructor."""

    def __init__(self, port):
        self._messages = queue.Queue()
        subscribed = threading.Event()
        self._client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        self._client.on_message = lambda client, userdata, message: self._messages.put(message)
        self._client.on_subscribe = lambda *arguments: subscribed.set()
        self._client.connect(HOST, port)
        self._client.subscribe("#")
        self._client.loop_start()
        assert subscribed.wait(TIMEOUT_SECONDS)

    def read_until(self, topic, payload=None):
        """Return the (topic, text) pairs up to and including the next on `topic`, with the text `payload` if given."""
        pairs = []
        while True:
            message = self._messages.get(timeout=TIMEOUT_SECONDS)
            text = message.payload.decode()
            pairs.append((message.topic, text))
            if message.topic == topic and payload in (None, text):
                return pairs

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


class Broker:
    """`url` and `environment` are what a client needs. Subscribers use a second, open listener.

    `password` requires a login, and `tls` a client certificate. `options` are lines for mosquitto.conf.
    """

    def __init__(self, directory, password=False, tls=False, certificate_address=HOST, options=()):
        self.port = find_free_port()
        self.url = f"{'mqtts' if tls else 'mqtt'}://{HOST}:{self.port}"
        self.environment = {}
        self.process = None
        self._subscriber_port = self.port
        while self._subscriber_port == self.port:
            self._subscriber_port = find_free_port()
        self._subscribers = []
        self._config_path = directory / "mosquitto.conf"
        # Without `user`, a broker that root starts changes to a user that cannot read `directory`.
        lines = ["per_listener_settings true", f"user {getpass.getuser()}", "max_queued_messages 0", *options]
        lines += ["log_dest stderr", "log_type error", "log_type information", "connection_messages false"]
        lines += [f"listener {self._subscriber_port} {HOST}", "allow_anonymous true"]
        lines += [f"listener {self.port} {HOST}", f"allow_anonymous {'false' if password else 'true'}"]
        if password:
            password_path = directory / "passwords"
            command = [find_program("mosquitto_passwd"), "-c", "-b", password_path, USERNAME, PASSWORD]
            subprocess.run(command, check=True)
            lines.append(f"password_file {password_path}")
            self.environment |= {"FSEI_MQTT_USERNAME": USERNAME, "FSEI_MQTT_PASSWORD": PASSWORD}
        if tls:
            broker_certificate, broker_key = create_certificate(directory, "broker", certificate_address)
            client_certificate, client_key = create_certificate(directory, "client")
            lines += [f"certfile {broker_certificate}", f"keyfile {broker_key}"]
            lines += [f"cafile {client_certificate}", "require_certificate true"]
            self.environment |= {
                "FSEI_MQTT_CA_FILE": str(broker_certificate),
                "FSEI_MQTT_CERT_FILE": str(client_certificate),
                "FSEI_MQTT_KEY_FILE": str(client_key),
            }
        self._config_path.write_text("\n".join(lines) + "\n")

    def start(self):
        """Return when the broker listens. After `kill`, it starts again on the same port."""
        command = [find_program("mosquitto"), "-c", self._config_path]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        log_lines = []
        for line in self.process.stderr:
            if line.rstrip().endswith(" running"):
                return
            log_lines.append(line)
        pytest.fail(f"mosquitto did not start: {''.join(log_lines)}")

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None
        while self._subscribers:
            self._subscribers.pop().close()

    def subscribe(self):
        self._subscribers.append(Subscriber(self._subscriber_port))
        return self._subscribers[-1]


@pytest.fixture
def start_broker(tmp_path_factory, monkeypatch):
    """A function that returns a running `Broker` with the given arguments, and sets its `environment`."""
    brokers = []
    for name in [name for name in os.environ if name.startswith("FSEI_MQTT_")]:
        monkeypatch.delenv(name)

    def start(**arguments):
        broker = Broker(tmp_path_factory.mktemp("broker"), **arguments)
        brokers.append(broker)
        broker.start()
        for name, value in broker.environment.items():
            monkeypatch.setenv(name, value)
        return broker

    yield start
    for broker in brokers:
        broker.kill()
