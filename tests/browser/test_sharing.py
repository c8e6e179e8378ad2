"""`--share` between two private network namespaces, which stand for two machines.

The namespaces are joined only to each other. Every label here is scripted.
"""

import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

SERVER_ADDRESS, CLIENT_ADDRESS = "192.0.2.1", "192.0.2.2"


@contextmanager
def hold_namespace(*unshare_command):
    """Yield the id of a process that keeps a new namespace alive, and the command to enter it."""
    command = [*unshare_command, "sh", "-c", "echo; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            pytest.skip("this system does not allow network namespaces")
        yield process.pid, ["nsenter", f"-t{process.pid}", "-U", "-n", "--preserve-credentials"]


@pytest.fixture(scope="module")
def namespaces():
    """The command prefixes that run a program on the server and on the client."""
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        pytest.skip("unshare, nsenter or ip is not on PATH")
    with ExitStack() as stack:
        _, on_server = stack.enter_context(hold_namespace("unshare", "-r", "-n"))
        client_pid, on_client = stack.enter_context(hold_namespace(*on_server, "unshare", "-n"))
        link_command = f"ip link add server type veth peer name client netns {client_pid}"
        if subprocess.run([*on_server, *link_command.split()]).returncode:
            pytest.skip("this system does not allow veth devices")
        for prefix, device, address in (
            (on_server, "server", SERVER_ADDRESS),
            (on_client, "client", CLIENT_ADDRESS),
        ):
            script = f"ip address add {address}/24 dev {device} && ip link set {device} up"
            subprocess.run([*prefix, "sh", "-c", script], check=True)
        yield on_server, on_client


@pytest.fixture(scope="module")
def browser(namespaces, playwright, chromium_path, tmp_path_factory):
    launcher = tmp_path_factory.mktemp("launcher") / "chromium"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*namespaces[1], chromium_path])} "$@"\n')
    launcher.chmod(0o700)
    flags = ["--disable-gpu", "--no-proxy-server"]
    with playwright.chromium.launch(executable_path=launcher, args=flags) as chromium:
        yield chromium


def test_share_serves_another_machine_only_with_the_secret(
    namespaces, clip_store, create_pairs, open_rater, page
):
    clip_store.ask(create_pairs(2))
    command = [Path(sys.executable).with_name("rlhf"), "label", clip_store.directory, "--share"]
    with subprocess.Popen([*namespaces[0], *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            local_url = urlsplit(process.stdout.readline().split()[-1])
            origin = f"http://{SERVER_ADDRESS}:{local_url.port}"
            assert page.goto(origin).status == 403
            rater = open_rater(origin + local_url.path, "remote")
            assert not page.evaluate("isSecureContext")
            rater.press_keys("ArrowLeft", "u", "ArrowUp", "ArrowRight")
            rater.wait_for_state("finished")
        finally:
            process.kill()
    preferences = [answer.preference for answer in clip_store.answers()]
    assert [(item.labeller, item.audit["ranks"]) for item in preferences] == [
        ("remote", [1, 1]),
        ("remote", [2, 1]),
    ]
