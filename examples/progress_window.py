"""Hash files on worker threads, and show the progress in a Tk window.

    python examples/progress_window.py FILE...

Only the GUI thread may touch a widget. The workers post to a port, and a ManualDispatcher runs that
port's handler on the GUI thread whenever Tk finds the dispatcher's descriptor readable.
"""

import hashlib
import sys
import tkinter as tk
from pathlib import Path
from tkinter import ttk

import ccrcore as ccr


def hash_file(path: Path, lines: ccr.Port[str]) -> None:
    try:
        with path.open("rb") as file:
            lines.post(f"{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}  {path.name}")
    except OSError as error:
        lines.post(f"{error.strerror}  {path.name}")


class ProgressWindow(tk.Tk):
    def __init__(self, file_count: int) -> None:
        super().__init__()
        self.title("Hashing")
        self.progress = ttk.Progressbar(self, maximum=file_count, length=400)
        self.rows = tk.Listbox(self, font="TkFixedFont")
        self.progress.pack(fill="x")
        self.rows.pack(fill="both", expand=True)

    def add_row(self, line: str) -> None:
        self.rows.insert("end", line)
        self.progress["value"] = self.rows.size()


def show_hashes(window: ProgressWindow, paths: list[Path]) -> None:
    """Returns when the window has been closed."""
    lines: ccr.Port[str] = ccr.Port()
    with ccr.ManualDispatcher() as gui, ccr.Dispatcher() as workers:
        window.tk.createfilehandler(gui.fileno(), tk.READABLE, lambda *_: gui.run_pending())
        updates = gui.activate(ccr.receive(lines, window.add_row, persist=True))
        for path in paths:
            workers.spawn(hash_file, path, lines)
        window.mainloop()
        window.tk.deletefilehandler(gui.fileno())
        updates.stop()  # The widgets are gone.
        workers.close(cancel=True)


if __name__ == "__main__":
    files = [Path(argument) for argument in sys.argv[1:]]
    show_hashes(ProgressWindow(len(files)), files)
