"""What a scheduler sees of the command: failures as JSON, the log, variables and credentials."""

import gc
import http.server
import json
import logging
import os
import re
import signal
import threading

import numpy as np
import pytest
from click.testing import CliRunner
from support import correlated

import streampca
from streampca.cli import main
from streampca.core import remote

MEASURES = {"rows", "bytes", "seconds", "peak_memory", "model_id"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command in this process, beside data.npy, and undo what it does to the process."""
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", correlated(200, 6))
    log = logging.getLogger("streampca")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    level = log.level
    yield lambda line, **variables: CliRunner().invoke(main, line.split(), env=variables)
    log.setLevel(level)


def failure_of(done):
    facts = json.loads(done.stdout, parse_constant=pytest.fail)
    assert facts.keys() == MEASURES | {"error", "message", "exit_status", "figures"}
    assert facts["exit_status"] == done.exit_code
    assert facts["message"] in done.stderr
    return facts


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("fit typo.npy -k 2 -o out --json", "PathNotFoundError"),
        ("fit data.npy -k 9 -o out --json", "InputError"),
        ("fit data.npy -k 2 --json", "UsageError"),
        ("fit data.npy -k 2 -k 3 -o out --json", "UsageError"),
        ("fit data.npy --typo --json", "UsageError"),
        ("typo --json", "UsageError"),
        ("--json fit", "UsageError"),
        ("info a https://user:secret@127.0.0.1/b?token=secret --json", "UsageError"),
    ],
)
def test_a_failure_is_json_only_if_that_was_asked_for(run, line, kind):
    done = run(line)
    assert (failure_of(done)["error"], done.exit_code) == (kind, 2)
    assert "secret" not in done.output
    assert run(line.replace("--json", "")).stdout == ""


def test_failures_carry_their_figures(run):
    facts = failure_of(run("fit data.npy -k 2 -o out --memory 50MB --json"))
    assert facts["error"] == "BudgetError"
    assert facts["figures"]["needed_bytes"] > 50e6

    np.save("far.npy", correlated(200, 6, seed=1) + 1000)
    np.save("few.npy", correlated(20, 6, seed=2))
    assert "error" not in json.loads(run("update state data.npy -k 2 --json").stdout)
    facts = failure_of(run("update state far.npy -k 2 --max-shift 3 --json"))
    [rejected] = facts["figures"]["rejected"]
    assert (facts["exit_status"], rejected["input"]) == (3, "far.npy")
    assert rejected["shift"] > 3
    facts = failure_of(run("update state few.npy -k 2 --sync --json"))
    assert facts["figures"] == {"rows_before": 200, "rows_after": 20}


@pytest.mark.parametrize(
    ("error", "figures"),
    [
        (KeyboardInterrupt(), {}),
        (MemoryError(), {}),
        (RuntimeError("at s3://key:secret@bucket/a"), {}),
        (
            streampca.StreamPCAError("No.", seen=[np.float32("inf"), np.int64(2), "http://a:secret@b"]),
            {"seen": [None, 2, "http://b"]},
        ),
    ],
)
def test_any_other_failure_is_json_too(run, monkeypatch, error, figures):
    def fail(store):
        raise error

    monkeypatch.setattr(streampca, "info", fail)
    done = run("info store --json")
    facts = failure_of(done)
    assert (facts["error"], facts["exit_status"], facts["figures"]) == (type(error).__name__, 1, figures)
    assert ("Traceback" in done.stderr) == isinstance(error, RuntimeError)
    assert "secret" not in done.output


def test_verbose_lines_start_with_the_time(run):
    plain = run("update first data.npy -k 2").stderr
    verbose = run("update second data.npy -k 2 -v", STREAMPCA_WORKERS="1").stderr
    failed = run("info typo -v").stderr
    for line in (verbose + failed).splitlines():
        assert re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z \S", line)
    for detail in ("STREAMPCA_WORKERS sets --workers to 1", "1 must be read", "peak memory"):
        assert detail in verbose
        assert detail not in plain
    assert "100%" in verbose
    assert "Error: " in failed


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("memory", "1GB", "50MB"),
        ("workers", "1", "0"),
        ("scheduler", "threads", "typo.json"),
        ("scratch", ".", "memory://scratch"),
        ("checkpoint-seconds", "inf", "-1"),
    ],
)
def test_a_variable_sets_an_option_that_is_not_given(run, monkeypatch, name, good, bad):
    variable = f"STREAMPCA_{name.upper().replace('-', '_')}"
    assert variable in run("fit --help").stdout
    monkeypatch.setenv(variable, bad)
    done = run("fit data.npy -k 2 -o out")
    assert done.exit_code == 2
    assert variable in done.stderr
    assert run(f"fit data.npy -k 2 -o out --{name} {good}").exit_code == 0
    assert run("plan data.npy -k 2", **{variable: ""}).exit_code == 0
    assert streampca.fit("data.npy", 2).n_samples == 200


@pytest.fixture
def refusing_s3(request, monkeypatch):
    """Point S3 clients at a server that answers every request with one status and code."""
    status, code = request.param

    class Handler(http.server.BaseHTTPRequestHandler):
        def refuse(self):
            body = f"<Error><Code>{code}</Code><Message>dummy-key is wrong</Message></Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = refuse

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        # Clients are cached with their endpoint, so these must be neither old nor kept.
        monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)
        remote._connect.cache_clear()
        yield
        remote._connect.cache_clear()
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(
    "refusing_s3",
    [(403, "InvalidAccessKeyId"), (400, "ExpiredToken"), (403, "InvalidTokenId")],
    indirect=True,
)
@pytest.mark.parametrize("has_keys", [True, False])
def test_bad_credentials_exit_2_for_inputs_and_outputs(run, refusing_s3, has_keys, monkeypatch):
    if not has_keys:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    streampca.fit("data.npy", 2, "model")
    for line in (
        "plan s3://bucket/*.npy -k 2",
        "fit data.npy -k 2 -o s3://bucket/a/model",
        "update s3://bucket/state data.npy -k 2",
        "encode model data.npy -o s3://bucket/codes --append",
        "report model -o s3://bucket/page.html",
        "prune s3://bucket/state --keep 1",
        "verify s3://bucket/state",
    ):
        done = run(f"{line} --json")
        facts = failure_of(done)
        assert (facts["error"], facts["exit_status"]) == ("AccessError", 2), line
        assert ("refused the credentials" if has_keys else "needs credentials") in facts["message"]
        assert "dummy" not in done.output
