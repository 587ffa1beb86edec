"""The examples of docs/install.md, read from that page and run under Debian's Docker."""
import re
import shutil

import pytest
import yaml

from harness import SOURCE, parse_folded
from machines import PACKAGE
from stacks import assert_spins

pytestmark = pytest.mark.guests("systemd")
PAGE = (SOURCE / "docs" / "install.md").read_text()
POD_UID = "0b5e6f10-1111-4222-8333-444455556666"


@pytest.fixture(scope="module", autouse=True)
def docker(guest):
    shutil.copy(PACKAGE / "image.tar", guest.share)
    entry = re.search(r"^ENTRYPOINT .*", PAGE, re.MULTILINE)[0]
    guest.load_modules("overlay")
    guest.sh(f"""echo '{{"bridge": "none", "iptables": false}}' >/etc/docker/daemon.json
        systemctl start docker; useradd --uid 999 --non-unique outside
        docker import --change '{entry}' /share/image.tar profd""", timeout=600)
    yield
    guest.sh("systemctl stop docker.socket docker containerd; userdel -f outside")


@pytest.fixture(autouse=True)
def container(guest):
    yield
    print(guest.attempt("docker logs profd 2>&1; docker stop profd; docker rm profd").stdout)


def await_sampling(guest, probe="profctl status"):
    guest.sh(f"""until docker exec profd {probe}; do
            [ "$(docker inspect -f '{{{{.State.Status}}}}' profd)" = running ]; sleep 1
        done
        docker exec profd profctl set frequency=99""")


def folded(guest, options):
    return parse_folded(
        guest.sh(f"sleep 3; docker exec profd profctl export --format folded {options}"))


def test_docker_sees_the_hosts_units_and_users(guest):
    start, question = re.search(r"^(docker run .*?)^(docker exec .*?)$", PAGE,
                                re.MULTILINE | re.DOTALL).groups()
    guest.sh(start)
    await_sampling(guest)
    guest.sh("systemd-run -q --wait --unit beside --uid outside spin 3")
    assert_spins(folded(guest, "--unit beside.service --user outside --comm spin"))
    assert "bpf" in guest.sh("docker exec profd profctl status").lower()
    assert re.search(r"spin +hot\b", guest.sh(question))


def test_the_daemonsets_settings_give_pods_their_names(guest):
    """The test starts the containers, and names their cgroups and logs, as a kubelet would."""
    daemon_set = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    pod = daemon_set["spec"]["template"]["spec"]
    own, = pod["containers"]
    assert pod["hostPID"] and own["securityContext"]["privileged"]
    paths = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"]}
    mounts = [f"-v {paths[mount['name']]}:{mount['mountPath']}" + ":ro" * mount.get("readOnly", 0)
              for mount in own["volumeMounts"]]
    guest.sh(f"NODE=node-1; docker run -d --name profd --privileged --cgroupns=host --pid=host "
             f"{' '.join(mounts)} profd {' '.join(own['args']).replace('$(NODE)', '$NODE')}")
    await_sampling(guest, " ".join(own["livenessProbe"]["exec"]["command"]))
    guest.sh(f"""id=$(docker create --entrypoint /till --security-opt apparmor=unconfined \
            --cgroup-parent kubepods-pod{POD_UID.replace("-", "_")}.slice profd 3)
        docker cp /usr/bin/spin $id:/till
        mkdir -p /var/log/containers; touch /var/log/containers/shop-1_retail_till-$id.log
        docker start -a $id""")
    assert_spins(folded(guest, "--pod shop-1 --namespace retail --container till --comm till"))
    guest.sh("docker stop profd; rm -r /var/lib/profd")
