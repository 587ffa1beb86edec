"""The shells' completion, through the script that both share and through each shell."""
import os
import pty
import select
import subprocess

import pytest

from harness import BUILD, SOURCE, profctl, wait_for

PROFCTL = str(BUILD / "profctl")


def script_for(shell, path):
    text = (SOURCE / "completion" / f"profctl.{shell}.in").read_text()
    path.write_text(text.replace("@pkglibexecdir@", str(SOURCE / "completion")))
    return path


@pytest.fixture
def complete(tmp_path):
    script = script_for("bash", tmp_path / "profctl.bash")

    def ask(*words):
        return subprocess.check_output(["bash", "-c", f""". {script}
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _profctl "$1" "${{@: -1}}"; printf '%s\\n' "${{COMPREPLY[@]}}"
            """, "bash", PROFCTL, *words], text=True, cwd=tmp_path).strip().splitlines()
    return ask


def test_commands_options_and_choices(complete):
    assert {"top", "tree", "timeline"} == set(complete("t"))
    assert complete("--db", "some.db", "fl") == ["flame"]
    assert complete("top", "--si") == ["--since"]
    assert complete("top", "--sort", "") == ["self", "total"]
    assert set(complete("top", "--format", "")) == {"json", "table", "csv"}
    assert complete("top", "-o", "") == complete("--db", "") == []


def test_names_from_the_history_stay_text(complete, tmp_path):
    (tmp_path / "x.folded").write_text("postgres;f 5\np$(>made);f 1\n")
    profctl("--db", tmp_path / "x.db", "import", tmp_path / "x.folded")
    assert complete("--db", "x.db", "top", "--comm", "p") == ["postgres", r"p\$\(\>made\)"]
    assert not (tmp_path / "made").exists()


def test_zsh(tmp_path):
    script_for("zsh", tmp_path / "_profctl")
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(["zsh", "-fi"], stdin=theirs, stdout=theirs, stderr=theirs,
                             start_new_session=True, env={**os.environ, "TERM": "vt100"})
    shown = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        return text in shown
    try:
        os.write(ours, f"bindkey -e; fpath+={tmp_path}; autoload compinit; compinit -uD; "
                       "echo rea''dy\n".encode())
        wait_for(lambda: shows(b"ready"), "zsh")
        os.write(ours, f"{PROFCTL} timel\t--sin\t\x01printf '<%s>' \n".encode())
        wait_for(lambda: shows(b"<timeline><--since>"), "the completion")
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)
