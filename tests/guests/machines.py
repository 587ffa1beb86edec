"""The guests, and how their disks, kernels and programs are made. All is kept in build/guests."""
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, SOURCE

HERE = Path(__file__).resolve().parent
CACHE = SOURCE / "build" / "guests"
PACKAGE = CACHE / "package"
BOOT_MODULES = ["virtio_pci", "virtio_mmio", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic",
                "virtio_rng", "ext4"]
os.environ["PATH"] += ":/usr/sbin:/sbin"


@dataclass(frozen=True)
class Machine:
    name: str
    arch: str
    triplet: str
    qemu: str
    console: str = "ttyAMA0"
    bus: str = "device"
    variant: str = ""  # For a kernel other than the architecture's usual one.
    fetch_options: tuple = ()

    @property
    def home(self):
        return CACHE / (self.arch + self.variant)

    @property
    def stage(self):
        return CACHE / self.arch / "stage"

    @property
    def builds_kernel(self):
        return self.variant == "-64k"

    @property
    def root(self):
        return self.home / "root"

    @property
    def kernel(self):
        folder = "own-kernel" if self.builds_kernel else "kernel"
        return next((self.home / folder / "boot").glob("vmlinuz-*"))

    @property
    def compiler(self):
        return f"{self.triplet}-gcc"

    @property
    def has_systemd(self):
        return self.name == "systemd"

    @property
    def disk(self):
        return (CACHE / "systemd" if self.has_systemd else self.home) / "disk.img"


PC = dict(arch="amd64", triplet="x86_64-linux-gnu", console="ttyS0", bus="pci",
          qemu="qemu-system-x86_64 -M q35 -cpu Nehalem")
ARM64 = dict(arch="arm64", triplet="aarch64-linux-gnu")
CORTEX_A76 = dict(**ARM64, qemu="qemu-system-aarch64 -M virt -cpu cortex-a76")
MACHINES = {machine.name: machine for machine in [
    Machine("amd64", **PC),
    Machine("arm64", **CORTEX_A76),
    Machine("armhf", "armhf", "arm-linux-gnueabihf",
            "qemu-system-arm -M virt,highmem=off -cpu cortex-a7"),
    Machine("arm64-signed", **ARM64,
            qemu="qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off,sme=off"),
    Machine("arm64-16k", **CORTEX_A76, variant="-16k",
            fetch_options=("6.12-arm64-16k", "openjdk-17-jre-headless", "nodejs", "python3")),
    Machine("arm64-64k", **CORTEX_A76, variant="-64k"),
    Machine("systemd", **PC),
]}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-4000:]}")
    return done.stdout


def is_stale(product, *sources):
    return not product.exists() or any(
        source.stat().st_mtime > product.stat().st_mtime for source in sources)


def module_files(machine, names):
    """The files of these modules and of those that they need, in the order of loading."""
    kernel = machine.home / "kernel"
    version = next((kernel / "lib" / "modules").iterdir()).name
    lines = run("modprobe", "-d", kernel, "-S", version, "-a", "--show-depends", *names)
    return list(dict.fromkeys(Path(line.split()[1]) for line in lines.splitlines()
                              if line.startswith("insmod")))


def make_disk(root, disk, size):
    partial = disk.with_suffix(".new")
    run("mke2fs", "-qF", "-t", "ext4", "-d", root, partial, size)
    partial.rename(disk)


def make_initramfs(machine):
    tree = machine.home / "initramfs"
    shutil.rmtree(tree, ignore_errors=True)
    (tree / "modules").mkdir(parents=True)
    (tree / "bin").mkdir()
    shutil.copy(machine.root / "bin" / "busybox", tree / "bin")
    for script in "init", "agent":
        shutil.copy(HERE / script, tree)
    modules = [] if machine.builds_kernel else module_files(machine, BOOT_MODULES)
    for number, module in enumerate(modules):
        shutil.copy(module, tree / "modules" / f"{number:02}-{module.name}")
    run("sh", "-c", "find . | cpio --quiet -o -H newc >../initramfs.cpio", cwd=tree)


