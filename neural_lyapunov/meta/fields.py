"""A family that is learned from data sets: f(x) = g₀(x) + Σ aₖ·gₖ(x), with the same few basis fields g for all.

In a discrete system f stands for the motion x⁺ − x.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..graph.terms import Term, apply, concat, linear, variable
from ..problem import Problem
from ..sets.sampling import make_generator
from ..systems.equilibrium import find_equilibrium
from .family import Family, moving_by
from .features import RIDGE, Features
from .misfit import sizes
from .observations import Samples

MOST_FIELDS = 12
ENOUGH = 0.003  # an error of this part of the rates needs no further field
BETTER = 0.9  # a further field, or a constant term, must cut the error on unseen samples to this part
MOST_SETS, MOST_ROWS = 128, 1024  # that the fields are fitted to


def states_for_fitting(problem: Problem, count: int, seed: int) -> np.ndarray:
    """All over the domain, and every fourth drawn towards the fixed point, where uniform points are few."""
    x, center = problem.domain.sample(count, make_generator(seed)).numpy(), problem.system.fixed_point
    x[::4] = center + (x[::4] - center) * np.random.default_rng(seed).random((len(x[::4]), 1))
    return x


class Learned(NamedTuple):
    """A family that calls no equations, and by what part of the size of each rate it may err on its own members."""

    family: Family
    error: np.ndarray


class _Sums(NamedTuple):
    """What least squares needs of each data set, with each state's errors relative to the size of its rate there."""

    gram: np.ndarray  # (sets, H, H): the features' mean products
    cross: np.ndarray  # (sets, n, H): those with the departure from the nominal f
    square: np.ndarray  # (sets, n): that departure's mean square
    weight: np.ndarray  # (sets, n)

    def kept(self, features: slice) -> _Sums:
        return self._replace(gram=self.gram[:, features, features], cross=self.cross[..., features])

    def amounts(self, fields: np.ndarray) -> np.ndarray:
        """Each set's best (1, a₁, …), for fields of shape (1 + k, n, H)."""
        along = (self.weight[:, None, :, None] * (fields @ self.gram[:, None])).reshape(len(self.gram), len(fields), -1)
        products = along[:, 1:] @ fields.reshape(len(fields), -1).T
        right = np.einsum("snh,knh->sk", self.weight[..., None] * self.cross, fields[1:]) - products[..., 0]
        return np.c_[np.ones(len(right)), (np.linalg.pinv(products[..., 1:], 1e-12) @ right[..., None])[..., 0]]

    def fields(self, amounts: np.ndarray) -> np.ndarray:
        """The best fields for the sets' amounts."""
        (sets, n, width), k = self.cross.shape, amounts.shape[1]
        gram, found = (self.gram + RIDGE * np.eye(width)).reshape(sets, -1), np.zeros((k, n, width))
        for i, weighted in enumerate(self.weight.T[..., None] * amounts):  # each state's rate is a problem of its own
            matrix = (np.einsum("sk,sl->kls", weighted, amounts) @ gram).reshape(k, k, width, width).swapaxes(1, 2)
            right = weighted.T @ self.cross[:, i]
            found[:, i] = np.linalg.solve(matrix.reshape(k * width, -1), right.ravel()).reshape(k, width)
        return found

    def left(self, fields: np.ndarray, amounts: np.ndarray) -> tuple[float, np.ndarray]:
        """The relative error, and its products with the features."""
        own = np.tensordot(amounts, fields, 1)
        cross = self.cross - own @ self.gram
        squares = self.weight * (self.square - (own * (self.cross + cross)).sum(-1))
        return float(np.sqrt(max(squares.mean(), 0))), cross


def _alternate(sums: _Sums, amounts: np.ndarray, rounds: int) -> np.ndarray:
    """Alternating least squares, from these amounts. A field that no set has any of stays 0."""
    used = amounts.any(0)
    fields = np.zeros((amounts.shape[1], *sums.cross.shape[1:]))
    for _ in range(rounds):
        fields[used] = sums.fields(np.c_[amounts[:, 0], np.linalg.qr(amounts[:, used])[0][:, 1:]])
        amounts = sums.amounts(fields)
    return fields


def _grown(seen: _Sums, unseen: _Sums) -> tuple[float, np.ndarray]:
    """Fields, added one by one while they explain samples that they were not fitted to; and their error on those."""
    fields = seen.fields(np.ones((len(seen.gram), 1)))
    best = unseen.left(fields, seen.amounts(fields))[0], np.concatenate([fields, 0 * fields])
    values, axes = np.linalg.eigh(seen.gram.mean(0))
    while len(fields) <= min(MOST_FIELDS, len(seen.gram) - 1) and best[0] > ENOUGH:
        amounts = seen.amounts(fields)
        rest = (np.sqrt(seen.weight)[..., None] * seen.left(fields, amounts)[1]) @ (axes / np.sqrt(values + 1e-4))
        new = np.linalg.svd(rest.reshape(len(rest), -1), full_matrices=False)[0][:, 0]
        fields = _alternate(seen, np.c_[amounts, new], 4)
        if not (error := unseen.left(fields, seen.amounts(fields))[0]) < BETTER * best[0]:
            break
        best = error, fields
    return best


