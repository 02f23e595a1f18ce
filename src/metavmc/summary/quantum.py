"""The blocks for quantum ground states: the verdict, the energy and the observables."""

from collections.abc import Sequence

from metavmc.spec.quantum import DisorderAverage, QuantumResult
from metavmc.spec.results import ProblemResult
from metavmc.summary.blocks import TERMINAL, Axis, Blocks, Chart, Column, Fact, Facts, Notice, Series, verdict
from metavmc.summary.values import convergence, estimate, fixed, plural, rounded

_MOST_FAILURES = 50
_V_SCORE = "The variance per spin, relative to the energy. Smaller is closer to an eigenstate."
_WITH_BIAS = "Observables allow for the network's bias, but the energy lies a little above the true one."
_WITHOUT_BIAS = "Errors are statistical; a variational energy also lies a little above the true one."


def quantum_verdict(named: Sequence[tuple[str, QuantumResult]], is_alone: bool) -> Notice | None:
    if not named:
        return None
    failed = [(name, state) for name, state in named if not state.converged]
    states = plural(len(named), "ground state")
    if not failed:
        # Results from before `energy_scale` have no estimate of the bias.
        errors = _WITHOUT_BIAS if named[0][1].energy_scale is None else _WITH_BIAS
        title = "Converged" if is_alone else f"All {states} converged"
        return verdict(True, title, f"Every check passed. {errors}")
    reasons = [
        reason if is_alone else f"{name}: {reason}"
        for name, state in failed[:_MOST_FAILURES]
        for reason in state.reasons
    ]
    title = "Not converged" if is_alone else f"{len(failed):,} of {states} did not converge"
    return verdict(False, title, "Take such an energy only as an upper bound.", reasons)


def quantum_columns(states: Sequence[QuantumResult | None]) -> list[Column]:
    return [
        Column("Exact", [state.exact if state else None for state in states]),
        Column("V-score", [rounded(s.v_score, 2) if s else None for s in states], _V_SCORE, "V-score"),
        Column("Verdict", [convergence(s.converged) if s else None for s in states], name="converged"),
    ]


def energy_facts(problem: ProblemResult, state: QuantumResult) -> list[Fact]:
    samples = f"From {plural(state.samples, 'fresh sample')}."
    relative = "Against the exact energy" + (", over the energy scale." if state.energy_scale else ".")
    return [
        Fact("Energy", estimate(problem.variational), samples, "value"),
        Fact("Converged", convergence(state.converged), on=TERMINAL),
        Fact("Exact energy", state.exact, "By diagonalisation.", "exact"),
        Fact("Relative error", rounded(state.relative_error, 2), relative),
        Fact("V-score", rounded(state.v_score, 2), "Smaller is closer to an eigenstate.", "V-score"),
    ]


def mean_facts(title: str, means: QuantumResult | DisorderAverage) -> Facts:
    facts = [Fact("Energy per spin", estimate(means.energy_per_spin))]
    for noun, short, values in (
        ("Magnetisation", "mean", means.magnetization),
        ("Correlation", "mean", means.correlations),
        ("Observable", "observable", means.observables),
    ):
        facts += [Fact(f"{noun} {name}", estimate(values[name]), name=f"{short} {name}") for name in values]
    return Facts(facts, title, "Averaged over the sites, or over the coupled pairs.")


def state_blocks(state: QuantumResult) -> Blocks:
    sites = Chart(
        "Magnetisation by site",
        Axis("Site", whole=True),
        Axis("Mean spin", range=(-1.05, 1.05)),
        [
            Series(axis, color, "joined").through(enumerate(means))
            for color, (axis, means) in enumerate(state.site_magnetization.items())
        ],
        "Along each axis, with one standard error.",
    )
    network, sector = state.network, state.sector
    symmetries = ["spin flip"] if network.spin_flip else []
    symmetries += [plural(network.translations, "translation")] if network.translations > 1 else []
    facts = [
        Fact("Network", f"{network.type}, with {plural(network.parameters, 'parameter')}"),
        Fact("Symmetries", ", ".join(symmetries) or "none"),
        Fact("Sector", [f"{sector.conserved} ", sector.value] if sector else None),
        Fact("Sign problem", "no" if state.sign_free else "yes"),
        Fact("Energy variance", rounded(state.variance)),
        Fact("Energy scale", rounded(state.energy_scale, 4)),
        Fact("R-hat", fixed(state.r_hat, 3), name="R-hat"),
        Fact("Autocorrelation time", [rounded(state.tau), " sweeps"] if state.tau else None),
    ]
    return [sites, mean_facts("Observables", state), Facts(facts, "Wavefunction")]
