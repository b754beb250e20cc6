"""Root reads what untrusted users wrote, and writes only where its invoker may."""
import ctypes
import os
import pwd
import struct

import pytest
from harness import NOBODY, TRACEBPF, process_status, wait_until, with_capabilities
from traces import work

SUDO = {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY), "SUDO_USER": "nobody"}


def forge(path, change):
    """Rewrites the (site, base, semaphore) of each of the file's notes."""
    data = bytearray(path.read_bytes())
    at = 0
    while (at := data.find(b"stapsdt\0", at + 1)) > 0:
        if data[at + 32:at + 41] == b"tracebpf\0":
            struct.pack_into("3Q", data, at + 8, *change(*struct.unpack_from("3Q", data, at + 8)))
    path.write_bytes(data)


@pytest.mark.parametrize("change, complaint", [
    (lambda site, base, semaphore: (site + 11, base, semaphore), "not a nop"),
    (lambda site, base, semaphore: (semaphore, base, semaphore), "outside the file's code"),
    (lambda site, base, semaphore: (2**63, base, semaphore), "outside the file's code"),
    (lambda site, base, semaphore: (site, base, site), "outside the file's writable data"),
    (lambda site, base, semaphore: (site, base, semaphore - 3), "misaligned semaphore"),
])
def test_a_forged_note_is_not_attached(lab, change, complaint):
    forge(lab.program("puppet"), change)
    puppet = lab.puppet()
    run = lab.run(TRACEBPF, "-p", puppet.pid)
    assert run.returncode == 1 and complaint in run.stderr
    assert puppet.do("spans 1", "enabled").result == 0


def test_a_newer_marker_abi_is_refused_by_name(lab):
    path = lab.program("puppet")
    path.write_bytes(path.read_bytes().replace(b"195257958", b"195257959"))
    run = lab.run(TRACEBPF, "list", path)
    assert run.returncode == 1 and "upgrade tracebpf" in run.stderr


def test_a_fifo_or_device_is_never_opened(lab):
    os.mkfifo(lab.folder / "fifo")
    for path in "fifo", "/dev/zero":
        run = lab.run(TRACEBPF, "-x", path)
        assert run.returncode == 1 and "not a regular file" in run.stderr


def test_a_file_that_never_opens_does_not_hang_the_tracer(lab):
    puppet, plugin = lab.puppet(), lab.program("libplugin.so")
    puppet.do(f"plugin 0 {plugin}")
    libc = ctypes.CDLL(None)
    content_class, add_mark, open_permission = 4, 1, ctypes.c_uint64(0x10000)
    group = libc.fanotify_init(content_class, 0)
    assert libc.fanotify_mark(group, add_mark, open_permission, -1, bytes(plugin)) == 0
    try:
        tracer = lab.tracer("-p", puppet.pid)
        puppet.do("spans 3")
        assert tracer.stop().trace.paths() == work(3)
        assert str(plugin) in [blind["file"] for blind in tracer.stats["blind_intervals"]]
    finally:
        os.close(group)


@pytest.mark.host
def test_a_hoarder_is_capped_and_starves_no_other_process(lab):
    inside = lab.namespace()
    hoarder, other = (lab.puppet(*inside, lab.program("puppet")) for _ in range(2))
    # The ring holds all that is fired, so only the cap can drop a marker, however slow the tracer is.
    tracer = lab.tracer_in(inside, "-a", "--depth", "1", "--min-duration", "1h", "--buffer-size", "128M")
    for _ in range(4):
        hoarder.do("hoard 150000")
    other.do("spans 7")
    wait_until(lambda: process_status(tracer.pid)["State"][0] == "S", "the tracer has caught up")
    assert int(process_status(tracer.pid)["RssAnon"].split()[0]) < 128 * 1024
    stats = tracer.stop().stats
    assert (stats["events"], stats["lost"]) == (1_200_028, 0)
    assert stats["capped"] > 0 and "dropped by the cap" in tracer.messages
    assert sum(row["count"] for row in tracer.table.values()) == 14


