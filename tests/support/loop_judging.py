"""Scoring a region of a map, a held loop, a disturbed or a flat system. sympy evaluates the dynamics."""

import itertools
import math

import numpy as np
import sympy as sp

from tests.support.judging import Judge


def on_rows(symbols, formulas):
    function = sp.lambdify(symbols, list(formulas), cse=True)
    return lambda *groups: np.stack(np.broadcast_arrays(*function(*np.hstack(groups).T), groups[0][:, 0]), 1)[:, :-1]


class LoopJudge(Judge):
    """Disturbances sit at each corner of their bounds, and then take whichever raises the distance, or V, fastest.

    They stop after a while, so that the state can arrive. Worse ones may exist, so the stay set errs on the large side.
    """

    def __init__(self, system, domain, V=None):
        self.system, self.domain, self._stay_volume = system, domain, None
        fixed = {symbol: value for symbol, value in system.parameters.items() if symbol not in system.disturbances}
        laws, rates = (
            [e.subs(fixed) for e in part.values()] for part in (system.shown_controller, system.shown_dynamics)
        )
        self.law = on_rows(system.states, laws)
        self.plant = on_rows([*system.states, *system.shown_controller, *system.disturbances], rates)
        self.corners = np.array(list(itertools.product(*system.disturbances.values())))
        self.heights = [lambda x: (((x - system.fixed_point) / domain.half_width) ** 2).sum(1), *([V] if V else [])]
        eigenvalues = np.linalg.eigvals(system.jacobians()[0])
        rates = np.abs(np.log(np.abs(eigenvalues) + 1e-9) if system.dt else eigenvalues.real)
        self.flat = rates.min() < 1e-9
        self.step = 1 if system.dt else 0.1 / (np.abs(eigenvalues).max() + self.flat)
        self.held = 2 * math.ceil(system.period / self.step) if system.hold else 1
        self.step = system.period / self.held if system.hold else self.step
        self.steps = 6000 if self.flat else int(40 / rates.min() / self.step) + 20

    def advance(self, x, u, w):
        w = np.broadcast_to(w, (len(x), self.corners.shape[1]))
        a, h = self.plant(x, u, w), self.step
        if self.system.dt:
            return a
        if self.flat:  # the motion slows without end, so each step follows the local time scale
            nudges = 1e-7 * self.domain.half_width * np.eye(x.shape[1])
            slopes = [np.abs((self.plant(x + nudge, u, w) - a) / self.domain.half_width).sum(1) for nudge in nudges]
            h = 0.2e-7 / (np.max(slopes, axis=0)[:, None] + 1e-300)
        b = self.plant(x + h / 2 * a, u, w)
        c = self.plant(x + h / 2 * b, u, w)
        return x + h / 6 * (a + 2 * b + 2 * c + self.plant(x + h * c, u, w))

    def converges(self, x, allowed):
        def worst(height):
            return lambda x, u: self.corners[np.argmax([height(self.advance(x, u, w)) for w in self.corners], axis=0)]

        gusts = [lambda x, u, w=w: w for w in self.corners] + list(map(worst, self.heights)) * bool(self.corners.size)
        index = np.arange(len(x))
        for gust in gusts:
            index = index[self.arrives(x[index], allowed, gust)]
        return np.isin(np.arange(len(x)), index)

    def arrives(self, x, allowed, gust):
        arrived, index, u = np.zeros(len(x), bool), np.arange(len(x)), self.law(x)
        calm = self.steps // 4 if self.corners.size else 0
        with np.errstate(all="ignore"):
            for step in range(1, calm + self.steps):
                if not len(x):
                    break
                x = self.advance(x, u, gust(x, u) if step < calm else self.corners.mean(0))
                alive, (samples, since) = self.domain.contains(x), divmod(step, self.held)
                if not since:
                    u, alive = self.law(x), alive & (allowed(x) if samples < 8 or samples % 16 == 0 else True)
                # Along a centre manifold a state takes too long to come any nearer than this.
                near = 0.05 if self.flat and step == calm + self.steps - 1 else 1e-3
                home = (np.abs(x - self.system.fixed_point) < near * self.domain.half_width).all(1) & (step >= calm)
                arrived[index[alive & home]] = True
                x, index, u = (each[alive & ~home] for each in (x, index, u))
        return arrived
