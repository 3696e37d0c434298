import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]


def commit_a_copy(folder):
    """A repository of the working tree, with what isn't committed here yet."""
    for name in subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    ).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in ("init -q -b main", "add .", "-c user.name=test -c user.email= commit -q -m Copy"):
        subprocess.check_call(["git", *command.split()], cwd=folder)
    return folder
