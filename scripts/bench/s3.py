"""An S3 server on loopback, for tests and benchmarks. Run as: s3 SECONDS_PER_REQUEST. It prints its port."""

import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

BUCKET = "bucket"


@contextmanager
def s3_server(delay: float = 0) -> Iterator[dict[str, str]]:
    """Gives the environment that points clients at it, with dummy credentials."""
    with subprocess.Popen(
        [sys.executable, __file__, str(delay)], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout is not None
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{int(server.stdout.readline())}",
                "AWS_ACCESS_KEY_ID": "dummy-key",
                "AWS_SECRET_ACCESS_KEY": "dummy-secret",
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "NO_PROXY": "127.0.0.1",
                "no_proxy": "127.0.0.1",
            }
        finally:
            server.kill()


def serve(delay: float) -> None:
    import threading

    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    application, one_at_a_time = create_backend_app("s3"), threading.Lock()
    application.test_client().put(f"/{BUCKET}", base_url="http://127.0.0.1")

    def answer(environment: Any, start_response: Any) -> Any:
        time.sleep(delay)
        # S3 makes a conditional write atomic, and moto by itself doesn't.
        with one_at_a_time:
            return application(environment, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, answer, threaded=True)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve(float(sys.argv[1]))
