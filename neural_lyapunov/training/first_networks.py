"""The networks that are trained when none is given."""

import numpy as np
import torch
from torch import nn

from ..networks.layers import Parallel
from ..networks.mlp import MLP, SkipNet, dense_layer
from ..networks.radial import RadialNet
from .settings import settings_for


def quadratic_network(matrix: np.ndarray, outputs: int) -> nn.Module:
    """For `CenteredStructure`: a fixed change of coordinates, then a trained linear map that starts as the identity."""
    return nn.Sequential(_fixed(matrix), dense_layer(torch.eye(outputs, len(matrix), dtype=torch.float32)))


def centered_network(matrix: np.ndarray, outputs: int, seed: int) -> nn.Module:
    """As `quadratic_network`, plus an MLP that starts near zero. V begins as the quadratic ‖matrix·z‖²."""
    dim = len(matrix)
    mlp = MLP(dim, (*settings_for(dim).hidden, outputs), "tanh", last_bias=False, seed=seed)
    mlp[0].weight.data *= settings_for(dim).gain
    mlp[-1].weight.data *= 0.01
    return nn.Sequential(_fixed(matrix), SkipNet(np.eye(outputs, dim), mlp))


def radial_network(matrix: np.ndarray, outputs: int, z: np.ndarray, values: np.ndarray, seed: int) -> nn.Module:
    """For `CenteredStructure`: V begins as ‖matrix·z‖² times a factor, which gives it about these values at z."""
    dim, x = len(matrix), torch.tensor(z @ matrix.T)
    mlp = MLP(2 * dim, (*settings_for(dim).hidden, 1), "tanh", seed=seed)
    mlp[0].weight.data[:, dim:] *= 0.3
    with torch.no_grad():
        hidden = torch.nn.functional.pad(mlp[:-1](RadialNet.features(x).float()).double(), (0, 1), value=1.0)
        wanted = (torch.tensor(values) / x.square().sum(1)).log() / 2
        fitted = torch.linalg.solve(hidden.T @ hidden + 1e-3 * len(x) * torch.eye(hidden.shape[1]), hidden.T @ wanted)
        mlp[-1].weight[0], mlp[-1].bias[0] = fitted[:-1], fitted[-1]
    return nn.Sequential(_fixed(matrix), RadialNet(mlp), _fixed(np.eye(outputs, dim)))


def whitened_network(matrix: np.ndarray, center: np.ndarray, outputs: int, seed: int) -> nn.Module:
    """For a structure that calls its network on the state itself: an MLP of matrix·(x − center)."""
    dim, first = len(matrix), _fixed(matrix)
    first.bias = nn.Parameter(torch.tensor(-matrix @ center, dtype=torch.float32), requires_grad=False)
    return nn.Sequential(first, MLP(dim, (*settings_for(dim).hidden, outputs), "tanh", seed=seed))


def _fixed(matrix: np.ndarray) -> nn.Module:
    return dense_layer(torch.tensor(matrix, dtype=torch.float32)).requires_grad_(False)


def plain_network(dim: int, outputs: int, controls: int) -> nn.Module:
    """For any other structure: one MLP for V, and one for the controller if there is one."""
    networks = [MLP(dim, (32, 32, width), "tanh") for width in (outputs - controls, controls) if width]
    return Parallel(networks) if controls else networks[0]
