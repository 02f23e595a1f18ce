"""Every architecture, and the choice among them."""

from metavmc.engine.networks.autoregressive.gade import Gade
from metavmc.engine.networks.autoregressive.made import Made, Shared
from metavmc.engine.networks.autoregressive.mean_field import CurieWeissNetwork, SkNetwork
from metavmc.engine.networks.autoregressive.nade import Nade
from metavmc.engine.networks.autoregressive.network import Network
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.networks.autoregressive.transformer import Transformer
from metavmc.engine.networks.autoregressive.twobo import TwoBo
from metavmc.spec.neural import NetworkChoice
from metavmc.spec.starts import Architecture

NETWORKS: dict[Architecture, type[Network]] = {
    "made": Made,
    "shared": Shared,
    "nade": Nade,
    "gade": Gade,
    "transformer": Transformer,
    "twobo": TwoBo,
    "curie_weiss": CurieWeissNetwork,
    "sk": SkNetwork,
}


def architecture(choice: NetworkChoice, sites: Sites) -> Architecture:
    if choice.network != "auto":
        return choice.network
    if sites.colors:
        return "shared"
    return "twobo" if sites.frontier <= max(32, 0.4 * sites.n) else "made"
