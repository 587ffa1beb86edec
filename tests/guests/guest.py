"""A running guest: QEMU under emulation, with no network. Commands and files go through a shared
folder, and the serial console says when a command is done."""
import contextlib
import itertools
import json
import os
import select
import shutil
import subprocess
import time

from harness import compile_workload, parse_folded
from machines import HERE, module_files, run

ACCOUNTS = """
printf '%s\\n' root:x:0:0::/root:/bin/sh user:x:1000:1000::/tmp:/bin/sh \
    profd-keeper:x:901:900::/:/bin/false profd-server:x:902:900::/:/bin/false \
    profd-worker:x:903:903::/:/bin/false >/etc/passwd
printf '%s\\n' root:x:0: user:x:1000: profd:x:900: profd-worker:x:903: >/etc/group
"""


class Guest:
    def __init__(self, machine, directory):
        self.machine = machine
        self.share = directory / "share"
        self.share.mkdir()
        self.disk = directory / "disk.img"
        run("cp", "--sparse=always", machine.disk, self.disk)
        self.numbers = itertools.count()
        self.console = ""
        self.qemu = None

    def boot(self, with_systemd=True):
        machine = self.machine
        self.qemu = subprocess.Popen([
            *machine.qemu.split(), "-accel", "tcg", "-smp", "2", "-m", "1024", "-nodefaults",
            "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio",
            "-kernel", machine.kernel, "-initrd", machine.home / "initramfs.cpio",
            "-append", f"console={machine.console} quiet panic=-1 mitigations=off "
                       "cryptomgr.notests no_timer_check systemd.show_status=0" +
                       " with_systemd=yes" * (machine.has_systemd and with_systemd),
            "-drive", f"if=none,id=disk,format=raw,cache=unsafe,file={self.disk}",
            "-device", f"virtio-blk-{machine.bus},drive=disk",
            "-device", f"virtio-rng-{machine.bus}",
            "-fsdev", f"local,id=share,security_model=none,path={self.share}",
            "-device", f"virtio-9p-{machine.bus},fsdev=share,mount_tag=share",
        ], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.console = ""
        self.await_console("@ready", 300)

    def cut_power(self):
        self.qemu.kill()
        self.qemu.communicate()

    def reset(self, **options):
        self.cut_power()
        self.boot(**options)

    def reboot(self):
        self.sh("systemd-run -q --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        self.qemu.communicate(timeout=180)
        self.boot()

    def await_console(self, text, timeout):
        deadline = time.monotonic() + timeout
        while ";" not in self.console.partition(text)[2]:
            ready = select.select([self.qemu.stdout], [], [], max(deadline - time.monotonic(), 0))
            more = os.read(self.qemu.stdout.fileno(), 65536) if ready[0] else b""
            assert more, f"the guest never said {text}:\n{self.console[-3000:]}"
            self.console += more.decode(errors="replace")
        return self.console.partition(text)[2]

    def attempt(self, script, timeout=180):
        number = next(self.numbers)
        (self.share / f"{number}.sh").write_text(script)
        os.write(self.qemu.stdin.fileno(), f"{number}\n".encode())
        status = int(self.await_console(f"@done {number} ", timeout).split(";")[0])
        out, err = ((self.share / f"{number}.{name}").read_text(errors="replace")
                    for name in ("out", "err"))
        return subprocess.CompletedProcess(script, status, out, err)

    def sh(self, script, **options):
        done = self.attempt(script, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        return done.stdout

    def json(self, command):
        return json.loads(self.sh(f"profctl {command} --format json"))

    def catch_up(self):
        """An emulated keeper may fall behind by more than a query waits for it."""
        self.sh("""now=$(date +%s); sleep 1
            until profctl export --format folded --since @$((now + 1)) | grep -q .; do
                sleep 1
            done""")

    def folded(self, options):
        if "--db" not in options:
            self.catch_up()
        return parse_folded(self.sh(f"profctl export --format folded {options}"))

    def read_json(self, path):
        return json.loads(self.sh(f"cat {path}"))

    def unpack(self, stage):
        run("tar", "-cf", self.share / "stage.tar", "-C", stage, ".")
        self.sh("tar -xf /share/stage.tar -C /")

    def install(self):
        self.unpack(self.machine.stage)
        self.sh(ACCOUNTS)

    def compile(self, source, name, *flags):
        """Puts a program in the guest's /usr/bin, and gives this machine's copy."""
        own = HERE / source
        program = compile_workload(own if own.exists() else source, self.share / name, *flags,
                                   compiler=self.machine.compiler)
        self.sh(f"cp /share/{name} /usr/bin")
        return program

    def add_stripped(self, program, name):
        run(f"{self.machine.triplet}-strip", "-o", self.share / name, program)
        self.sh(f"cp /share/{name} /usr/bin")

    def load_modules(self, *names):
        for module in module_files(self.machine, names):
            shutil.copy(module, self.share)
            self.sh(f"[ -d /sys/module/{module.stem.replace('-', '_')} ] || "
                    f"insmod /share/{module.name}")

    def record(self, command, options="-F 199", prefix=""):
        """Leaves the recording in the shared folder as last.db, and gives its stacks."""
        self.sh(f"rm -f last.db; {prefix} profctl record {options} -o last.db -- {command} "
                ">/dev/null\ncp last.db /share")
        return self.folded("--db last.db")

    @contextlib.contextmanager
    def setting(self, name, value):
        path = f"/proc/sys/kernel/{name}"
        before = self.sh(f"cat {path}; echo {value} >{path}").strip()
        try:
            yield
        finally:
            self.sh(f"echo {before} >{path}")

    @contextlib.contextmanager
    def daemon(self, options="--frequency 99", prefix=""):
        """profd on the whole guest, with an empty history."""
        self.sh(f"""rm -rf /var/lib/profd; : >profd.log
            {prefix} profd {options} 2>>profd.log &
            echo $! >profd.pid
            until grep -q 'sampling.* CPUs at' profd.log; do
                kill -0 $! || {{ cat profd.log; exit 1; }}
                sleep 0.2
            done""")
        try:
            yield
        finally:
            print(self.sh("""read pid <profd.pid; kill $pid || :
                while grep -qs '^State:.[^Z]' /proc/$pid/status; do sleep 0.1; done
                cat profd.log"""))
