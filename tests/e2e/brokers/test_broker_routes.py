"""The ways to reach a broker: WebSocket, ALPN and proxies."""

import ssl
import subprocess
from contextlib import ExitStack

import pytest
from broker_rig import Relay
from rig import free_port, reading, wait_for


@pytest.fixture
def tls(tmp_path):
    """Mosquitto's settings for a certificate that signs itself, and the service's."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=b -keyout b.key -out b.crt"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    return f"certfile {tmp_path}/b.crt\nkeyfile {tmp_path}/b.key\n", '[mqtt.tls]\nca = "b.crt"\n'


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


def check_answers(broker, count=1):
    client = broker.client("out/#")
    for step in range(count):
        client.publish("in/d", reading(step, id=step))
    assert [result["id"] for result in client.take(count)] == [str(step) for step in range(count)]


@pytest.mark.parametrize(("scheme", "path", "version"), [("ws", "", "3.1.1"), ("wss", "/a/b", "5")])
def test_websocket(serve, idle_broker, tls, scheme, path, version):
    port, (theirs, ours) = free_port(), tls if scheme == "wss" else ("", "")
    broker = idle_broker.start(more=f"listener {port} 127.0.0.1\nsocket_domain ipv4\nprotocol websockets\n{theirs}")
    broker.url = f"{scheme}://127.0.0.1:{port}{path}"
    service = serve(broker=broker, mqtt=f'version = "{version}"\n{ours}')
    check_answers(broker, 300)
    assert service.metric("mqtt_disconnects_total") == 0


def test_alpn_is_offered(serve, broker, stack, tls, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "b.crt", tmp_path / "b.key")
    context.set_alpn_protocols(["x-amzn-mqtt-ca"])
    door = Relay(stack, broker, greet=lambda connection: context.wrap_socket(connection, server_side=True))
    door.url = door.url.replace("tcp", "ssl")
    serve(broker=door, mqtt=tls[1] + 'alpn = ["other", "x-amzn-mqtt-ca"]')
    assert [client.selected_alpn_protocol() for client in door.clients] == ["x-amzn-mqtt-ca"] * 2


def test_a_certificate_for_another_host_is_refused(serve, idle_broker, tls):
    port = free_port()
    broker = idle_broker.start(more=f"listener {port} 127.0.0.1\n{tls[0]}")
    broker.url = f"ssl://localhost:{port}"
    service = serve(broker=broker, mqtt=tls[1], ready=False)
    wait_for(lambda: 'its certificate does not name "localhost"' in service.log(), "the refusal")
    assert not service.ready()


def test_https_proxy_does_not_divert_tls(serve, idle_broker, tls, monkeypatch):
    port = free_port()
    broker = idle_broker.start(more=f"listener {port} 127.0.0.1\n{tls[0]}")
    broker.url = f"ssl://127.0.0.1:{port}"
    monkeypatch.setenv("https_proxy", f"127.0.0.1:{broker.port}")  # which is no proxy
    serve(broker=broker, mqtt=tls[1])
    check_answers(broker)


@pytest.mark.parametrize("scheme", ["tcp", "ssl"])
def test_a_proxy_that_is_asked_for_is_used(serve, broker, stack, tls, tmp_path, scheme):
    context, asked = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(tmp_path / "b.crt", tmp_path / "b.key")

    def tunnel(connection):
        request = b""
        while not request.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            request += byte
        asked.append(request.decode().split()[:2])
        connection.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        return context.wrap_socket(connection, server_side=True) if scheme == "ssl" else connection

    proxy = Relay(stack, broker, greet=tunnel)
    broker.url = f"{scheme}://127.0.0.1:{broker.port}"
    serve(broker=broker, mqtt=f'proxy = "http://127.0.0.1:{proxy.port}"\n' + tls[1] * (scheme == "ssl"))
    assert asked == [["CONNECT", f"127.0.0.1:{broker.port}"]] * 2
