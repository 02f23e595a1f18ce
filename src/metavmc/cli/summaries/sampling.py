"""A sampling job: the verdict first, then the averages."""

from metavmc.cli.summaries.values import estimate_text
from metavmc.cli.terminal import say, say_table, text_of
from metavmc.spec.results import SampleResult

_MOST_REASONS = 5


def verdict(result: SampleResult) -> str:
    if result.converged:
        return "Converged: every check passed."
    failed = [
        text_of(found.beta) for found in result.temperatures if not found.converged and found.beta is not None
    ]
    return (
        f"NOT converged{' at beta ' * bool(failed)}{', '.join(failed)}: do not trust those draws or averages."
    )


def say_sampling(result: SampleResult) -> None:
    say(verdict(result))
    say()
    names = ("energy", "specific_heat", "free_energy", "entropy", "abs_magnetization", "overlap")
    shown = [name for name in names if any(getattr(found, name) for found in result.temperatures)]
    rows = (
        (
            t.beta,
            t.converged,
            *(estimate_text(getattr(t, name)) for name in shown),
            t.ess and round(t.ess),
            t.r_hat and f"{t.r_hat:.3f}",
        )
        for t in result.temperatures
    )
    titles = (name.replace("_", " ").replace("specific heat", "heat per spin") for name in shown)
    say_table(rows, ("beta", "converged", *titles, "ESS", "R-hat"))
    say()
    if len(result.problems) == 1:
        plan = result.problems[0].plan
        ladder = f" on {len(plan.ladder)} rungs" if plan.ladder else ""
        say(f"Method {plan.method}{ladder}, burn-in {plan.burn_in}, thin {plan.thin}, draws {plan.draws}")
    elif result.problems:
        count = len(result.problems)
        identical = any(group.identical and group.count == count for group in result.groups)
        say(f"Averages over {count} {'runs on one problem' if identical else 'problems'}")
    if result.initialization:
        say(f"Stored the networks as {result.initialization.label}")
    for found in result.temperatures:
        if network := found.network:
            accepted = found.acceptance.get("global", found.acceptance.get("block", 0))
            bound = f", free energy {estimate_text(network.free_energy)}" if network.free_energy else ""
            faults = "".join(f"; {fault.replace('_', ' ')}" for fault in network.faults)
            say(f"At beta {text_of(found.beta)}: {network.network} accepted {accepted:.1%}{bound}{faults}")
        more = len(found.reasons) - _MOST_REASONS
        for reason in found.reasons[:_MOST_REASONS] + [f"{more} more, which --json gives"] * (more > 0):
            say(reason if found.beta is None else f"At beta {text_of(found.beta)}: {reason}")
