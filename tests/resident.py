"""The client of cli/resident, which spares each command of the tool the opening of a GPU."""

import json
import os
import select
import subprocess


def environment():
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


class Resident:
    def __init__(self, program, folder):
        self.program, self.environment, self.process = program, environment(), None
        self.files = {name: folder / name for name in ("stdout", "stderr")}

    def serves(self, line):
        """A plugin would stay loaded, and another environment needs another process."""
        plugins = any(word.startswith("--") and "plugin" in word.lower() for word in line)
        return not plugins and "".join(line).isprintable() and environment() == self.environment

    def run(self, line, timeout):
        """As `subprocess.run`. Only checks share kernels, since other commands count them."""
        self.process = self.process or subprocess.Popen(
            self.program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        shares = line[1] == "check" and "--cache" not in line
        request = {"folder": os.getcwd(), "share_kernels": shares, "line": line, **self.files}
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], timeout)[0]:
            self.process.kill()
            self.stop()
            raise subprocess.TimeoutExpired(line, timeout)
        status = int(self.process.stdout.readline() or self.stop())
        texts = [file.read_text() for file in self.files.values()]
        if "CUDA driver" in "".join(texts):  # Some of its errors stick to the context.
            self.stop()
        return subprocess.CompletedProcess(line, status, *texts)

    def stop(self):
        """Gives the exit status of the process, if there is one."""
        process, self.process = self.process, None
        if process:
            process.communicate()
        return process and process.returncode
