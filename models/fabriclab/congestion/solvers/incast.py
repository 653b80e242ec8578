"""An incast in the fluid model: one group of equal senders, whose port may pause them."""

import math

import numpy as np
import pandas as pd

from fabriclab.congestion.formulas import incast as f
from fabriclab.congestion.formulas.links import C_real, t_ack, t_data
from fabriclab.congestion.inputs.settings import RESUME_BELOW, SHARE, Settings
from fabriclab.congestion.solvers import fluid
from fabriclab.core.formulas import Sheet
from fabriclab.core.parameters import Array


def outcome(settings: Settings, sheet: Sheet) -> dict[str, float]:
    """The pause frames, if any port pauses, and the completion time. `sheet` has the algebra at a single point."""
    solved = _solve(settings, sheet, pause_at=float(sheet[f.Q_pause]))
    return {"pauses": float(sheet[f.N]) * max(1, solved.pauses), "completion_time": solved.finish}


def without_pfc(settings: Settings, sheet: Sheet) -> dict[str, float]:
    """The highest queue of the whole run, if nothing ever pauses."""
    return {"highest_queue": _solve(settings, sheet, pause_at=math.inf).queue.max()}


def trace(settings: Settings, sheet: Sheet, times: Array) -> pd.DataFrame:
    """The queue and a sender's rate, at those times after the first packets reach the switch."""
    solved = _solve(settings, sheet, pause_at=float(sheet[f.Q_pause]))
    after = solved.times - settings.link_delay - sheet[t_data]
    queue, rate = np.interp(times, after, solved.queue), np.interp(times, after, solved.rates[0])
    return pd.DataFrame({"time": times, "queue": queue, "rate": rate})


def _solve(settings: Settings, sheet: Sheet, pause_at: float) -> fluid.Fluid:
    senders, delay = float(sheet[f.N]), settings.link_delay
    packet, ack = float(sheet[t_data]), float(sheet[t_ack])
    back = packet + 3 * delay + 2 * ack
    news = delay + ack if settings.scheme.feedback == "ack_telemetry" else back
    resume_at = pause_at - senders * RESUME_BELOW * SHARE / (SHARE + senders)
    group = fluid.Group(
        senders, start=0, size=float(sheet[f.S_wire]), to_port=delay + packet, to_ack=back, to_news=news
    )
    return fluid.solve(settings, float(sheet[C_real]), (group,), pause_at=pause_at, resume_at=max(resume_at, 0))
