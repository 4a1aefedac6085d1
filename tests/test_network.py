"""A default run stays on loopback. It is traced inside a network namespace, so nothing can leave even if it tries."""

import ipaddress
import re
import shutil
import subprocess

import pytest
from workspaces import VIB_ONLY, Workspace

# A route out must seem to exist, or programs give up before they try it.
SETUP = (
    "ip link set lo up && ip link add out0 type veth peer name out1 && "
    "ip address add 192.0.2.2/24 dev out0 && ip link set out0 up && ip route add default dev out0"
)


@pytest.mark.long
def test_a_default_run_uses_no_address_beyond_loopback(tmp_path):
    if (
        not all(map(shutil.which, ("strace", "unshare", "ip")))
        or subprocess.run(["unshare", "--net", "sh", "-c", SETUP]).returncode
    ):
        pytest.skip("needs strace, ip and the right to make a network namespace")
    sets = " ".join(f"--set {assignment}" for assignment in (*VIB_ONLY, "cluster.brief_seconds=0"))
    command = f"infosweep init . --preset smoke {sets} && dvc repro"
    trace = "strace --follow-forks --seccomp-bpf --output ../trace --trace bind,connect,sendto,sendmsg,sendmmsg"
    (tmp_path / "study").mkdir()
    Workspace(tmp_path / "study").run("unshare", "--net", "sh", "-c", f"{SETUP} && {trace} sh -c '{command}'")
    found = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert found and all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in found), found
