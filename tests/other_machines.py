"""Stand-ins for other machines: a real ssh server on loopback, and Pythons with few packages."""

import contextlib
import os
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]
# What `.ci/install_sshd` has made.
SSH_ENV = Path(os.environ.get("PYIREE_TF_SSH_ENV") or ROOT / ".ssh-env")
OLD_PYTHON = SSH_ENV / "bin/python"  # Python 3.9, numpy 1 and tflite-runtime.
RUNTIMES = ("numpy*", "ai_edge_litert*", "iree/_runtime", "iree/_runtime_libs", "iree_base_runt*")
# As root, sshd would need a folder and a user of the system's. So it gets another id in its place.
ORDINARY_ID = 1000

SERVER_CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
PermitUserRC no
Banner {folder}/banner
SetEnv TMPDIR={folder}/tmp
"""
CLIENT_CONFIG = """
Host {name}
  HostName 127.0.0.1
  Port {port}
  User tester
  IdentityFile {folder}/user_key
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile {folder}/known_hosts
  GlobalKnownHostsFile none
  StrictHostKeyChecking yes
  BatchMode yes
"""


def python_with_only(folder, patterns=RUNTIMES):
  """Returns the words of a Python that has these of our packages, and no other."""
  installed = Path(sysconfig.get_path("purelib"))
  (folder / "iree").mkdir(parents=True)
  for pattern in patterns:
    for path in installed.glob(pattern):
      (folder / path.relative_to(installed)).symlink_to(path)
  return ["env", f"PYTHONPATH={folder}", sys.executable, "-S"]


def free_port():
  with socket.create_server(("127.0.0.1", 0)) as listener:
    return listener.getsockname()[1]


class SshHost:
  """An sshd with its own keys, user and home folder, all in `folder`."""

  def __init__(self, folder, name="board"):
    if not (SSH_ENV / "bin/sshd").exists():
      pytest.skip("There is no ssh server. Run: .ci/install_sshd .ssh-env")
    self.folder, self.name, self.port = folder, name, free_port()
    self.ssh = [str(SSH_ENV / "bin/ssh"), "-F", str(folder / "ssh_config"), name]
    is_root = os.getuid() == 0
    self._write_files(ORDINARY_ID if is_root else os.getuid())
    command = [
      "env",
      f"LD_PRELOAD={SSH_ENV}/lib/libnss_wrapper.so",
      f"NSS_WRAPPER_PASSWD={folder}/passwd",
      f"NSS_WRAPPER_GROUP={folder}/group",
      *(SSH_ENV / "bin/sshd", "-D", "-E", "/dev/stderr", "-f", folder / "sshd_config"),
    ]
    if is_root:
      command = ["unshare", f"--map-user={ORDINARY_ID}", f"--map-group={os.getgid()}", *command]
    self._server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    printed = []
    for line in self._server.stderr:
      printed.append(line)
      if "Server listening" in line:
        return
    raise RuntimeError(f"sshd did not start: {''.join(printed)}")

  def _write_files(self, user_id):
    folder = self.folder
    (folder / "tmp").mkdir(parents=True)
    (folder / "home").mkdir()
    for key in ("host_key", "user_key"):
      keygen = [SSH_ENV / "bin/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
      subprocess.run(keygen, check=True)
    names = {"folder": folder, "port": self.port, "name": self.name}
    files = {
      "sshd_config": SERVER_CONFIG.format(**names),
      "ssh_config": CLIENT_CONFIG.format(**names),
      "known_hosts": f"[127.0.0.1]:{self.port} {(folder / 'host_key.pub').read_text()}",
      "passwd": f"tester:x:{user_id}:{os.getgid()}::{folder}/home:/bin/bash\n",
      "group": f"testers:x:{os.getgid()}:\n",
      "banner": "Authorised use only\n",
      "home/.bashrc": "echo Welcome to the board\n",
    }
    for name, content in files.items():
      (folder / name).write_text(content)

  def sessions(self):
    """Returns the server's processes that hold its connections."""
    found = []
    for process in psutil.Process(self._server.pid).children(recursive=True):
      with contextlib.suppress(psutil.NoSuchProcess):
        if process.name().startswith("sshd"):
          found.append(process)
    return found

  def cut(self):
    for process in self.sessions():
      with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()

  def leftovers(self):
    """Returns all that has been left in its temporary and home folders."""
    paths = [*(self.folder / "tmp").iterdir(), *(self.folder / "home").iterdir()]
    return [path for path in paths if path.name != ".bashrc"]

  def close(self):
    self.cut()
    self._server.kill()
    self._server.communicate()


def arm_python():
  """Returns the words of an Arm Python under qemu, which is installed the first time."""
  folder = Path(os.environ.get("PYIREE_TF_ARM_ROOT") or Path.home() / ".cache/pyiree_tf_arm")
  subprocess.run([ROOT / ".ci/install_arm_root", folder], check=True)
  qemu, root = folder / "qemu/usr/bin/qemu-aarch64-static", folder / "root"
  return [str(qemu), "-L", str(root), "-cpu", "cortex-a76", f"{root}/usr/bin/python3.11", "-E"]
