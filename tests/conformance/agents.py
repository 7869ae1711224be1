"""The agent, and a command that stands between it and the host as a bad connection does.

    python agents.py FAULT MARKER AGENT...

FAULT strikes at the ninth frame that the agent sends, which is within the first case. With `-once`
it does so only if the file MARKER is absent.
"""

import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

AGENT = str(Path(sysconfig.get_path("scripts"), "nnhal-agent"))
MAGIC = b"\x89nnhal\x1a\xfe"


def frames(stream):
    while len(header := stream.read(40)) == 40:
        yield header + stream.read(int.from_bytes(header[16:24], "little"))


def relay(fault, marker, *command):
    fault, once, _ = fault.partition("-once")
    if once and os.path.exists(marker):
        fault = "none"
    Path(marker).touch()
    agent = subprocess.Popen(command, stdout=subprocess.PIPE)
    output = sys.stdout.buffer
    for count, frame in enumerate(frames(agent.stdout)):
        if fault == "noise":
            frame = b"Welcome!\r\n" + MAGIC[:5] + frame + b"[ 12.5] usb 1-1: reset\n"
        elif fault == "newlines":
            frame = frame.replace(b"\n", b"\r\n")
        elif count == 8:
            if fault == "drop":
                agent.kill()
                sys.exit("Connection reset by peer")
            time.sleep(1000 * (fault == "stall"))
            frame = frame[:-9] + b"?" + frame[-8:] if fault == "flip" else frame
        output.write(frame)
        output.flush()


if __name__ == "__main__":
    relay(*sys.argv[1:])
