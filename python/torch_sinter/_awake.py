"""Keeps the computer from going to sleep for being idle. A closed lid still sends it to sleep."""

import os
import shutil
import subprocess

# Each holds sleep off while the command after it runs.
_HOLDERS = (
    ["caffeinate", "-i"],
    ["systemd-inhibit", "--what=idle", "--who=Sinter", "--why=Training"],
    ["gnome-session-inhibit", "--inhibit", "suspend", "--app-id", "Sinter", "--reason", "Training"],
)
_running: list[subprocess.Popen[bytes]] = []


def hold_off_idle_sleep() -> None:
    """Until this process ends, however it ends: `cat` waits for a pipe that is never closed before then."""
    waiting, _held_open = os.pipe()
    for holder in _HOLDERS:
        if shutil.which(holder[0]):
            quiet = subprocess.DEVNULL
            command = [*holder, "cat"]
            _running.append(
                subprocess.Popen(command, stdin=waiting, stdout=quiet, stderr=quiet, start_new_session=True)
            )
    os.close(waiting)