def test_under_sudo_the_command_and_the_files_are_the_invokers(lab):
    os.chown(lab.folder, NOBODY, NOBODY)
    run = lab.run(TRACEBPF, "--", "sh", "-c", 'id -u; id -G; echo "$HOME"', env=SUDO, extra_groups=[1234])
    assert run.stdout.split() == [str(NOBODY), str(NOBODY), pwd.getpwuid(NOBODY).pw_dir]
    status = (lab.folder / "trace.json").stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (NOBODY, NOBODY, 0o600)


def test_user_chooses_whom_the_command_runs_as(lab):
    assert lab.run(TRACEBPF, "--user", "nobody", "--", "id", "-u").stdout == f"{NOBODY}\n"
    (lab.folder / "trace.json").unlink()
    os.chown(lab.folder, NOBODY, NOBODY)
    assert lab.run(TRACEBPF, "--user", "root", "--", "id", "-u", env=SUDO).stdout == "0\n"
    puppet, tracer = lab.launch(env=SUDO)
    puppet.do(f"plugin 3 {lab.program('libplugin.so')}")
    puppet.finish()
    assert len(tracer.wait().whole(8).spans) == 4


@pytest.mark.parametrize("env", [SUDO, {}])
@pytest.mark.parametrize("link, target, output", [
    ("trace.json", "vault/secret.json", "trace.json"), ("out", "vault", "out/secret.json"),
    ("trace.json", "vault/new.json", "trace.json")])
def test_a_symlink_cannot_make_root_write(lab, env, link, target, output):
    (lab.folder / "vault").mkdir()
    secret = lab.folder / "vault" / "secret.json"
    secret.write_text("precious")
    (lab.folder / link).symlink_to(target)
    os.lchown(lab.folder / link, NOBODY, NOBODY)
    run = lab.run(TRACEBPF, "-o", output, "--", "true", env=env)
    assert run.returncode == 125 and "cannot write" in run.stderr
    assert secret.read_text() == "precious" and os.listdir(lab.folder / "vault") == ["secret.json"]


def test_a_file_planted_in_a_shared_folder_gets_no_trace(lab):
    lab.folder.chmod(0o1777)
    (lab.folder / "trace.json").touch()
    os.chown(lab.folder / "trace.json", NOBODY, NOBODY)
    assert "another user made it" in lab.run(TRACEBPF, "--", "true").stderr
    assert (lab.folder / "trace.json").stat().st_size == 0
    assert lab.run(TRACEBPF, "--", "true", env=SUDO).returncode == 0


def test_ones_own_symlink_is_followed(lab):
    (lab.folder / "trace.json").symlink_to(lab.folder / "real.json")
    assert lab.run(TRACEBPF, "--", lab.program("stock")).returncode == 0
    assert '"literal"' in (lab.folder / "real.json").read_text()


@pytest.mark.kernel
def test_the_documented_least_capabilities(lab, has_multi_links):
    needed = ["bpf", "perfmon"] + ([] if has_multi_links else ["sys_admin"])
    binary = lab.shared_binary()
    own = lab.puppet(*with_capabilities(), lab.program("puppet"))
    tracer = lab.tracer("-p", own.pid, prefix=with_capabilities(*needed), binary=binary)
    own.do("spans 3")
    assert tracer.stop().trace.paths() == work(3)

    foreign = lab.puppet()
    refused = lab.run(*with_capabilities(), binary, "list", "-p", foreign.pid)
    assert refused.returncode == 1 and "may not read the mappings" in refused.stderr
    tracer = lab.tracer("-p", foreign.pid, binary=binary,
                        prefix=with_capabilities(*needed, "sys_ptrace"))
    foreign.do("spans 5")
    assert tracer.stop().trace.paths() == work(5)