@dataclass(frozen=True, eq=False)
class Fields:
    """`fields`, of shape (1 + k, n, 1 + features), give the departure from the nominal f, and `nominal` gives that f.

    A member's context c has aₖ = sinh cₖ, since rates may differ a hundredfold within one family.
    """

    problem: Problem
    features: Features
    nominal: np.ndarray
    error: np.ndarray  # of `nominal`, as a part of the size of each rate
    fields: np.ndarray

    @staticmethod
    def learn(problem: Problem, sets: Sequence[Samples], seed: int) -> Fields:
        system, random = problem.system.motion, np.random.default_rng(seed)
        count = min(96, 12 * system.dim)
        x = states_for_fitting(problem, min(4096, 512 * system.dim), seed)
        x = x[np.isfinite(system(x)).all(1)]
        size = sizes(y := system(x))
        # The tasks mostly differ in terms that the nominal f has too. Units at random stand ready for any others.
        features = Features.linear(system.fixed_point, problem).drawn(count, random)
        features = features.trained(x, y / size, 200).drawn(min(count, 32), random)
        weights, errors = features.solve(x, y / size)
        learned = Fields(problem, features, np.c_[0 * size, (weights * size).T], errors.std(0), np.zeros(0))

        chosen = [sets[i] for i in random.permutation(len(sets))[:MOST_SETS]]
        rows = [random.permutation(len(each.x))[:MOST_ROWS] for each in chosen]
        seen = learned._sums(chosen, [order[len(order) // 5 :] for order in rows])
        unseen = learned._sums(chosen, [order[: max(1, len(order) // 5)] for order in rows])
        error, fields = _grown(seen.kept(slice(1, None)), unseen.kept(slice(1, None)))
        fields, kept = np.pad(fields, [(0, 0), (0, 0), (1, 0)]), slice(1, None)
        # Only a constant term can move the equilibrium, so it is left out unless the samples call for it.
        freed = _alternate(seen, seen.amounts(fields), 4)
        if error > ENOUGH / 10 and unseen.left(freed, seen.amounts(freed))[0] < BETTER**3 * error:
            fields, kept = _grown(seen, unseen)[1], slice(None)
        whole = learned._sums(chosen, rows)
        fields[..., kept] = _alternate(whole.kept(kept), whole.amounts(fields), 6)
        return replace(learned, fields=_standardised(fields, whole))

    def _sums(self, sets: Sequence[Samples], rows: Sequence[np.ndarray]) -> _Sums:
        parts = []
        for each, index in zip(sets, rows, strict=True):
            values = np.c_[np.ones(len(index)), self.features(each.x[index])] / np.sqrt(len(index))
            rest = np.nan_to_num(each.y[index] - self.problem.system.motion(each.x[index]), posinf=0, neginf=0)
            rest /= np.sqrt(len(index))
            parts.append((values.T @ values, rest.T @ values, (rest**2).sum(0), sizes(each.y) ** -2))
        return _Sums(*map(np.array, zip(*parts, strict=True)))

    def contexts(self, sets: Sequence[Samples]) -> np.ndarray:
        rows = (np.arange(0, len(each.x), 1 + len(each.x) // (8 * MOST_ROWS)) for each in sets)
        found = (self._sums([each], [own]).amounts(self.fields)[0, 1:] for each, own in zip(sets, rows, strict=True))
        return np.arcsinh(list(found))

    def family(self, with_equations: bool) -> Family:
        """Its members depart from the nominal equations, or else from their likeness in the features.

        Only the equations have the disturbances.
        """
        system, k = self.problem.system, len(self.fields) - 1
        bounds = system.disturbances if with_equations else {}
        x, p = variable(0, system.dim), variable(1, k + len(bounds))
        amounts = apply("sinh", p[:k])
        fields = self.fields.copy()
        fields[0] += 0 if with_equations else self.nominal
        rates: Term = linear(fields.reshape(-1, fields.shape[2])[:, 1:], self.features.term(x)) + fields[..., 0].ravel()
        mixed = concat([1, amounts])[np.arange(k + 1).repeat(system.dim).tolist()] * rates
        f = linear(np.tile(np.eye(system.dim), k + 1), mixed)
        stem = "c" * max(
            len(symbol.name) for symbol in (*system.states, *system.disturbances)
        )  # so that no name clashes
        names = tuple(f"{stem}_{i + 1}" for i in range(k))
        f = f + system.motion.field(x, ranges=p[k:] if bounds else None) if with_equations else f
        learned = moving_by(f, system, {**dict.fromkeys(names, 0.0), **bounds})
        if fields[..., 0].any():
            learned = learned.with_fixed_point(find_equilibrium(learned))
        return Family.unscaled(learned, names)


def _standardised(fields: np.ndarray, sums: _Sums) -> np.ndarray:
    """The same span, about the median set. The fields are orthogonal, and the weightiest has amounts of about 1.5."""
    amounts, weight = sums.amounts(fields)[:, 1:], np.median(sums.weight, axis=0)
    middle = np.median(amounts, axis=0)
    root = np.linalg.cholesky(
        np.einsum("knh,n,lnh->kl", fields[1:] @ sums.gram.mean(0), weight, fields[1:]) + 1e-30 * np.eye(len(middle))
    )
    offsets = (amounts - middle) @ root
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
    offsets /= np.maximum(1, lengths / (2 * np.median(lengths) + 1e-300))  # so that a few far sets do not set the axes
    _, spreads, axes = np.linalg.svd(offsets / np.sqrt(len(offsets)), full_matrices=False)
    # A field that matters little gets small amounts, or else noise in it would move V as much as the first one does.
    units = np.sqrt(spreads * spreads[0])[:, None] / 1.5 * axes @ np.linalg.inv(root)
    return np.concatenate([[fields[0] + np.tensordot(middle, fields[1:], 1)], np.tensordot(units, fields[1:], 1)])
