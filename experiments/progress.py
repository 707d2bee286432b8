"""How far a run has come: a bar on a terminal, plain lines in a pipe."""

import time

from tqdm import tqdm

from glassgrad.experiments.console import log

SECONDS_BETWEEN_LINES = 10


class Progress:
    """Shows the step, the loss, the speed and the time left."""

    def __init__(self, unit: str, hidden: bool = False) -> None:
        self.unit = unit
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        self.bar = tqdm(total=1.0, bar_format=layout, leave=False, disable=hidden or None)
        self.next_line = 0.0

    def show(self, step: int, done: float, seconds: float, loss: float, speed: float) -> None:
        """Report that the share `done` of the run took `seconds`."""
        if self.bar.disable and time.monotonic() < self.next_line:
            return
        left = tqdm.format_interval(seconds * (1 - done) / done)
        text = f"step {step}  loss {loss:.4f}  {speed:,.0f} {self.unit}/s  {left} left"
        if self.bar.disable:
            log.info("%s  (%.0f%%)", text, 100 * done)
            self.next_line = time.monotonic() + SECONDS_BETWEEN_LINES
        else:
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(done - self.bar.n)

    def close(self) -> None:
        """Take the bar off the screen."""
        self.bar.close()
