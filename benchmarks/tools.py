"""The programs that some topics need."""

import shutil


def require(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        raise SystemExit(f"This topic needs {', '.join(missing)}. Install what is missing first.")
