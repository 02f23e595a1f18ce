"""Every architecture, and the choice among them."""

from metavmc.engine.autoregressive.made import Made, Shared
from metavmc.engine.autoregressive.mean_field import CurieWeiss, SherringtonKirkpatrick
from metavmc.engine.autoregressive.network import Network
from metavmc.engine.autoregressive.sites import Sites
from metavmc.engine.autoregressive.stepwise import Gade, Nade, Transformer
from metavmc.engine.autoregressive.twobo import TwoBo
from metavmc.spec.neural import NetworkChoice
from metavmc.spec.settings import unless_auto
from metavmc.spec.starts import Architecture

NETWORKS: dict[Architecture, type[Network]] = {
    "made": Made,
    "shared": Shared,
    "nade": Nade,
    "gade": Gade,
    "transformer": Transformer,
    "twobo": TwoBo,
    "curie_weiss": CurieWeiss,
    "sk": SherringtonKirkpatrick,
}


def architecture(choice: NetworkChoice, sites: Sites) -> Architecture:
    if choice.network != "auto":
        return choice.network
    if sites.colors:
        return "shared"
    return "twobo" if sites.frontier <= max(32, 0.4 * sites.n) else "made"


def build(name: Architecture, choice: NetworkChoice, sites: Sites) -> Network:
    return NETWORKS[name](sites, unless_auto(choice.depth), unless_auto(choice.width))
