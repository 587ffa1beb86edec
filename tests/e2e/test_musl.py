"""The C library of many containers, which has no unwind tables."""
import platform
import shutil
import subprocess

import pytest

from harness import record, share
from runtime_helpers import count, in_order, is_whole, passing_through

SOURCE = """
#include <pthread.h>
#include <time.h>
void *spin(void *ticks) {
    for (clock_t end = clock() + (clock_t)ticks; clock() < end;)
        for (volatile int i = 0; i < 1000000; i++) continue;
    return 0;
}
int main(void) {
    pthread_t thread;
    spin((void *)(CLOCKS_PER_SEC / 10));
    return pthread_create(&thread, 0, spin, (void *)(CLOCKS_PER_SEC / 10))
        || pthread_join(thread, 0);
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("musl-gcc"),
                    reason="needs x86-64 and musl-tools")
def test_the_main_thread_and_others_are_whole(root, tmp_path):
    subprocess.run(["musl-gcc", "-O1", "-fno-inline", "-xc", "-o", tmp_path / "program", "-"],
                   input=SOURCE, text=True, check=True)
    stacks = passing_through(record(tmp_path / "m.db", tmp_path / "program"), "spin")
    assert share(stacks, is_whole) > 0.97
    assert 40 < count(stacks, in_order("main")) < count(stacks, bool) - 40
