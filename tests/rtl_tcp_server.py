"""An rtl_tcp server on loopback, whose connections the test controls."""

import socket
import struct

TIMEOUT_SECONDS = 60
HEADER = b"RTL0" + struct.pack(">II", 5, 29)  # An R820T tuner with 29 gain steps.
SET_FREQUENCY = 1
SET_SAMPLE_RATE = 2
SET_MANUAL_GAIN_MODE = 3
SET_GAIN = 4
SET_DIGITAL_AGC = 8


class RtlTcpServer:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(TIMEOUT_SECONDS)
        self._clients = []
        self.url = f"rtl_tcp://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for open_socket in [*self._clients, self._listener]:
            open_socket.close()

    def accept_client(self, header=HEADER, command_count=5):
        """Send `header` to the next client, and return its socket and the parameter of each of its commands."""
        client, _ = self._listener.accept()
        self._clients.append(client)
        client.settimeout(TIMEOUT_SECONDS)
        client.sendall(header)
        with client.makefile("rb") as file:
            commands = file.read(struct.calcsize(">BI") * command_count)
        return client, dict(struct.iter_unpack(">BI", commands))