def fetch(machine):
    fetched = machine.home / "fetched"
    if is_stale(fetched, HERE / "fetch-root"):
        run(HERE / "fetch-root", machine.arch, machine.home, *machine.fetch_options)
    own_kernel, builder = machine.home / "own-kernel", HERE / "build-64k-kernel"
    if machine.builds_kernel and is_stale(own_kernel / "boot" / "vmlinuz-64k", builder):
        run(builder, own_kernel)
    if is_stale(machine.home / "disk.img", fetched):
        make_disk(machine.root, machine.home / "disk.img", "1G")
    if is_stale(machine.home / "initramfs.cpio", fetched, HERE / "init", HERE / "agent"):
        make_initramfs(machine)


def cross_build(machine, name, *options, static=False):
    build = machine.home / name
    libraries = machine.root / "usr" / "lib" / machine.triplet
    if not (build / "Makefile").exists():
        build.mkdir(exist_ok=True)
        run(SOURCE / "configure", f"--host={machine.triplet}", "--enable-werror", "--prefix=/usr",
            "--sysconfdir=/etc", "--localstatedir=/var", "--runstatedir=/run", *options,
            f"CC={machine.compiler} --sysroot={machine.root}", "CFLAGS=-O0",
            f"LDFLAGS=-L{libraries} -Wl,-rpath-link={libraries}" + " -static" * static,
            f"PKG_CONFIG=env PKG_CONFIG_SYSROOT_DIR={machine.root} pkg-config" +
            " --static" * static,
            f"PKG_CONFIG_LIBDIR={libraries}/pkgconfig:{machine.root}/usr/share/pkgconfig",
            cwd=build)
    run("make", "-s", f"-j{os.cpu_count()}", cwd=build)
    return build


def build_recorder(machine):
    """The programs of a static recorder, as docs/platforms.md builds it."""
    build = cross_build(machine, "static", "--without-bpf", "--without-http", "--without-systemd",
                        static=True)
    return [build / name for name in ("profctl", "profd", "profd-keeper", "profd-worker")]


def install(machine):
    """Into its stage, from which a guest copies it."""
    options = ["--without-bpf"] if machine.arch == "armhf" else []
    build = BUILD if machine.arch == "amd64" else cross_build(machine, "build", *options)
    shutil.rmtree(machine.stage, ignore_errors=True)
    run("make", "-s", "install-strip", f"DESTDIR={machine.stage}", cwd=build)


def build_package():
    """In a copy of the source, since Debian's tools clean the tree and write beside it."""
    shutil.rmtree(PACKAGE, ignore_errors=True)
    shutil.copytree(SOURCE, PACKAGE / "profd", ignore=shutil.ignore_patterns(
        "build", ".git", "node_modules", "__pycache__", "autom4te.cache", ".pytest_cache"))
    run("dpkg-buildpackage", "--build=binary", "--no-sign", cwd=PACKAGE / "profd",
        env={**os.environ, "DEB_BUILD_OPTIONS": f"nocheck noopt parallel={os.cpu_count()}"})


def build_image():
    """Guests have no network, so the step of the documented Dockerfile is done here."""
    run("mmdebstrap", "--quiet", "--variant=essential", "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
        f"--include={next(PACKAGE.glob('profd_*.deb'))}", "--hook-dir",
        "/usr/share/mmdebstrap/hooks/file-mirror-automount", "bookworm", PACKAGE / "image.tar")


def prepare(machine):
    fetch(machine)
    if not machine.has_systemd:
        fetch(MACHINES[machine.arch])
        install(MACHINES[machine.arch])
        return
    build_package()
    build_image()
    run(SOURCE / "scripts" / "build", "install", "install-strip", f"DESTDIR={PACKAGE / 'local'}")
    if is_stale(machine.disk, HERE / "fetch-systemd-root"):
        run(HERE / "fetch-systemd-root", machine.disk.parent)
        make_disk(machine.disk.parent / "root", machine.disk, "3G")
