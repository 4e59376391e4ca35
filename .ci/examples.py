"""Run the Python of each page of the manual, or of those named, as a script in an empty folder."""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]


def passes(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    if not blocks:
        return True
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "example.py").write_text("\n".join(blocks), encoding="utf-8")
        ended = subprocess.run(
            [sys.executable, "example.py"],
            cwd=folder,
            env=os.environ | {"MPLBACKEND": "agg"},
            capture_output=True,
            text=True,
        )
    print(f"{page.name}: {time.perf_counter() - start:.0f} s", flush=True)
    print(ended.stderr if ended.returncode else "", end="")
    return not ended.returncode


pages = [*map(Path, sys.argv[1:])] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
with ThreadPoolExecutor(2) as pool:
    sys.exit(not all([*pool.map(passes, pages)]))
