import subprocess

from rig import FORECAST, TIDEMILL, Api, free_port, listening, sample, wait_for


def test_a_service_writes_its_losses_for_tensorboard(tmp_path):
    port = free_port()
    (tmp_path / "c.toml").write_text(f'[server]\ngrpc = "127.0.0.1:{port}"\nhttp = "127.0.0.1:0"\n{FORECAST}')
    with subprocess.Popen([TIDEMILL, "serve", "--config", "c.toml", "--tensorboard", "board"], cwd=tmp_path) as service:
        try:
            wait_for(lambda: listening(port), "the service")
            api = Api(f"127.0.0.1:{port}")
            api.ingest([sample(step) for step in range(600)])
            api.channel.close()
        finally:
            service.terminate()
    assert service.returncode == 0
    (events,) = (tmp_path / "board/m").iterdir()
    assert b"loss" in events.read_bytes()
