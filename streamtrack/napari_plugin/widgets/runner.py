"""Runs one job at a time off the interface's thread, and shows its progress and its end."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

from qtpy.QtCore import QCoreApplication, Qt, Signal
from qtpy.QtWidgets import QGridLayout, QLabel, QProgressBar, QPushButton, QWidget

import streamtrack
from streamtrack.napari_plugin.calls import Progress

logger = logging.getLogger(__name__)

#: The bar's steps. A job's own may be more than Qt can count.
STEPS = 1000
ERROR_STYLE = "color: #ff7070"


class Runner(QWidget):
    """A progress bar, a Cancel button and a message."""

    busy_changed = Signal(bool)
    _reported = Signal(str, int)
    _ended = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.busy = False
        self._cancelled = threading.Event()
        self.bar = QProgressBar()
        self.bar.setRange(0, STEPS)
        self.cancel = QPushButton("Cancel")
        self.message = QLabel()
        self.message.setWordWrap(True)
        self.message.setTextFormat(Qt.TextFormat.PlainText)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.bar, 0, 0)
        layout.addWidget(self.cancel, 0, 1)
        layout.addWidget(self.message, 1, 0, 1, 2)
        self._reported.connect(self._show_progress)
        self._ended.connect(self._end)
        self.cancel.clicked.connect(self._cancelled.set)
        # Python waits for the thread as it exits. A stored job that is stopped like this can be resumed.
        self.destroyed.connect(partial(_stop, self._cancelled))
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(partial(_stop, self._cancelled))
        self._set_busy(False)

    def start(self, work: Callable[[Progress], Any], show: Callable[[Any], str]) -> None:
        """Call `work` in a thread, then `show` with its value in this one. `show` returns the message for the user."""
        self._cancelled.clear()
        self._set_busy(True)
        self._show_progress("starting", 0)
        self.say("")
        threading.Thread(target=self._work, args=(work, show), name="streamtrack").start()

    def attempt(self, action: Callable[[], object]) -> None:
        """Call `action`, and show its error as a message."""
        try:
            action()
        except Exception as error:
            self._show_error(error)

    def say(self, text: str, style: str = "") -> None:
        self.message.setStyleSheet(style)
        self.message.setText(text)

    def _work(self, work: Callable[[Progress], Any], show: Callable[[Any], str]) -> None:
        warnings = _Warnings()
        logging.getLogger("streamtrack").addHandler(warnings)
        try:
            value = work(self._progress)
            self._progress("showing", 1, 1)
            ending = partial(self._show_value, show, value, warnings.texts)
        except Exception as error:
            ending = partial(self._show_error, error)
        finally:
            logging.getLogger("streamtrack").removeHandler(warnings)
        with suppress(RuntimeError):  # Qt has deleted the dock meanwhile
            self._ended.emit(ending)

    def _progress(self, stage: str, done: int, total: int) -> None:
        if self._cancelled.is_set():
            raise CancelledError
        self._reported.emit(stage, STEPS * done // max(total, 1))

    def _show_progress(self, stage: str, steps: int) -> None:
        self.bar.setFormat(f"{stage} %p%")
        self.bar.setValue(steps)

    def _end(self, ending: Callable[[], None]) -> None:
        self._set_busy(False)
        self.attempt(ending)

    def _show_value(self, show: Callable[[Any], str], value: Any, warnings: list[str]) -> None:
        self.say("\n".join([show(value), *(f"Warning: {text}" for text in warnings)]))

    def _show_error(self, error: Exception) -> None:
        if isinstance(error, CancelledError):
            self.say("Cancelled.")
        elif isinstance(error, streamtrack.StreamtrackError | OSError):
            self.say(f"Error: {error}", ERROR_STYLE)
        else:
            logger.error("a job failed", exc_info=error)
            self.say(f"Error: {type(error).__name__}: {error}", ERROR_STYLE)

    def _set_busy(self, busy: bool) -> None:
        self.busy = busy
        self.bar.setVisible(busy)
        self.cancel.setVisible(busy)
        self.busy_changed.emit(busy)


def _stop(cancelled: threading.Event, *_: object) -> None:
    cancelled.set()


class _Warnings(logging.Handler):
    """Gathers what streamtrack warns of."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())
