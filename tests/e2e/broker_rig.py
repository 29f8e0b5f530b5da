"""RabbitMQ, and a relay that stands before a broker to see and change what passes. Both listen on loopback."""

import os
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

from rig import PATIENCE, Broker, free_port, listening, wait_for

RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"  # the one on the PATH changes user
CONNECT, CONNACK, PUBLISH, SUBACK, PINGREQ, DISCONNECT = 1, 2, 3, 9, 12, 14


class RabbitMq(Broker):
    def start(self):
        self.web_port, names = free_port(), str(free_port())
        (self.folder / "plugins").write_text("[rabbitmq_mqtt,rabbitmq_web_mqtt].\n")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"web_mqtt.tcp.ip = 127.0.0.1\nweb_mqtt.tcp.port = {self.web_port}\n"
        )
        files = {"CONFIG_FILE": "rabbitmq.conf", "ENABLED_PLUGINS_FILE": "plugins", "CONF_ENV_FILE": "none"}
        files |= {"MNESIA_BASE": "data", "LOG_BASE": "log", "PID_FILE": "pid"}
        env = os.environ | {f"RABBITMQ_{key}": str(self.folder / name) for key, name in files.items()}
        env |= {"HOME": str(self.folder), "ERL_EPMD_PORT": names, "ERL_EPMD_ADDRESS": "127.0.0.1"}
        env |= {"RABBITMQ_NODENAME": "tidemill@localhost", "RABBITMQ_DIST_PORT": str(free_port())}
        env["RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"] = "+S 1 +sbwt none -kernel inet_dist_use_interface {127,0,0,1}"
        env["RUNNING_UNDER_SYSTEMD"] = "true"  # the script then becomes the server, and is not its parent
        self.running = ExitStack()
        # Erlang's name server is started here, or it would stay behind as a daemon.
        for command, port in (["epmd"], int(names)), ([RABBITMQ], self.web_port):
            process = self.running.enter_context(subprocess.Popen(command, env=env, cwd=self.folder))
            self.running.callback(process.kill)
            self.wait_until_listening(process, port)
        self.wait_until_listening(process, self.port)
        return self

    @staticmethod
    def wait_until_listening(process, port):
        for _ in range(2):  # it is slow to start on a busy machine
            with suppress(AssertionError):
                wait_for(lambda: process.poll() is not None or listening(port), "RabbitMQ")
        assert process.poll() is None and listening(port)

    def stop(self):
        super().stop()
        self.running.close()


def packet(kind, body):
    assert len(body) < 128
    return bytes([kind << 4, len(body)]) + body


def read_packet(stream):
    """Its kind, its body and all its bytes; or None at the end."""
    head, length = stream.read(1), 0
    while byte := stream.read(1):
        length |= (byte[0] & 127) << 7 * (len(head) - 1)
        head += byte
        if byte[0] < 128:
            body = stream.read(length)
            return head[0] >> 4, body, head + body
    return None


class Relay:
    """`edit(kind, body)` sees each packet in either direction, and may return the bytes to pass on in its place.
    `greet(connection)` may first speak something else on a new connection, and returns the socket to go on with."""

    def __init__(self, stack, broker, edit=lambda kind, body: None, greet=lambda connection: connection):
        self.broker, self.edit, self.greet, self.clients = broker, edit, greet, []
        self.door = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(self.door.shutdown, socket.SHUT_RDWR)
        self.port = self.door.getsockname()[1]
        self.url = f"tcp://127.0.0.1:{self.port}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self.carry, args=self.door.accept()[:1], daemon=True).start()

    def carry(self, connection):
        with (
            suppress(OSError),
            self.greet(connection) as client,
            socket.create_connection(("127.0.0.1", self.broker.port), PATIENCE) as server,
        ):
            server.settimeout(None)
            self.clients.append(client)
            back = threading.Thread(target=self.copy, args=(server, client), daemon=True)
            back.start()
            self.copy(client, server)
            back.join()

    def copy(self, source, sink):
        with suppress(OSError), source.makefile("rb") as stream:
            while found := read_packet(stream):
                edited = self.edit(*found[:2])
                sink.sendall(found[2] if edited is None else edited)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
