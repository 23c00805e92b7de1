"""Prove a torch policy as it runs: sampled at 20 Hz, with a motor that saturates, in gusts, beside an obstacle.

Run it as `python examples/digital_policy.py`.
"""

import matplotlib.pyplot as plt
import sympy as sp
import torch
from torch import nn

import neural_lyapunov as nl

SAMPLE_TIME, MOST_TORQUE, GUST = 0.05, 2.0, 0.2
OBSTACLE = nl.Ball([1.2, -0.2], 0.3)  # states that must never be reached, even between two samples
angle, speed, u, gust = sp.symbols("angle speed u gust")


def imitate(seed=0):
    """A small network that copies a saturated PD law. With no biases it is odd, so it holds the pendulum upright."""
    torch.manual_seed(seed)
    policy = nn.Sequential(nn.Linear(2, 4, bias=False), nn.Tanh(), nn.Linear(4, 1, bias=False), nn.Tanh())
    x = 4 * torch.rand(512, 2) - 2
    wanted = (x @ torch.tensor([[-1.5], [-1.0]])).clamp(-1, 1)  # as a part of the most torque
    optimizer = torch.optim.Adam(policy.parameters(), 0.03)
    for _ in range(300):
        optimizer.zero_grad()
        (policy(x) - wanted).square().mean().backward()
        optimizer.step()
    return policy


def prove(policy, effort=1.0, seed=0):
    plant = nl.System(
        {angle: speed, speed: sp.sin(angle) - 0.2 * speed + MOST_TORQUE * u + gust},
        inputs=[u],
        disturbances={gust: (-GUST, GUST)},
        name="A policy at 20 Hz, in gusts",
    )
    loop = nl.close_loop(plant, policy, sample_time=SAMPLE_TIME)
    return nl.find_roa(loop, nl.Box([-2, -2], [2, 2]) - OBSTACLE, effort=effort, seed=seed)


if __name__ == "__main__":
    roa = prove(imitate())
    print(roa)

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5.5), layout="constrained")
    roa.plot(left)
    nl.plot_trajectories(roa, ax=right, count=5)
    plt.show()
