"""The settings with which a region is trained. They depend on the number of states; `Recipe` adjusts them."""

from dataclasses import dataclass, replace

GOOD_LEVEL = 0.93  # a V that is proved up to less than this part of ρ has failed inside its region


@dataclass(frozen=True)
class Round:
    """One run of `SOAP` on `LargeRegion`, `Smoothness` and `KeepBasin`, whose arguments these are."""

    steps: int
    lr: float
    points: int
    margin: float  # it costs volume and saves boxes, which are nearly free in two states and the whole cost in six
    softness: float
    weight: tuple[float, float]
    period: int
    smoothness: float = 0.0  # it makes the same trade as the margin
    pull: float = 0.0
    edge_starts: int = 0  # simulated near the basin's edge, besides the uniform ones
    warm_height: float = 1.0
    good_level: float = GOOD_LEVEL
    warm_steps: int = 0  # of `FitCost` before it, which helps only where enough uniform starts fall in the basin


@dataclass(frozen=True)
class Settings:
    hidden: tuple[int, ...]  # two hidden layers are affordable to prove in up to three states
    gain: float  # on the first layer's initial weights; a smaller one starts smoother
    proof_work: float  # that one proof of `find_roa` may take
    quadratic: Round
    quadratic_rounds: int  # each in the coordinates that the last has found
    network: Round
    rounds: int
    tolerable_load: float  # after the third round, a proof longer than this many times the work allowed ends training
    family_steps: int
    family_rounds: int
    family_margin: float  # wide even in few states: an adapted V is only near the one trained, and one bad spot ends it
    family_work: float  # planned for an adapted V's proof; all that `certify` allows buys a rougher and better V


HOPELESS_LOAD = 300  # a proof that would take this many times the work allowed is not begun

_TWO = Settings(
    hidden=(32, 32),
    gain=1.0,
    proof_work=5.0,
    quadratic=Round(100, 0.03, 512, margin=0.1, softness=0.02, weight=(5, 200), period=32),
    quadratic_rounds=1,
    network=Round(
        1500,
        0.005,
        768,
        0.003,
        softness=0.01,
        weight=(10, 100),
        period=48,
        pull=1.0,
        edge_starts=8192,
        warm_height=0.7,
        warm_steps=1000,
    ),
    rounds=1,
    tolerable_load=HOPELESS_LOAD,
    family_steps=3000,
    family_rounds=1,
    family_margin=0.06,
    family_work=5.0,
)
_SIX = Settings(
    hidden=(24,),
    gain=0.5,
    proof_work=30.0,
    quadratic=replace(_TWO.quadratic, steps=300, period=16),
    quadratic_rounds=2,
    network=Round(2000, 0.01, 1024, 0.2, softness=0.02, weight=(20, 400), period=32, smoothness=3e-4),
    rounds=4,
    tolerable_load=HOPELESS_LOAD,
    family_steps=6000,
    family_rounds=3,
    family_margin=0.2,
    family_work=60.0,
)
_THREE = replace(_TWO.network, steps=2000, points=1024, margin=0.01, smoothness=1e-8)
_BY_STATES = {
    1: replace(_TWO, network=replace(_TWO.network, steps=600, warm_steps=200)),
    2: _TWO,
    3: replace(_TWO, proof_work=10.0, network=_THREE, family_steps=4500, family_rounds=2, family_work=10.0),
    4: replace(_SIX, network=replace(_SIX.network, margin=0.05, smoothness=3e-6)),
    5: replace(_SIX, network=replace(_SIX.network, margin=0.1, smoothness=3e-5)),
    6: _SIX,
    7: replace(_SIX, tolerable_load=10),
}


def settings_for(dim: int) -> Settings:
    return _BY_STATES[min(dim, max(_BY_STATES))]


# For a controller and its V together. With a narrower margin the region swallows other equilibria.
CONTROLLER = Round(2000, 0.02, 768, margin=0.1, softness=0.03, weight=(2, 50), period=24)
FAMILY_POINTS = 256  # for each system of a step of meta-training
RADIAL_MARGIN = 0.03
REFINING_LR = 0.003  # for an adapted V, which is already nearly right

# Rounds.
FEWEST_ARRIVALS = 0.02  # the part of the simulated starts that must converge for a fit to their costs to mean anything
GOOD_LOAD = 0.35  # the part of the work allowed that a proof is planned to take
SPARE_ROUNDS = 2  # for a network that still fails inside its region, or whose proof would be too long

# `LargeRegion`.
BATCHES = 8  # drawn from the cloud at each move, and used in turn until the next
CLOUD = 12  # the cloud's size, in batches
CLOUD_HEIGHT = 0.4  # it reaches this far above log ρ in two states, and less in more, where the volume is near the edge
INWARD = 8  # one point in this many is drawn towards the fixed point, where a uniform cloud has almost none
EDGE_SHARE = 0.6  # of the points are chosen near V = ρ, since only there does the volume change
RISING_WEIGHT, LEAVING_WEIGHT = 0.1, 0.6  # of the pools of counterexamples, against the cloud
RISING_PENALTY, LEAVING_PENALTY = 5.0, 8.0  # for a counterexample that climbs out of the set in which it counts
BOUNDARY_MARGIN = 0.015  # V is held this far above ρ where the flow's cosine with the outward normal is above minus it
V_SHARE = 0.2  # of a point's size is V/ρ and the rest its squared distance, so that a flat V gains nothing
LEAST_SPEED = 0.05  # times the slowest decay rate: so a second equilibrium counts heavily, but not infinitely
GATE_WIDTH, GATE_SHIFT = 0.01, 4  # a gate's unit, as a part of ρ; and by how many it is opened, to be open at ρ itself
EXEMPT_VOLUME, EXEMPT_RADIUS = (
    0.008,
    0.35,
)  # the neighbourhood of a proof, and the part of its radius that is not trained
QUIET = 0.6  # of the way from an attractor to the edge of its funnel, V is not trained
QUIET_IF_DECLARED = 1.4  # times the attractor's radius; declared conditions are proved from twice that radius on
INCLUDE_FORCE, OTHER_VOLUME = 1.0, 0.1  # with a set to include: the weight of its growth, and of all other volume

# `mend`.
MENDING_ROUNDS, MENDING_STEPS, MENDING_POINTS = 10, 3, 384
MENDING_SLACK, MENDING_SPARE = (
    2e-4,
    1e-3,
)  # by how much a point may miss its margin, and by how much it is aimed past it
MENDING_RIDGE, MENDING_STRIDE = 1e-2, 0.03
MENDING_MARGIN, BEYOND_MENDING = 0.003, 1.0
LOWEST_MENDED = 3e-5  # of ρ; nearer the equilibrium the measure of a fault fades to 0, and a core serves

# `Chart`.
NEAR_AN_AXIS, KNEE = 0.1, 0.1  # of the domain's width: such a state is stretched, and is logarithmic below this
THINNEST_LAYER = 1e-4  # of the state's value at the equilibrium
WALL = 4.0
